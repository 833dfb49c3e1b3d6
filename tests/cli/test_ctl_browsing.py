"""What `warrenctl` says when a long piece of work on messages is cut short."""

import copy
import signal

import pytest

from warrenmq.cli.ctl.main import run
from warrenmq.cli.ctl.session import CtlSession
from warrenmq.core.errors import OutcomeUnknownError

# One answer that suits every verb, from a queue that never ends.
PART = {
    "outcomes": [{"outcome": "done", "queue": None, "text": "so", "messages": 250}],
    "skipped": 0,
    "in_doubt": 0,
    "messages": [{"id": "found"}],
    "examined": 1000,
    "groups": [{"reason": "expired", "source": "q", "messages": 7}],
    "problems": [],
    "next": "there",
}


def ctrl_c():
    signal.raise_signal(signal.SIGINT)


@pytest.fixture
def run_until(monkeypatch, capsys):
    """Runs a command line, with `trouble` during its second call."""

    def run_it(trouble, command_line):
        calls = []

        def call(_session, _action, **arguments):
            calls.append(copy.deepcopy(arguments))
            assert len(calls) <= 2
            if len(calls) == 2:
                trouble()
            return PART

        monkeypatch.setattr(CtlSession, "call", call)
        status = run([*command_line.split(), "-s"])
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        return status, *capsys.readouterr(), calls

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield run_it
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize(
    ("command_line", "shown", "advice"),
    [
        ("move_messages q to --all", "500\tdone\t\tso\n", "run it again\n"),
        ("delete_messages q --all --count 600", "500\tdone\t\tso\n", "again with --count 100\n"),
        ("copy_messages q to --all", "500\tdone\t\tso\n", "again with --after there\n"),
        ("replay_dead_letters q --all", "500\tdone\t\tso\n", "run it again\n"),
        ("browse q", "found\t\t\t\t\n" * 2, "2,000 messages: go on with --after there\n"),
        ("list_dead_letters q", "expired\tq\t14\n", "the start of the queue\n"),
    ],
)
def test_ctrl_c_counts_the_call_under_way_and_makes_no_more(run_until, command_line, shown, advice):
    status, out, err, _ = run_until(ctrl_c, command_line)
    assert (status, out) == (130, shown) and err.endswith(advice)


def lose_the_node():
    raise OutcomeUnknownError("no answer")


@pytest.mark.parametrize(
    ("trouble", "expected"), [(lambda: (ctrl_c(), ctrl_c()), 130), (lose_the_node, 75)]
)
def test_a_call_without_an_answer_is_owned_up_to(run_until, trouble, expected):
    status, out, err, _ = run_until(trouble, "move_messages q to --all")
    assert (status, out) == (expected, "250\tdone\t\tso\n")
    assert "more messages than are listed" in err


def test_a_copy_goes_on_where_it_is_told_with_its_state(run_until):
    *_, calls = run_until(ctrl_c, "copy_messages q to --state unacked --after here")
    assert [(each["choice"]["matching"], each["choice"]["after"]) for each in calls] == [
        ({"state": "unacked"}, "here"),
        ({"state": "unacked"}, "there"),
    ]
