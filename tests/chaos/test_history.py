"""The checker must notice each kind of broken promise, and nothing else."""

import pytest

from tests.chaos.devices import mqtt_violations
from tests.chaos.history import Event, disturbances, longest_pause, replay_violations, violations


def history(text):
    """Steps such as `sent:1` or `read:1@0`: the publisher's number, and an offset."""
    events = []
    for time, step in enumerate(text.split()):
        step, _, offset = step.partition("@")
        kind, _, number = step.replace("_", " ").partition(":")
        consuming = kind in ("connected", "delivered", "redelivered", "settled")
        session = "consumer" if consuming else "publisher"
        message = f"publisher/{number}"
        events.append(Event(time, kind, "queue", session, "node", message, int(offset or -1)))
    return events


@pytest.mark.parametrize(
    "text",
    [
        "sent:1 delivered:1 confirmed:1 redelivered:1 settled:1",
        "sent:1 refused:1",
        "sent:1 disconnected connected redelivered:1 delivered:1",
        "sent:1 disconnected",
        "sent:1 sent:2 disconnected delivered:2 redelivered:1",
        "sent:1 read:1@0 disconnected resent:1 confirmed:1 resent:1 read:1@0 replayed:1@0",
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
        ("read:1@0", "never published"),
        ("replayed:1@0", "never published"),
        ("forgotten:1", "confirmed and forgotten"),
        ("sent:1 resent:1 confirmed:1 read:1@0 read:1@1", "stored twice"),
        ("sent:1 confirmed:1 resent:1 read:1@0 replayed:1@1", "stored twice"),
        ("sent:1 sent:2 disconnected read:2@0 replayed:1@0", "read at another message's offset"),
    ],
)
def test_a_broken_promise_is_named(text, broken):
    assert violations(history(text)) == [f"1 {broken}, such as publisher/1 in queue"]


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("confirmed:1 read:1@0 replayed:1@0 replayed:2@1", []),
        ("offset_stored:1@4 offset_found:1@5", []),
        ("confirmed:1 replayed:2@0", ["confirmed and lost"]),
        ("confirmed:1 read:1@0", ["confirmed and lost", "read but not committed"]),
        ("read:1@0", ["read but not committed"]),
        ("read:1@0 replayed:1@1", ["read but not committed"]),
        ("offset_stored:1@0", ["stored offsets lost"]),
        ("offset_stored:1@4 offset_stored:1@5 offset_found:1@4", ["stored offsets lost"]),
    ],
)
def test_a_replay_must_have_all_that_clients_were_told(text, found):
    assert replay_violations(history(text), "queue", ["node"]) == [
        f"1 {what} on node, such as publisher/1 in queue" for what in found
    ]


def test_one_nodes_replay_does_not_stand_for_anothers():
    lines = replay_violations(history("confirmed:1 replayed:1@0"), "queue", ["node", "other"])
    assert lines == ["1 confirmed and lost on other, such as publisher/1 in queue"]


@pytest.mark.parametrize(
    ("received", "found"),
    [
        ({b"1/1": 2, b"2/1": 1, b"2/2": 1}, []),
        ({b"2/1": 1}, ["1 acknowledged MQTT messages were lost: [b'1/1']"]),
        ({b"1/1": 1}, ["1 acknowledged MQTT messages were lost: [b'2/1']"]),
        ({b"1/1": 1, b"2/1": 2}, ["1 at QoS 2 came twice: [b'2/1']"]),
    ],
)
def test_mqtt_may_repeat_only_at_qos_1_and_lose_nothing(received, found):
    assert mqtt_violations({b"1/1", b"2/1"}, received) == found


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
