"""Conversations in the stream protocol, partly damaged, while the node has troubles of its own."""

import struct

from tests.fuzz.amqp import make_trouble
from tests.fuzz.damage import damaged, in_pieces
from tests.support import stream_wire as wire
from tests.support.stream_bench import StreamBench
from tests.support.stream_wire import RESPONSE, Code, Key, array, frame, pairs, sized, string

STREAMS = ["s", "s", "s", "t", "super-0", "super-1", "", "amq.s"]
ARGUMENTS = [{}, {}, {"max-age": "1s"}, {"max-length-bytes": 100}, {"max-age": "soon"}]
PROPERTIES = [
    {},
    {"filter.0": "a", "match-unfiltered": "true"},
    {"single-active-consumer": "true", "name": "g"},
    {"single-active-consumer": "true", "name": "g", "super-stream": "super"},
]


def _request(key, content=b""):
    return frame(key, bytes(4) + content)


OPENING = [
    _request(Key.PEER_PROPERTIES, pairs({"product": "fuzz"})),
    _request(Key.SASL_HANDSHAKE),
    _request(Key.SASL_AUTHENTICATE, string("PLAIN") + sized(b"\0guest\0guest")),
    frame(Key.TUNE, struct.pack(">II", 0, 1)),
    _request(Key.OPEN, string("/")),
]


def _any_frame(random):
    number, name = bytes([random.randrange(3)]), string(random.choice(STREAMS))
    reference, count = string(random.choice(["", "g"])), struct.pack(">H", random.randrange(4))
    serial = struct.pack(">Q", random.choice([0, 1, 2, 7, 2**63, 2**64 - 1]))
    start = random.choice([wire.FIRST, wire.LAST, wire.NEXT, b"\0\4" + serial, b"\0\5" + serial])
    entry = random.choice([wire.entry(b"body"), wire.sub_batch([b"a", b"b"], compress=True)])
    parts, keys = array(map(string, STREAMS[4:6])), array(map(string, "01"))
    answer = struct.pack(">IH", random.randrange(4), Code.OK) + start
    common = [
        _request(Key.DECLARE_PUBLISHER, number + reference + name),
        frame(Key.PUBLISH, number + array([serial + entry] * random.randrange(4))),
        frame(Key.PUBLISH, number + array([serial + reference + entry]), version=2),
        _request(Key.SUBSCRIBE, number + name + start + count + pairs(random.choice(PROPERTIES))),
        frame(Key.CREDIT, number + count),
        frame(Key.CONSUMER_UPDATE | RESPONSE, answer),
    ]
    rare = [
        _request(random.choice([Key.DELETE_PUBLISHER, Key.UNSUBSCRIBE]), number),
        _request(random.choice([Key.QUERY_SEQUENCE, Key.QUERY_OFFSET]), reference + name),
        frame(Key.STORE_OFFSET, reference + name + serial),
        _request(Key.CREATE, name + pairs(random.choice(ARGUMENTS))),
        _request(random.choice([Key.DELETE, Key.STATS]), name),
        _request(Key.METADATA, array([name] * random.randrange(3))),
        _request(Key.CREATE_SUPER_STREAM, string("super") + parts + keys + pairs({})),
        _request(random.choice([Key.DELETE_SUPER_STREAM, Key.PARTITIONS]), string("super")),
        _request(Key.ROUTE, string("0") + string("super")),
        _request(Key.COMMAND_VERSIONS, array([struct.pack(">HHH", Key.DELIVER, 1, 2)])),
        random.choice([*OPENING, frame(Key.HEARTBEAT), _request(Key.CLOSE, count + name)]),
    ]
    return random.choice(common * 3 + rare)


def stream(random):
    """Whatever clients send, they leave nothing behind, and the stream still serves another."""
    bench = StreamBench()
    bench.open().create("s")

    def send(client, data):
        for piece in in_pieces(damaged(data, random) if random.random() < 0.06 else data, random):
            client.sendall(piece)
        bench.clock.run(random.choice([0, 0, 3]))

    clients = []
    for _ in range(40):
        clients = [each for each in clients if not each.connection.is_over()]
        if len(clients) < 2:
            clients.append(bench.dial_stream())
            send(clients[-1], b"".join(OPENING))
        client = random.choice(clients)
        send(client, b"".join(_any_frame(random) for _ in range(random.randint(1, 4))))
        make_trouble(bench, client, random)

    bench.service.set_blocked(None)
    bench.store.reachable = True
    bench.store.catch_up()
    for client in bench.wires:
        client.close()
    bench.clock.run(2_000)
    assert not bench.service.connections
    assert bench.broker.intake.medium.used == bench.broker.unsent.of(False, 0).used == 0
    witness = bench.open()
    assert witness.create("s") in (Code.OK, Code.STREAM_EXISTS, Code.PRECONDITION_FAILED)
    assert witness.join(0, "s", "g", wire.NEXT) == Code.OK
    assert witness.consumer_update() == (0, True)
    witness.metadata()
    bench.clock.run(10)
    witness.fill("s", b"whole")
    assert witness.bodies(1) == [b"whole"]
