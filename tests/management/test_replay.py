"""A replay that chooses no messages, as programs written for release 0.1.0 ask for it."""

import pytest

from tests.support.messaging import await_depth, drain, get, numbered, publish


@pytest.fixture
def channel(channel):
    channel.confirm_delivery()
    channel.queue_declare("q")
    return channel


@pytest.fixture
def replay(api, vhost):
    def ask(**body):
        report = api.post(f"queues/{vhost}/dead/replay", **body)
        return report["moved"], report["skipped"], report["reason"]

    return ask


def died_in(queue):
    return {"x-death": [{"queue": queue, "exchange": "", "routing-keys": [queue]}]}


def test_messages_that_a_consumer_holds_do_not_count(channel, replay):
    channel.queue_declare("dead")
    publish(channel, "dead", *numbered(5), headers=died_in("q"))
    for _ in range(2):
        get(channel, "dead", auto_ack=False)
    assert replay(count=0) == (0, 0, "")
    assert replay(count="2") == (2, 0, "")
    assert replay(count=None) == (1, 0, "")
    assert drain(channel, "q") == numbered(5)[2:]


def test_a_count_takes_the_highest_priorities_and_drops_nothing(vhost, channel, replay):
    channel.queue_declare("dead", arguments={"x-max-priority": 3})
    channel.queue_declare("small", arguments={"x-max-length": 2})
    for priority, body in enumerate(numbered(4)):
        publish(channel, "dead", body, priority=priority, headers=died_in("small"))
    assert replay(count=3) == (2, 1, f"queue 'small' in vhost '{vhost}' refused the message")
    assert (drain(channel, "small"), drain(channel, "dead")) == ([b"3", b"2"], [b"1", b"0"])


def test_unknown_fields_are_passed_over_unless_messages_are_chosen(api, vhost, channel, replay):
    channel.queue_declare("dead")
    publish(channel, "dead", *numbered(2), headers=died_in("q"))
    for body in ({"matching": {}, "cuont": 1}, {"count": -1}):
        assert api.send("POST", f"queues/{vhost}/dead/replay", body).status_code == 400
    assert replay(vhost=vhost, name="dead", count=1) == (1, 0, "")


def test_the_reason_is_that_of_the_last_one_skipped(vhost, channel, replay):
    channel.queue_declare("dead")
    publish(channel, "dead", b"", headers=died_in("gone"))
    publish(channel, "dead", b"never died")
    assert replay(count=1) == (0, 1, f"no queue 'gone' in vhost '{vhost}'")
    assert replay() == (0, 2, "the message has no x-death header that says where it died")


def test_it_gets_past_any_number_of_sources_that_are_gone(vhost, channel, replay):
    channel.queue_declare("dead")
    fast = channel.connection.channel()
    for source in [*(f"gone-{number}" for number in range(1300)), "q"]:
        publish(fast, "dead", b"", headers=died_in(source))
    await_depth(channel, "dead", 1301)
    assert replay() == (1, 1300, f"no queue 'gone-1299' in vhost '{vhost}'")
