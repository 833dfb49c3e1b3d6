"""What `warrenctl` settles before it calls a node."""

import subprocess
import sys

import pytest

from warrenmq.cli.ctl.main import run
from warrenmq.cli.ctl.output import csv_lines, json_lines, table_lines
from warrenmq.core.catalog.passwords import password_matches
from warrenmq.core.catalog.records import User


@pytest.mark.parametrize(
    ("command_line", "complaint"),
    [
        ([], "Usage: warrenctl"),
        (["list_queue"], "Did you mean 'list_queues'?"),
        (["eval", "1."], "does not run on Erlang"),
        (["add_vhost"], "not enough arguments"),
        (["add_vhost", "a", "b"], "too many arguments"),
        (["add_vhost", "a", "--ram"], "add_vhost does not take --ram"),
        (["add_vhost", "\udcff"], "not valid UTF-8"),
        (["list_queues", "name", "nope"], "Info key(s) nope are not supported"),
        (["status", "--formatter", "yaml"], "invalid choice"),
        (["status", "-t", "nan"], "not a number of seconds"),
        (["status", "-n", "a@b@c"], "not a node name"),
        (["set_policy", "p", ".", "{}", "--priority", "high"], "must be an integer"),
        (["change_cluster_node_type", "tape"], "either disc or ram"),
        (["set_vm_memory_high_watermark", "absolute"], "give a fraction"),
        (["delete_messages", "q", "--search", "", "--all"], "--search is empty"),
        (["delete_messages", "q", "--search", "x", "--header", ""], "--header is empty"),
        (["delete_messages", "q", "--all", "--count", ""], "--count is empty"),
        (["delete_messages", "q", "--header", "a=1", "--header", "b=2"], "--header may be given"),
        (["set_policy", "p", ".", "{}", "--priority", "1", "--priority", "last"], "not 'last'"),
        (["delete_messages", "q", "an-id", "--count", "1"], "--count does not go with ids"),
        (["move_messages", "q", "to", "--search", "x", "--state", ""], "--state is empty"),
        (["copy_messages", "q", "to", "--all", "--after", ""], "--after is empty"),
        (["replay_dead_letters", "q", "--routing-key", " "], "--routing-key is empty"),
    ],
)
def test_bad_usage_is_explained(capsys, command_line, complaint):
    assert run(command_line) == 64
    assert complaint in capsys.readouterr().err


@pytest.mark.parametrize("command_line", [["help", "set_policy"], ["set_policy", "--help"]])
def test_help_shows_a_verbs_arguments(capsys, command_line):
    assert run(command_line) == 0
    usage = "set_policy NAME PATTERN DEFINITION [--priority PRIORITY] [--apply-to APPLY_TO]"
    assert usage in capsys.readouterr().out


def test_tables_are_laid_out_as_rabbitmqctl_does():
    arguments = [
        ["n", "long", 5],
        ["t", "table", [["a", "array", [["longstr", "b"], ["bool", True]]]]],
    ]
    row = {"name": "tab\there\n", "durable": True, "tags": ["a", "b"], "arguments": arguments}
    assert table_lines([row], headers=True) == [
        "name\tdurable\ttags\targuments",
        'tab\\011here\\012\ttrue\t[a, b]\t[{"n",5},{"t",[{"a",["b",true]}]}]',
    ]
    assert table_lines([], headers=True) == []
    assert csv_lines([{"a": 'say "x,y"', "b": 1}], headers=True) == ['"a","b"', '"say ""x,y""","1"']
    assert json_lines([{"a": 1}, {"a": 2}]) == ["[", '{"a":1}', ',{"a":2}', "]"]


def test_a_password_is_hashed_without_a_node(capsys):
    assert run(["hash_password", "secret"]) == 0
    assert password_matches(User("u", capsys.readouterr().out.strip()), b"secret")


def test_the_broker_is_not_imported():
    code = "import sys, warrenmq.cli.ctl.main, warrenmq.server.links.blocking; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"asyncio", "rich", "warrenmq.server.node", "warrenmq.core.catalog.records"} & set(
        modules
    )
