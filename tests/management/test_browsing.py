"""Browsing a queue, and moving, copying and deleting chosen messages, over HTTP."""

from urllib.parse import urlencode

import pytest

from tests.support.messaging import await_depth, depth, drain, get, numbered, publish

MIB = 1024 * 1024


@pytest.fixture
def channel(channel):
    """Its queues are led by the other node than the one that is asked."""
    channel.confirm_delivery()
    channel.queue_declare("other")
    return channel


@pytest.fixture
def browse(api, vhost):
    def all_pages(queue="q", **query):
        messages, after = [], ""
        while after is not None:
            page = api.get(f"queues/{vhost}/{queue}/messages?{urlencode(query)}&after={after}")
            messages, after = messages + page["messages"], page["next"]
        return messages

    return all_pages


def payloads(messages):
    return [message["payload"] for message in messages]


def outcomes(report):
    return {group["text"]: group["messages"] for group in report["outcomes"]}


def test_browsing_shows_each_state_and_changes_nothing(channel, browse):
    channel.queue_declare("q", durable=True, arguments={"x-queue-type": "quorum"})
    publish(channel, "q", *numbered(5))
    held, returned = get(channel, "q", False), get(channel, "q", False)
    channel.basic_reject(returned.tag)
    await_depth(channel, "q", 4)
    seen = browse(limit=2)
    assert [(each["state"], each["redelivered"], each["delivery_count"]) for each in seen] == [
        ("unacked", False, 0),
        ("ready", True, 1),
        *[("ready", False, 0)] * 3,
    ]
    assert payloads(browse(state="unacked")) == ["0"]
    assert browse() == seen
    channel.basic_ack(held.tag)
    rest = [get(channel, "q") for _ in range(4)]
    assert [(each.body, each.method.redelivered) for each in rest] == [
        (body, body == b"1") for body in numbered(5)[1:]
    ]


def test_each_criterion_finds_its_messages(channel, browse):
    channel.queue_declare("q")
    channel.queue_bind("q", "amq.topic", "#")
    publish(channel, "eu.paid", b"first", exchange="amq.topic", headers={"try": 3})
    publish(channel, "eu", b"2nd", exchange="amq.topic", headers={"deep": {"in": ["Needle"]}})
    publish(channel, "q", "a NEEDLE é".encode(), correlation_id="c-17", headers={"try": "30"})
    for query, found in (
        ({"search": "needle"}, ["2nd", "a NEEDLE é"]),
        ({"search": "é"}, ["a NEEDLE é"]),
        ({"search": "paid"}, ["first"]),
        ({"search": "C-17"}, ["a NEEDLE é"]),
        ({"search": "3"}, ["first", "a NEEDLE é"]),
        # A string's type tag is an S, and no part of the header's name.
        ({"search": "trys"}, []),
        ({"header": "try"}, ["first", "a NEEDLE é"]),
        ({"header": "try=3"}, ["first"]),
        ({"header": "deep="}, []),
        ({"routing_key": "eu"}, ["2nd"]),
        ({"routing_key": "eu", "search": "first"}, []),
    ):
        assert payloads(browse(**query)) == found, query


@pytest.mark.parametrize("arguments", [{}, {"x-max-priority": 3}, {"x-partitions": 3}], ids=str)
def test_chosen_messages_go_and_the_rest_keep_their_order(api, vhost, channel, browse, arguments):
    channel.queue_declare("q", arguments=arguments)
    for number, body in enumerate(numbered(9)):
        publish(channel, "q", body, priority=number % 2)
    ids = {each["payload"]: each["id"] for each in browse(limit=2)}
    path = f"queues/{vhost}/q/messages"
    assert api.post(f"{path}/copy", to="other", ids=[ids["7"]])["copied"] == 1
    assert api.post(f"{path}/move", to="other", ids=[ids["4"], ids["4"]])["moved"] == 1
    report = api.post(f"{path}/delete", ids=[ids["0"], ids["4"], ids["5"]])
    assert outcomes(report) == {"deleted": 2, "no longer in this queue": 1}
    assert drain(channel, "other") == [b"7", b"4"]
    left = b"".join(drain(channel, "q"))
    if "x-partitions" in arguments:
        left = bytes(sorted(left))
    assert left == (b"137268" if "x-max-priority" in arguments else b"123678")


def test_a_move_takes_what_fits_and_says_where_each_is(api, vhost, channel, browse):
    channel.queue_declare("q")
    channel.queue_declare("small", arguments={"x-max-length": 2})
    publish(channel, "q", *numbered(5), headers={"n": 2**60})
    get(channel, "q", auto_ack=False)
    ids = [each["id"] for each in browse()]
    report = api.post(f"queues/{vhost}/q/messages/move", to="small", matching={})
    assert {group["text"]: group["ids"] for group in report["outcomes"]} == {
        "left here: held by a consumer": ids[:1],
        "moved to queue 'small'": ids[1:3],
        "left here: refused by queue 'small', which is full": ids[3:],
    }
    moved, left = get(channel, "small"), get(channel, "q")
    assert (moved.body, moved.method.routing_key, moved.headers) == (b"1", "q", {"n": 2**60})
    assert (left.body, left.method.redelivered) == (b"3", False)


def test_short_calls_copy_each_message_in_that_state_once(api, vhost, channel):
    channel.queue_declare("q")
    publish(channel.connection.channel(), "q", *numbered(300))
    await_depth(channel, "q", 300)
    get(channel, "q", auto_ack=False)
    request = {"to": "other", "matching": {"state": "ready"}, "seconds": 0}
    first = api.post(f"queues/{vhost}/q/messages/copy", **request)
    second = api.post(f"queues/{vhost}/q/messages/copy", **request, after=first["next"])
    assert (first["copied"], second["copied"], second["next"]) == (250, 49, None)
    assert drain(channel, "other") == numbered(300)[1:]


def test_a_replay_ends_though_its_messages_die_again(api, vhost, channel):
    channel.queue_declare("dead")
    dies = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead", "x-message-ttl": 0}
    channel.queue_declare("q", arguments=dies)
    publish(channel, "q", *numbered(3))
    publish(channel, "dead", b"never died", headers={"x-death": [{"queue": 5}]})
    await_depth(channel, "dead", 4)
    counted = api.get(f"queues/{vhost}/dead/dead-letters")
    assert counted["groups"] == [{"reason": "expired", "source": "q", "messages": 3}]
    assert counted["others"] == 1
    report = api.post(f"queues/{vhost}/dead/replay", matching={"reason": "expired"})
    assert outcomes(report) == {"moved to queue 'q'": 3}
    await_depth(channel, "dead", 4)


@pytest.mark.parametrize("action", ["move", "copy"])
def test_a_dead_letter_that_is_sent_on_may_return_to_where_it_died(api, vhost, channel, action):
    """An operator is in that loop, so it is no cycle for which to drop it."""
    dies = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "other"}
    channel.queue_declare("q", arguments=dies)
    waits = dies | {"x-dead-letter-routing-key": "q", "x-message-ttl": 0}
    channel.queue_declare("retry", arguments=waits)
    publish(channel, "q", b"late", expiration="0")
    await_depth(channel, "other", 1)
    api.post(f"queues/{vhost}/other/messages/{action}", to="retry", matching={})
    await_depth(channel, "q", 1)


def test_a_large_body_is_searched_downloaded_and_moved_whole(api, vhost, channel, browse):
    channel.queue_declare("q")
    body = b"." * (MIB - 3) + b"needle" + b"\xff" * (4 * MIB)
    publish(channel, "q", body, b"small")
    (found,) = browse(search="needle", truncate=4)
    assert (found["payload"], found["payload_bytes"], found["truncated"]) == (
        "....",
        len(body),
        True,
    )
    path = f"queues/{vhost}/q/messages"
    assert api.send("GET", f"{path}/{found['id']}/body").content == body
    assert api.post(f"{path}/move", to="other", matching={})["moved"] == 2
    assert drain(channel, "other") == [body, b"small"]
    assert api.send("GET", f"{path}/{found['id']}/body").status_code == 404


def test_a_mistaken_request_is_refused_and_deletes_nothing(api, vhost, channel, browse):
    channel.queue_declare("q")
    publish(channel, "q", b"earlier")
    (stale,) = browse()
    channel.queue_delete("q")
    channel.queue_declare("q")
    publish(channel, "q", b"kept")
    channel.queue_declare("fleeting", arguments={"x-message-ttl": 0})
    for action, body, reason in (
        ("delete", {}, "choose messages"),
        ("delete", {"ids": [], "matching": {}}, "choose messages"),
        ("delete", {"matching": {"serach": "x"}}, "serach"),
        ("delete", {"matching": {"state": "odd"}}, "ready or unacked or dead, not 'odd'"),
        ("delete", {"matching": {"state": "delayed"}}, "wait in their exchange"),
        ("delete", {"matching": {"search": ""}}, "search is empty"),
        ("delete", {"matching": {"search": None}}, "got `null`"),
        ("delete", {"matching": {"search": "kept", "header": " "}}, "header is empty"),
        ("move", {"matching": {"routing_key": ""}, "to": "other"}, "routing_key is empty"),
        ("copy", {"matching": {"state": ""}, "to": "other"}, "state is empty"),
        ("../replay", {"matching": {"source": ""}}, "source is empty"),
        ("delete", {"ids": [""]}, "not the id"),
        ("delete", {"matching": {"search": "x" * 2000}}, "at most"),
        ("delete", {"ids": ["7"]}, "not the id"),
        ("delete", {"ids": [stale["id"]]}, "an earlier one of this name"),
        ("move", {"matching": {}, "to": "q"}, "another queue"),
        ("move", {"matching": {}, "to": "fleeting"}, "TTL of 0"),
        ("move", {"matching": {}, "to": "nowhere"}, "nowhere"),
    ):
        reply = api.send("POST", f"queues/{vhost}/q/messages/{action}", body)
        assert reply.status_code in (400, 404) and reason in reply.json()["reason"], body
    assert depth(channel, "q") == 1


def test_it_takes_the_permissions_of_a_get_and_a_publish(api, vhost, channel, browse):
    channel.queue_declare("q")
    publish(channel, "q", b"kept")
    (message,) = browse()
    blind = api.add_user("blind", "management", vhost, read="^other")
    reader = api.add_user("reader", "management", vhost, write="^$")
    binder = api.add_user("binder", "management", vhost, configure="^$")
    everything = {"matching": {}, "to": "other"}
    for user, method, path, body in (
        (blind, "GET", "queues/V/q/messages", None),
        (blind, "GET", f"queues/V/q/messages/{message['id']}/body", None),
        (blind, "GET", "queues/V/q/dead-letters", None),
        (blind, "GET", "exchanges/V/amq.topic/messages", None),
        (blind, "POST", "queues/V/q/messages/delete", {"matching": {}}),
        (blind, "POST", "queues/V/q/messages/copy", everything),
        (binder, "POST", "exchanges/V/amq.topic/messages/delete", {"matching": {}}),
        (reader, "POST", "queues/V/q/messages/copy", everything),
        (reader, "POST", "queues/V/q/messages/move", everything),
    ):
        assert user.send(method, path.replace("V", vhost), body).status_code == 401, path
    assert payloads(reader.get(f"queues/{vhost}/q/messages")["messages"]) == ["kept"]


def test_a_call_that_stops_early_is_taken_up_where_it_ended(api, vhost, channel):
    """Each names another source, which is more than one report may list."""
    channel.queue_declare("q")
    fast = channel.connection.channel()
    for number in range(1100):
        death = {"queue": f"gone-{number}", "exchange": "", "routing-keys": ["k"]}
        publish(fast, "q", b"", headers={"x-death": [death]})
    await_depth(channel, "q", 1100)
    first = api.post(f"queues/{vhost}/q/replay", matching={})
    second = api.post(f"queues/{vhost}/q/replay", matching={}, after=first["next"])
    sources = [group["queue"] for report in (first, second) for group in report["outcomes"]]
    assert sources == [f"gone-{number}" for number in range(1100)]
    assert first["next"] and not second["next"] and depth(channel, "q") == 1100
