"""The checker must notice each kind of broken promise, and nothing else."""

import pytest

from tests.chaos.history import Event, disturbances, longest_pause, violations


def history(text):
    """Steps such as `sent:1`. Messages are the publisher's numbers."""
    events = []
    for time, step in enumerate(text.split()):
        kind, _, number = step.partition(":")
        consuming = kind in ("connected", "delivered", "redelivered", "settled")
        session = "consumer" if consuming else "publisher"
        events.append(Event(time, kind, "queue", session, "node", f"publisher/{number}"))
    return events


@pytest.mark.parametrize(
    "text",
    [
        "sent:1 delivered:1 confirmed:1 redelivered:1 settled:1",
        "sent:1 refused:1",
        "sent:1 disconnected connected redelivered:1 delivered:1",
        "sent:1 disconnected",
        "sent:1 sent:2 disconnected delivered:2 redelivered:1",
    ],
)
def test_what_a_broker_may_do_passes(text):
    assert violations(history(text)) == []


@pytest.mark.parametrize(
    ("text", "broken"),
    [
        ("sent:1 confirmed:1", "confirmed and lost"),
        ("sent:1 confirmed:1 delivered:1", "confirmed and lost"),
        ("delivered:1", "never published"),
        ("garbled:1", "damaged"),
        ("sent:1", "never answered"),
        ("sent:1 disconnected delivered:1 delivered:1", "repeated without the redelivered mark"),
        (
            "sent:1 disconnected redelivered:1 connected delivered:1",
            "repeated without the redelivered mark",
        ),
        ("sent:1 sent:2 disconnected delivered:2 delivered:1", "out of its publisher's order"),
    ],
)
def test_a_broken_promise_is_named(text, broken):
    assert violations(history(text)) == [f"1 {broken}, such as publisher/1 in queue"]


def test_a_pause_lasts_until_the_next_confirm_or_the_end():
    events = history("confirmed:1 sent:2 sent:3 confirmed:2")
    assert [longest_pause(events, "queue", ["node"], 0, end) for end in (4, 9)] == [3, 6]


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("sent:1 delivered:1 confirmed:1 settled:1", []),
        ("sent:1 redelivered:1", ["redelivered"]),
        ("sent:1 delivered:1 delivered:1", ["delivered twice"]),
        ("sent:1 refused:1 disconnected", ["refused", "disconnected"]),
    ],
)
def test_a_client_on_a_node_that_never_failed_may_see_less(text, found):
    lines = disturbances(history(text), {"queue"})
    assert [line.partition(",")[0] for line in lines] == [f"1 {what}" for what in found]


def test_only_a_single_active_consumer_must_get_every_message():
    first, second = history("delivered:1 delivered:2")
    events = [first, second._replace(session="another")]
    assert not disturbances(events, set())
    assert "another active consumer" in disturbances(events, {"queue"})[0]
