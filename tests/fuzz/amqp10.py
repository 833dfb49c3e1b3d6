"""AMQP 1.0: clients that send any frame at any time, damaged messages, and damaged filters."""

from contextlib import suppress

from tests.fuzz.amqp import make_trouble
from tests.fuzz.damage import damaged, in_pieces
from tests.support import amqp10_wire as wire
from tests.support.amqp10_bench import Amqp10Bench
from tests.support.amqp10_wire import make, message, symbolic
from warrenmq.core.message.amqp10.content import MessageContent
from warrenmq.core.message.amqp10.decoder import MessageDecoder
from warrenmq.core.message.amqp10.encoder import MessageEncoder
from warrenmq.core.message.amqp10.reading import decode_value
from warrenmq.core.message.amqp10.values import Described, TypedArray, TypedValue, symbol, ulong
from warrenmq.core.message.amqp10.writing import encode_value
from warrenmq.core.message.message import NO_TTL, Message
from warrenmq.core.message.properties import HEADERS, with_delivery_count, with_property
from warrenmq.core.message.scan import MalformedMessageError, PropertyScan
from warrenmq.core.message.tables import Field, encode_table
from warrenmq.protocols.amqp10.filters.filter_set import read_filters

QUEUES = ["/queues/one", "/queues/one", "/queues/quorum", "/queues/log"]
ADDRESSES = [*QUEUES, *QUEUES, "/exchanges/amq.fanout", "/topic/a.*", "/queue/old", "/queue", None]
SQL = "p.subject LIKE 'a!_%_' ESCAPE '!' AND NOT (n * -2.5E1 % 3 IN (1, 0x0A) OR [s] IS NULL)"
FILTERS = {
    "sql-filter": Described(ulong(0x120), SQL),
    "p": Described(ulong(0x173), symbolic({"subject": "&p:a", "message-id": ulong(1)})),
    "a": Described(ulong(0x174), {"n": 1, "s": None}),
    "rabbitmq:stream-offset-spec": "first",
    "rabbitmq:stream-filter": ["red"],
}
DEATH = {"queue": "q", "reason": symbol("expired"), "count": ulong(1), "ttl": 5}
ANNOTATIONS = {
    "x-cc": ["quorum"],
    "x-opt-deaths": TypedArray("map", [symbolic(DEATH)]),
    "x-routing-key": "k",
    "x-nested": {"a": [None, 1.5, TypedValue("uuid", bytes(16)), TypedValue("timestamp", 5)]},
}
OLD_HEADERS = {
    "x-death": [
        {"queue": "q", "reason": "r", "count": 1, "exchange": "", "routing-keys": ["k"]}
        | {"time": Field("T", bytes(8)), "original-expiration": "5"}
    ],
    "x-amqp-1.0-properties": Field("S", encode_value(make("properties", subject="s"))),
    "x-amqp-1.0-app-properties": Field("S", encode_value(Described(ulong(0x74), {"a": 1}))),
    "x-decimal": Field("D", bytes(5)),
    "é": Field("f", bytes(4)),
}


def _some(random, table):
    return {name: value for name, value in table.items() if random.random() < 0.4}


def _message(random):
    properties = {"message_id": ulong(1), "subject": "a_bc", "user_id": b"guest"}
    properties |= {"to": random.choice(QUEUES), "reply_to": "/queues/a%2F", "creation_time": 5}
    return message(
        random.choice([b"", bytes(700), "text", [1]]),
        _some(random, {"durable": True, "priority": 9, "ttl": 5}),
        _some(random, ANNOTATIONS),
        _some(random, {"n": 1, "s": "text", "CC": 1}),
        **_some(random, properties),
    )


def _request(random):
    method, path, body = random.choice(
        [
            ("PUT", "/queues/one", {}),
            ("PUT", "/queues/quorum", {"arguments": {"x-queue-type": "quorum"}}),
            ("PUT", "/queues/log", {"arguments": {"x-queue-type": "stream"}}),
            ("PUT", "/queues/own", {"exclusive": True}),
            ("PUT", "/exchanges/e", {"type": "topic", "arguments": {"a": [1]}}),
            ("GET", "/queues/one", None),
            ("DELETE", random.choice(QUEUES) + random.choice(["", "/messages"]), None),
            ("POST", "/bindings", {"source": "amq.fanout", "destination_queue": "one"}),
            ("GET", "/bindings?src=amq.fanout&dstq=one&key=", None),
            ("DELETE", "/bindings/src=amq.fanout;dstq=one;key=;args=", None),
            ("PUT", "/auth/tokens", b"token"),
        ]
    )
    properties = make("properties", to=path, subject=method, reply_to="$me")
    return encode_value(properties) + encode_value(Described(ulong(0x77), body))


def _frame(kind, payload=b"", **fields):
    return wire.frame(encode_value(make(kind, **fields)) + payload)


def _attach(random, handle):
    """Even handles send and odd ones receive. The first two are the management pair."""
    is_receiver, kind = bool(handle % 2), "source" if handle % 2 else "target"
    fields = {"name": str(handle), "snd_settle_mode": random.choice([1, 2, 2])}
    terminus = make(kind, address=random.choice(ADDRESSES))
    if handle < 2:
        fields |= {"name": "pair", "properties": symbolic({"paired": True})}
        terminus = make(kind, address="/management")
    elif random.random() < 0.15:
        terminus = wire.direct_replies() if is_receiver else wire.temporary(kind)
    elif is_receiver and random.random() < 0.3:
        terminus = make(kind, address="/queues/log", filter=symbolic(_some(random, FILTERS)))
    return _frame("attach", handle=handle, role=is_receiver, **fields, **{kind: terminus})


def _flow(random, handle):
    windows = {"incoming_window": random.choice([0, 3, 9999, 9999]), "outgoing_window": 9}
    credit = {"link_credit": 999 if handle == 1 else random.choice([0, 2, 999])}
    flags = {} if handle == 1 else _some(random, {"drain": True, "echo": True})
    return _frame("flow", next_outgoing_id=0, handle=handle, **windows, **credit, **flags)


def _beginning(random):
    begin = _frame("begin", next_outgoing_id=0, incoming_window=9999, outgoing_window=9)
    attaches = [_attach(random, handle) for handle in range(6)]
    return b"".join([begin, *attaches, *(_flow(random, handle) for handle in (1, 3, 5))])


def _any_frames(random):
    handle, number = random.randrange(2, 6), random.randrange(12)
    match random.randrange(20):
        case 0 | 1:
            return _frame("detach", handle=handle, closed=True) + _attach(random, handle)
        case 2 | 3 | 4:
            return _flow(random, handle)
        case 5 | 6 | 7:
            annotations = symbolic(_some(random, ANNOTATIONS))
            modified = make("modified", annotations=annotations, undeliverable_here=number < 3)
            state = random.choice(
                [None, modified, *map(make, ["accepted", "rejected", "released"])]
            )
            last = number + random.choice([0, 3, 10**6])
            return _frame("disposition", role=True, first=number, last=last, state=state)
        case 8 | 9:
            return _frame("transfer", _request(random), handle=0, delivery_id=number, settled=True)
        case 10 if number < 3:
            return _frame(random.choice(["end", "close"]))
    payload, fields = _message(random), {"handle": handle & ~1, "settled": number < 9}
    at = random.choice([0, 0, random.randrange(len(payload))])
    first = _frame("transfer", payload[:at], delivery_id=number, more=True, **fields) if at else b""
    return first + _frame("transfer", payload[at:], delivery_id=number, **fields)


def amqp10(random):
    """Nothing is an internal error, the node serves on, and nothing is left behind."""
    bench, damage_rate = Amqp10Bench(), random.choice([0, 0.02, 0.2])
    bench.new_queue("one")
    for name, kind in [("quorum", "quorum"), ("log", "stream")]:
        bench.new_queue(name, x_queue_type=kind)
    login = make("sasl_init", mechanism="PLAIN", response=b"\0guest\0guest")
    opening = wire.SASL_HEADER + wire.frame(encode_value(login), kind=1) + wire.AMQP_HEADER
    opening += _frame("open", container_id="fuzz", max_frame_size=512, idle_time_out=1000)

    def send(client, data):
        data = damaged(data, random) if random.random() < damage_rate else data
        client.feed(*in_pieces(data, random))

    clients = []
    for _ in range(60):
        clients = [client for client in clients if client.connection.phase.name == "RUNNING"]
        if len(clients) < 2:
            clients.append(bench.dial_wire().socket)
            send(clients[-1], opening)
        client = random.choice(clients)
        if not client.connection.session_rows():
            send(client, _beginning(random))
        send(client, b"".join(_any_frames(random) for _ in range(random.randint(1, 4))))
        make_trouble(bench, client, random)

    bench.service.set_blocked(None)
    bench.store.reachable = True
    bench.store.catch_up()
    for client in bench.clients:
        client.close()
    bench.clock.run(30_000)
    broker, churn = bench.broker, bench.service.statistics.churn()
    assert not bench.service.connections
    assert not any(queue.owner for queue in bench.catalog.queues.values())
    assert churn["channel_created"] == churn["channel_closed"]
    assert broker.intake.held_request_bytes == broker.intake.medium.used == 0
    assert broker.unsent.of(False, 0).used == broker.unsent.of(True, 0).used == 0
    request = bench.wire().manage()
    for queue in list(bench.catalog.queues.values()):
        assert request("GET", wire.queue_address(queue.name))[1]["consumer_count"] == 0


def amqp10_messages(random):
    """A damaged message is refused, or is sound in both protocols and keeps its body."""
    decoder, data = MessageDecoder(), damaged(_message(random), random)
    for got in [decoder.from_stream(data, b"\0\1k", 7), *_of_0_9_1(random)]:
        PropertyScan().read(got.properties)
        encoded = MessageEncoder().encode(with_delivery_count(got, 1))
        decoder.read(encoded, 0, len(encoded))
        assert decoder.body == got.body


def _of_0_9_1(random):
    properties = with_property(b"\0\0", HEADERS, damaged(encode_table(OLD_HEADERS), random))
    with suppress(MalformedMessageError):
        PropertyScan().read(properties)
        yield Message(b"\0\1\xff", properties, b"body", False, 0, NO_TTL)


def amqp10_filters(random):
    """A damaged filter is left out, or says yes or no of any message."""
    sql = Described(ulong(0x120), damaged(SQL.encode(), random).decode(errors="ignore"))
    wanted = {symbol("sql-filter"): sql}
    with suppress(ValueError):
        if random.random() < 0.5:
            wanted = decode_value(damaged(encode_value(symbolic(_some(random, FILTERS))), random))
    if isinstance(wanted, dict):
        assert decode_value(encode_value(wanted)).keys() == wanted.keys()
        condition = read_filters(wanted, int).condition()
        got = MessageDecoder().from_stream(damaged(_message(random), random), b"\0\0", 0)
        assert condition is None or condition.evaluate(MessageContent(got)) in (True, False, None)
