"""The table of keys agrees with the code and the docs."""

import pytest

from tests.support.configured import settings_from
from tests.support.key_list import PAGE, key_list
from warrenmq.server.config.keys import GROUPS, Verdict, expand
from warrenmq.server.errors import NodeError


def settings_of(verdict):
    """A key and a value for each pattern."""
    return [
        (key.replace("*", "1"), value or "?")
        for group in GROUPS
        if group.verdict is verdict
        for pattern in group.patterns.split()
        for key, _, value in (each.partition("=") for each in expand(pattern))
    ]


@pytest.fixture
def load(tmp_path):
    return lambda text: settings_from(tmp_path, {"rabbitmq.conf": text})


def test_the_docs_list_is_made_from_the_table():
    assert PAGE.read_text() == key_list(), "run `python tests/support/key_list.py`"


def test_no_key_has_two_verdicts():
    settings = [setting for verdict in Verdict for setting in set(settings_of(verdict))]
    assert [each for each in set(settings) if settings.count(each) > 1] == []


def test_keys_without_meaning_are_accepted_quietly(load):
    lines = [f"{key} = {value}" for key, value in dict(settings_of(Verdict.NO_MEANING)).items()]
    assert load("\n".join(lines)).warnings == ()


@pytest.mark.parametrize("verdict", [Verdict.NAMED, Verdict.REFUSED])
def test_each_refused_key_is_named(load, verdict):
    settings = dict(settings_of(verdict))
    lines = [f"{key} = {value}" for key, value in settings.items()]
    lenient = ["unsupported_settings = warn"] if verdict is Verdict.REFUSED else []
    warnings = load("\n".join(lines + lenient)).warnings
    assert sorted(warning.split()[1] for warning in warnings) == sorted(settings)


def test_each_honoured_key_is_read_unless_its_feature_is_off(load):
    """Each value names a variable that is not set, so whoever reads it complains."""
    unread = []
    for key, _ in settings_of(Verdict.HONOURED):
        try:
            if not any(f"{key} is not used: " in each for each in load(f"{key} = $(X)").warnings):
                unread.append(key)
        except NodeError as error:
            if "the environment variable X is not set" not in str(error):
                unread.append(key)
    assert unread == []


@pytest.mark.parametrize(
    "line", ["channel_max_per_node = 9", "credential_validator.min_length = 30"]
)
def test_a_safeguard_that_would_not_hold_stops_the_start(load, line):
    with pytest.raises(NodeError, match=rf":1: {line.split()[0]} is not supported: .* = warn"):
        load(line)


def test_a_hint_names_only_a_key_that_exists(load):
    (warning,) = load("management.tcp.porrt = 1").warnings
    assert warning.endswith("did you mean management.tcp.port?")
    (warning,) = load("auth_mechanism_of_mine = 1").warnings
    assert warning.endswith("auth_mechanism_of_mine is not used")
