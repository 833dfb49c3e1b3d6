"""Each of RabbitMQ's verbs, routes and metrics is there, or is left out with a reason."""

import re
import tomllib
from pathlib import Path

import pytest

from tests.support.left_out_page import PAGE, left_out_page
from warrenmq.admin.left_out import OMISSIONS, is_among, why_no_route, why_no_verb
from warrenmq.cli.ctl.main import run
from warrenmq.management.application import ROUTES
from warrenmq.management.metrics.families import FAMILIES
from warrenmq.management.probes import PROBES

NAMES = tomllib.loads(Path(__file__).with_name("rabbitmq_names.toml").read_text())


def test_the_page_is_made_from_the_table():
    assert PAGE.read_text() == left_out_page()


def test_each_verb_is_documented_or_refused_with_its_reason(capsys):
    assert run(["help", "--list-commands"]) == 0
    ours = {"help", "autocomplete", *capsys.readouterr().out.split()}
    manual = set(re.findall(r"\w+", PAGE.with_name("warrenctl.md").read_text()))
    assert ours - manual == set()
    assert [verb for verb in ours if why_no_verb(verb)] == []
    others = sorted(set(NAMES["verbs"].split()) - ours)
    assert [verb for verb in others if not why_no_verb(verb)] == []
    for verb in others:
        assert run([verb, "argument", "--its-own-option"]) == 64
        assert f"is not supported: {why_no_verb(verb)}" in capsys.readouterr().err


@pytest.mark.parametrize(
    "command_line",
    [["forget_cluster_node", "a@b", "--offline"], ["import_definitions", "--skip-if-unchanged"]],
)
def test_an_option_that_is_left_out_says_why(capsys, command_line):
    assert run(command_line) == 64
    assert f"{command_line[-1]} is not supported: " in capsys.readouterr().err


def test_each_route_is_served_or_refused_with_its_reason(api):
    def shape(path):
        return re.sub(r":\w+|\{\w+(:[^/]*)?\}", "x", path).strip("/")

    ours = {"login", *PROBES, *(shape(route.path) for route in ROUTES)}
    theirs = {shape(path.replace(":dtype", "q")) for path in NAMES["routes"].split()}
    assert [path for path in ours if why_no_route(path)] == []
    assert sorted(path for path in theirs - ours if not why_no_route(path)) == []
    for path in (*theirs - ours, "traces"):
        for method in ("GET", "DELETE"):
            reply = api.send(method, path)
            assert reply.status_code == 404, path
            assert reply.json()["reason"] == f"Not supported: {why_no_route(path.strip('/'))}"
    assert api.send("GET", "queues/%2F/shovels").json()["reason"] == "Not Found"


def test_each_metric_is_there_or_left_out():
    others = set(NAMES["metrics"].split()) - {family.name for family in FAMILIES}
    left_out = " ".join(each.metrics for each in OMISSIONS)
    assert sorted(name for name in others if not is_among(name, left_out)) == []
