import pytest
from pika.exceptions import UnroutableError

from tests.support.brokers import VHOST
from tests.support.messaging import channel_error, drain, get, publish, unique

TOPIC_KEYS = ["", "a", "b", "a.b", "a.c", "a.b.c", "a.b.b.c", "a..c", "a.", ".", "*", "ab"]


def test_direct_matches_the_whole_key(channel, new_exchange, new_queue):
    exchange = new_exchange("direct")
    red, also_red, star = (new_queue(bound_to=exchange, key=key) for key in ("red", "red", "*"))
    for key in ("red", "Red", "red.", "*"):
        publish(channel, key, key.encode(), exchange=exchange)
    assert drain(channel, red) == drain(channel, also_red) == [b"red"]
    assert drain(channel, star) == [b"*"]


def test_fanout_ignores_the_key(channel, new_exchange, new_queue):
    exchange = new_exchange("fanout")
    queues = [new_queue(bound_to=exchange, key=key) for key in ("one", "two")]
    publish(channel, "three", b"everyone", exchange=exchange)
    assert [drain(channel, queue) for queue in queues] == [[b"everyone"]] * 2


@pytest.mark.parametrize(
    ("pattern", "matches"),
    [
        ("#", TOPIC_KEYS),
        ("#.#", TOPIC_KEYS),
        ("", [""]),
        ("*", ["a", "b", "*", "ab"]),
        ("a.b", ["a.b"]),
        ("a.*", ["a.b", "a.c", "a."]),
        ("*.*", ["a.b", "a.c", "a.", "."]),
        ("a.#", ["a", "a.b", "a.c", "a.b.c", "a.b.b.c", "a..c", "a."]),
        ("#.b", ["b", "a.b"]),
        ("a.*.c", ["a.b.c", "a..c"]),
        ("a.#.c", ["a.c", "a.b.c", "a.b.b.c", "a..c"]),
        ("#.b.#", ["b", "a.b", "a.b.c", "a.b.b.c"]),
        ("*.#", TOPIC_KEYS[1:]),
        ("a*", []),
    ],
)
def test_topic_patterns(channel, new_exchange, new_queue, pattern, matches):
    exchange = new_exchange("topic")
    queue = new_queue(bound_to=exchange, key=pattern)
    for key in TOPIC_KEYS:
        publish(channel, key, key.encode(), exchange=exchange)
    assert [body.decode() for body in drain(channel, queue)] == matches


HEADER_SETS = {
    b"none": None,
    b"a": {"a": 1},
    b"a b": {"a": 1, "b": "two"},
    b"a b x": {"a": 1, "b": "two", "x-c": 3},
    b"x": {"x-c": 3},
    b"wrong": {"a": "1", "b": "three"},
}


@pytest.mark.parametrize(
    ("binding", "matches"),
    [
        ({"a": 1, "b": "two"}, [b"a b", b"a b x"]),
        ({"x-match": "all", "a": 1, "b": "two", "x-c": 3}, [b"a b", b"a b x"]),
        ({"x-match": "any", "a": 1, "b": "two", "x-c": 3}, [b"a", b"a b", b"a b x"]),
        ({"x-match": "all-with-x", "a": 1, "x-c": 3}, [b"a b x"]),
        ({"x-match": "any-with-x", "b": "two", "x-c": 3}, [b"a b", b"a b x", b"x"]),
        ({"x-match": "all"}, list(HEADER_SETS)),
        ({"x-match": "any"}, []),
        ({"b": None}, [b"a b", b"a b x", b"wrong"]),
    ],
    ids=str,
)
def test_headers_matching(channel, new_exchange, queue, binding, matches):
    exchange = new_exchange("headers")
    channel.queue_bind(queue, exchange, arguments=binding)
    for body, headers in HEADER_SETS.items():
        publish(channel, "same key", body, exchange=exchange, headers=headers)
    assert drain(channel, queue) == matches


def test_unknown_x_match(channel, new_exchange, queue):
    with channel_error(
        406,
        'PRECONDITION_FAILED - Invalid x-match field value <<"most">>; '
        "expected all, any, all-with-x, or any-with-x",
    ):
        channel.queue_bind(queue, new_exchange("headers"), arguments={"x-match": "most"})


def test_many_matching_bindings_deliver_once(channel, new_exchange, queue):
    exchange = new_exchange("topic")
    for pattern in ("a.b", "a.b", "a.*", "#"):
        channel.queue_bind(queue, exchange, pattern)
    publish(channel, "a.b", b"once", exchange=exchange)
    assert drain(channel, queue) == [b"once"]


def test_a_binding_change_applies_to_the_next_publish(channel, new_exchange, queue):
    exchange = new_exchange()
    publish(channel, "key", b"before", exchange=exchange)
    channel.queue_bind(queue, exchange, "key")
    channel.queue_bind(queue, exchange, "key")
    publish(channel, "key", b"during", exchange=exchange)
    channel.queue_unbind(queue, exchange, "key")
    publish(channel, "key", b"after", exchange=exchange)
    assert drain(channel, queue) == [b"during"]


def test_arguments_identify_a_binding_in_any_order(channel, new_exchange, queue):
    exchange = new_exchange()
    channel.queue_bind(queue, exchange, "key", {"a": 1, "b": 2})
    channel.queue_unbind(queue, exchange, "key", {"a": 1})
    publish(channel, "key", b"still bound", exchange=exchange)
    channel.queue_unbind(queue, exchange, "key", {"b": 2, "a": 1})
    publish(channel, "key", b"unbound", exchange=exchange)
    assert drain(channel, queue) == [b"still bound"]


def test_binding_needs_both_ends(connection, queue):
    no_exchange = f"NOT_FOUND - no exchange 'missing' in vhost '{VHOST}'"
    with channel_error(404, no_exchange):
        connection.channel().queue_bind(queue, "missing")
    with channel_error(404, f"NOT_FOUND - no queue 'missing' in vhost '{VHOST}'"):
        connection.channel().queue_bind("missing", "amq.direct")
    with channel_error(404, no_exchange):
        connection.channel().exchange_bind("missing", "amq.direct")
    with channel_error(404, no_exchange):
        connection.channel().exchange_bind("amq.direct", "missing")


def test_unbinding_needs_neither_end(channel):
    assert channel.queue_unbind("missing", "missing", "key").method.NAME == "Queue.UnbindOk"
    assert channel.exchange_unbind("missing", "absent").method.NAME == "Exchange.UnbindOk"


def test_exchange_to_exchange_keeps_the_original_address(channel, new_exchange, new_queue):
    source, destination = new_exchange("topic"), new_exchange("direct")
    queue = new_queue(bound_to=destination, key="a.b")
    channel.exchange_bind(destination, source, "a.*")
    publish(channel, "a.c", b"stopped at the second", exchange=source)
    publish(channel, "a.b", b"through both", exchange=source)
    message = get(channel, queue)
    assert message.body == b"through both"
    assert (message.method.exchange, message.method.routing_key) == (source, "a.b")
    channel.exchange_unbind(destination, source, "a.*")
    publish(channel, "a.b", b"unbound", exchange=source)
    assert drain(channel, queue) == []


def test_a_cycle_of_exchanges_delivers_once(channel, new_exchange, queue):
    first, second = new_exchange("fanout"), new_exchange("fanout")
    for destination, source in [(first, first), (second, first), (first, second)]:
        channel.exchange_bind(destination, source)
        channel.queue_bind(queue, source)
    publish(channel, "", b"once", exchange=first)
    assert drain(channel, queue) == [b"once"]


def test_alternate_exchanges_chain_and_count_as_routed(channel, new_exchange, new_queue):
    last = new_exchange("fanout")
    middle = new_exchange("direct", {"alternate-exchange": last})
    first = new_exchange("direct", {"alternate-exchange": middle})
    queues = [new_queue(bound_to=name, key=name) for name in (first, middle, last)]
    for key in (first, middle, "other"):
        publish(channel, key, key.encode(), exchange=first, mandatory=True)
    assert [drain(channel, q) for q in queues] == [[first.encode()], [middle.encode()], [b"other"]]


@pytest.mark.parametrize("alternate", ["missing", "itself"])
def test_alternate_exchange_that_leads_nowhere(channel, new_exchange, alternate):
    name = unique("exchange")
    new_exchange(
        arguments={"alternate-exchange": name if alternate == "itself" else "x"}, name=name
    )
    with pytest.raises(UnroutableError):
        publish(channel, "key", b"lost", exchange=name, mandatory=True)


def test_a_match_on_an_exchange_binding_bypasses_the_alternate(channel, new_exchange, new_queue):
    alternate = new_exchange("fanout")
    fallback = new_queue(bound_to=alternate)
    exchange = new_exchange("fanout", {"alternate-exchange": alternate})
    channel.exchange_bind(new_exchange("fanout"), exchange)
    publish(channel, "", b"dead end", exchange=exchange)
    assert drain(channel, fallback) == []


@pytest.mark.parametrize("kind", ["default", "direct", "topic"])
def test_cc_is_shown_and_bcc_is_not(channel, new_exchange, new_queue, kind):
    exchange = "" if kind == "default" else new_exchange(kind)
    names = to, copied, hidden = [unique("queue") for _ in range(3)]
    for name in names:
        new_queue(name=name, bound_to=exchange, key=name)
    headers = {"CC": [copied, to], "BCC": [hidden], "other": 1}
    publish(channel, to, b"memo", exchange=exchange, headers=headers)
    publish(channel, to, b"private", exchange=exchange)
    for name in names:
        message = get(channel, name)
        assert message.method.routing_key == to
        assert message.headers == {"CC": [copied, to], "other": 1}
    assert [drain(channel, name) for name in names] == [[b"private"], [], []]


@pytest.mark.parametrize("header", ["CC", "BCC"])
def test_cc_must_be_an_array(channel, queue, header):
    with channel_error(
        406,
        "PRECONDITION_FAILED - invalid message: "
        f'{{unacceptable_type_in_header,"{header}",longstr}}',
    ):
        publish(channel, queue, b"", headers={header: "one key"})
