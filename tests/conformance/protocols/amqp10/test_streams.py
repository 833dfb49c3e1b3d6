"""Reading a stream: offsets, and filters."""

import pytest

from tests.support.amqp10_wire import SETTLED, dial_amqp10, make, message, queue_address, symbolic
from tests.support.brokers import VHOST
from tests.support.messaging import unique
from warrenmq.core.message.amqp10.values import Described, TypedValue, symbol, ulong

ORDERS = [
    message(
        0,
        header={"priority": 7},
        annotations={"x-stream-filter-value": "red"},
        application={"colour": "red", "price": 10, "gift": True, "a b": "50%"},
        subject="order.new",
        message_id=ulong(1),
        creation_time=1000,
    ),
    message(
        1,
        annotations={"x-stream-filter-value": "blue"},
        application={"colour": "blue", "price": 2.5, "gift": False},
        subject="order.paid",
        content_type="text/plain",
    ),
    message(2, application={"colour": "&grün", "price": TypedValue("int", -7)}, subject="refund"),
    message(3),
]


@pytest.fixture(scope="module")
def reader(broker):
    """A session, and the address of a stream that has the orders, each in a chunk of its own."""
    wire, address = dial_amqp10(broker.ports.amqp), queue_address(unique("stream"))
    request = wire.open(VHOST).begin().manage()
    assert request("PUT", address, {"arguments": {"x-queue-type": "stream"}})[0] == 201
    wire.publish_all(address, ORDERS)
    yield wire, address
    wire.disconnect()


def source(address, offset="first", **filters):
    named = {"rabbitmq:stream-offset-spec": offset}
    named |= {f"rabbitmq:stream-{name.replace('_', '-')}": value for name, value in filters.items()}
    described = {name: Described(symbol(name), value) for name, value in named.items()}
    return lambda **more: make("source", address=address, filter=symbolic(described | more))


def read(wire, terminus):
    """The bodies that pass, and the names of the filters that are in force."""
    answer = wire.attach(True, terminus)
    taken = wire.drain(answer.handle)[0]
    wire.detach(answer.handle)
    return [got.body for got in taken], set(answer.source.filter)


def sql(text):
    return {"sql-filter": Described(ulong(0x120), text)}


@pytest.mark.parametrize(
    ("offset", "bodies"),
    [
        ("first", [0, 1, 2, 3]),
        ("last", [3]),
        ("next", []),
        (ulong(2), [2, 3]),
        ("1h", [0, 1, 2, 3]),
        (TypedValue("timestamp", 1000), [0, 1, 2, 3]),
    ],
)
def test_a_reader_starts_at_its_offset(reader, offset, bodies):
    wire, address = reader
    assert read(wire, source(address, offset)())[0] == bodies


def test_a_message_has_its_offset_and_is_otherwise_unchanged(reader):
    wire, address = reader
    answer = wire.attach(True, source(address, ulong(2))())
    assert set(answer.offered) == {"AMQP_FILTEX_PROP_V1_0", "AMQP_FILTEX_SQL_V1_0"}
    (got,), _ = wire.drain(answer.handle, 1)
    assert got.annotations["x-stream-offset"] == 2
    assert got.payload.endswith(ORDERS[2])
    wire.detach(answer.handle)


def test_a_reader_follows_what_0_9_1_adds(wire, new_queue, channel):
    name = new_queue({"x-queue-type": "stream"})
    wire.receiver(source(queue_address(name))(), 5, SETTLED)
    channel.basic_publish("", name, b"later")
    assert wire.take().body == b"later"


@pytest.mark.parametrize(
    ("filters", "bodies"),
    [({"filter": "red"}, [0]), ({"filter": ["blue"], "match_unfiltered": True}, [1, 2, 3])],
)
def test_filter_values_choose_chunks(reader, filters, bodies):
    wire, address = reader
    assert read(wire, source(address, **filters)())[0] == bodies


@pytest.mark.parametrize(
    ("properties", "application", "bodies"),
    [
        ({"subject": "refund"}, None, [2]),
        ({"subject": "&p:order."}, None, [0, 1]),
        ({"subject": "&s:.paid", "content-type": symbol("text/plain")}, None, [1]),
        ({"message-id": ulong(1), "creation-time": TypedValue("timestamp", 1000)}, None, [0]),
        (None, {"price": 10.0}, [0]),
        (None, {"gift": None}, [0, 1]),
        (None, {"colour": "&&grün"}, [2]),
        ({"subject": "&p:order"}, {"gift": False}, [1]),
    ],
)
def test_property_filters(reader, properties, application, bodies):
    wire, address = reader
    filters = {}
    if properties:
        filters["p"] = Described(symbol("amqp:properties-filter"), symbolic(properties))
    if application:
        filters["a"] = Described(ulong(0x174), application)
    found, in_force = read(wire, source(address)(**filters))
    assert (found, filters.keys() <= in_force) == (bodies, True)


@pytest.mark.parametrize(
    ("text", "bodies"),
    [
        ("colour = 'red' OR price < 0", [0, 2]),
        ("NOT gift", [1]),
        ("NOT (gift OR price > 100)", [1]),
        ("gift = 1", []),
        ("price * 2 + 1 >= 6 AND price / 4 <> 2.5", [1]),
        ("price % 4 = -3 OR -price = -1.0E1", [0, 2]),
        ("price / 0 = 1 OR colour > 5", []),
        ("colour IN ('blue', \"red\") AND a.colour NOT IN ('red')", [1]),
        ("colour IS NULL", [3]),
        ("p.subject LIKE 'o%r._e%'", [0]),
        ("colour LIKE '&gr_n' OR properties.subject NOT LIKE '%e%d'", [0, 2]),
        ("[a b] LIKE '50!%' ESCAPE '!'", [0]),
        ("h.priority = 4 AND colour IS NOT NULL", [1, 2]),
        ("p.creation_time < UTC() AND colour = 0x726564", [0]),
    ],
)
def test_sql_filters(reader, text, bodies):
    wire, address = reader
    found, in_force = read(wire, source(address)(**sql(text)))
    assert (found, "sql-filter" in in_force) == (bodies, True)


@pytest.mark.parametrize(
    "filters",
    [
        sql("colour = "),
        sql("colour = 'red' and gift"),
        sql("p.colour = 1"),
        sql("colour LIKE 'a!' ESCAPE '!'"),
        sql(" OR ".join(["gift"] * 101)),
        sql(f"colour = '{'a' * 4096}'"),
        {"p": Described(ulong(0x173), symbolic({"subject": 1}))},
        {"a": Described(ulong(0x174), {"colour": "&x:red"})},
        {"a": Described(ulong(0x174), dict.fromkeys("abcdefghijklmnopq", 1))},
        {"other": Described(symbol("apache.org:selector-filter:string"), "gift")},
    ],
)
def test_a_filter_that_is_not_applied_is_left_out_of_the_answer(reader, filters):
    wire, address = reader
    everything = ([0, 1, 2, 3], {"rabbitmq:stream-offset-spec"})
    assert read(wire, source(address)(**filters)) == everything
