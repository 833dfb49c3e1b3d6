"""STOMP clients that send any frame at any time, sometimes damaged, while the node has troubles."""

from pika.spec import Queue

from tests.fuzz.amqp import make_trouble
from tests.fuzz.damage import damaged, in_pieces
from tests.support.client_bench import Bench
from tests.support.stomp_bench import StompClient
from tests.support.stomp_wire import frame
from warrenmq.core.message.scan import PropertyScan
from warrenmq.protocols.stomp.codec.errors import StompError
from warrenmq.protocols.stomp.codec.parser import FrameParser
from warrenmq.protocols.stomp.codec.properties import header_lines, properties_of

DESTINATIONS = [
    "/queue/one",
    "/queue/one",
    "/queue/one",
    "two",
    "/amq/queue/one",
    "/topic/a",
    "/topic/#",
    "/exchange/amq.fanout",
    "/exchange/amq.direct/a%2Fb",
    "/reply-queue/one",
    "/amq/queue/amq.rabbitmq.reply-to",
    "/temp-queue/a",
]
SENDING = {
    "persistent": "true",
    "priority": 2,
    "expiration": 3,
    "timestamp": 17,
    "user_id": "guest",
    "reply_to": "/temp-queue/a",
    "transaction": "a",
    "note": "a:b\\\n",
}
SUBSCRIBING = {"prefetch_count": 2, "durable": "true", "auto_delete": "false", "x_priority": 1}


def _some(random, headers):
    return {name: value for name, value in headers.items() if random.random() < 0.25}


def _any_frame(random, unsettled):
    pick = random.choice
    common = _some(random, {"receipt": "r"})
    body = bytes(pick([0, 5, 4000, 4000, 140_000]) if random.random() < 0.5 else 0)
    ack = pick(["auto", "client", "client-individual"])
    match random.randrange(16):
        case 0 | 1 | 2 | 3 | 4 | 5:
            headers = common | _some(random, SENDING)
            return frame(
                "SEND", body, destination=pick(DESTINATIONS), content_length=len(body), **headers
            )
        case 6 | 7 | 8:
            headers = common | _some(random, SUBSCRIBING) | {"id": pick("abcdefgh"), "ack": ack}
            return frame("SUBSCRIBE", destination=pick(DESTINATIONS), **headers)
        case 9:
            return frame("UNSUBSCRIBE", id=pick("abcdefgh"), **_some(random, {"durable": "true"}))
        case 10 | 11 | 12 if unsettled:
            headers = common | _some(random, {"transaction": "a", "requeue": "false"})
            return frame(pick(["ACK", "NACK"]), id=unsettled.pop(), **headers)
        case 13 if random.random() < 0.3:
            return frame(pick(["DISCONNECT", "CONNECT"]), **common)
    return frame(pick(["BEGIN", "BEGIN", "COMMIT", "ABORT"]), transaction="a", **common)


def stomp(random):
    """Nothing is an internal error, the node serves on, and nothing is left behind."""
    bench, damage_rate = Bench(), random.choice([0, 0.02, 0.2])

    def send(client, data):
        data = damaged(data, random) if random.random() < damage_rate else data
        client.feed(*in_pieces(data, random))

    unsettled = {}
    for _ in range(40):
        unsettled = {client: ids for client, ids in unsettled.items() if not client.is_closed}
        if len(unsettled) < 2:
            client = StompClient(bench, implicit_connect=random.random() < 0.2)
            unsettled[client] = []
            send(client, frame("CONNECT", accept_version="1.2", heart_beat="1000,1000"))
        client = random.choice(list(unsettled))
        ids = unsettled[client]
        ids += [each.headers["ack"] for each in client.frames() if "ack" in each.headers]
        send(client, b"".join(_any_frame(random, ids) for _ in range(random.randint(1, 4))))
        make_trouble(bench, client, random)

    bench.service.set_blocked(None)
    bench.store.reachable = True
    bench.store.catch_up()
    for client in bench.clients:
        client.close()
    bench.clock.run(20_000)
    assert not bench.service.connections
    assert not any(queue.owner for queue in bench.catalog.queues.values())
    intake, unsent = bench.broker.intake, bench.broker.unsent
    assert intake.medium.used == intake.big.used == 0
    assert unsent.of(False, 0).used == unsent.of(True, 0).used == 0
    churn = bench.service.statistics.churn()
    assert churn["channel_created"] == churn["channel_closed"]
    witness = bench.connect()
    for queue in list(bench.catalog.queues.values()):
        assert witness.call(Queue.Declare(queue=queue.name, passive=True)).consumer_count == 0
        statuses = []
        bench.queues.handle(queue).inspect(statuses.append)
        bench.clock.run(0)
        assert statuses[0].unacked == 0


def stomp_frames(random):
    """How the bytes are cut makes no difference, and any headers are refused or can be read."""
    data = damaged(b"\r\n".join(_any_frame(random, ["T_a@@s@@1"]) for _ in range(4)), random)
    assert _parsed([data]) == _parsed(in_pieces(data, random))


def _parsed(pieces):
    parser, found = FrameParser(100_000), []
    try:
        for piece in pieces:
            parser.feed(piece)
            while (head := parser.head()) and (body := parser.body()) is not None:
                found.append((head.command, head.headers, body))
                properties = properties_of(head, b"")
                header_lines(properties)
                if b"expiration" not in head.headers:
                    PropertyScan().read(properties)
    except StompError as error:
        found.append(error.title)
    return found
