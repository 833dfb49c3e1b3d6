"""Clients that send any method at any time, sometimes damaged, while the node has troubles."""

import datetime
from decimal import Decimal

import pika
from pika.spec import Basic, Channel, Confirm, Connection, Exchange, Queue, Tx

from tests.conformance.wire import PROTOCOL_HEADER, method_frame, publish_frames
from tests.fuzz.damage import damaged, in_pieces
from tests.support.client_bench import Bench

REPLY_TO = "amq.rabbitmq.reply-to"
QUEUES = ["one", "one", "one", "two", "two", ""]
EXCHANGES = ["amq.fanout", "amq.topic", "amq.headers", "own"]
KEYS = ["one", "two", "#", "a.*", "3"]
QUEUE_ARGUMENTS = {
    "x-max-length": 2,
    "x-overflow": "reject-publish",
    "x-message-ttl": 5,
    "x-expires": 2000,
    "x-max-priority": 3,
    "x-dead-letter-exchange": "amq.fanout",
    "x-single-active-consumer": True,
}
CONSUMER_ARGUMENTS = {"x-priority": 1, "x-consumer-timeout": 500, "x-cancel-on-ha-failover": True}
HEADERS = {
    "CC": ["one", 2],
    "BCC": ["two"],
    "x-death": [{"queue": "one", "reason": "expired", "count": 1}, "not a table"],
    "nested": {"list": [None, Decimal("1.5"), datetime.datetime(2020, 1, 1), b"\xff"]},
}
PROPERTIES = {"delivery_mode": 2, "priority": 2, "expiration": "3", "user_id": "guest"}
HANDSHAKE = [
    Connection.StartOk({"capabilities": {"connection.blocked": True}}, "PLAIN", "\0guest\0guest"),
    Connection.TuneOk(10, 4096, 1),
    Connection.Open("/"),
]


class Requests:
    def __init__(self, random):
        self._random = random
        # Mostly the same each time, or nearly every redeclare would close its channel.
        self._queue_arguments = self._some(QUEUE_ARGUMENTS)

    def opening(self):
        return b"".join(
            [PROTOCOL_HEADER, *(method_frame(method, 0) for method in HANDSHAKE)]
            + [method_frame(Channel.Open(), number) for number in (1, 2)]
            + [method_frame(self._declare(name)) for name in ("one", "two")]
        )

    def any(self):
        pick, channel = self._random.choice, self._random.choice([1, 1, 2])
        if self._random.random() < 0.35:
            return self._publish(channel)
        if self._random.random() < 0.02:
            return method_frame(Connection.Close(200, "", 0, 0), 0)
        queue, exchange, key, tag = pick(QUEUES), pick(EXCHANGES), pick(KEYS), pick("abcdefgh")
        rare, number = self._rarely, pick([0, 1, 1, 2, 3])
        arguments = self._some(CONSUMER_ARGUMENTS)
        methods = [
            [self._declare(queue)],
            [Queue.Declare(queue="", exclusive=True, auto_delete=rare(), nowait=rare())],
            [Queue.Bind(queue=queue, exchange=exchange, routing_key=key, nowait=rare())],
            [Queue.Unbind(queue=queue, exchange=exchange, routing_key=key)],
            [Queue.Purge(queue=queue)],
            [Queue.Delete(queue=queue, if_unused=rare()), self._declare(queue)],
            [Exchange.Declare(exchange="own", type=pick(["topic", "x-consistent-hash"]))],
            [Exchange.Bind(destination=exchange, source=pick(EXCHANGES), routing_key=key)],
            [Exchange.Delete(exchange="own")],
            [Basic.Qos(prefetch_count=number, global_qos=pick([True, False]))],
            *[[Basic.Consume(0, queue, tag, False, rare(), rare(), rare(), arguments)]] * 3,
            [Basic.Consume(queue=REPLY_TO, no_ack=True)],
            [Basic.Cancel(tag, rare())],
            *[[Basic.Get(queue=queue, no_ack=rare())]] * 2,
            [Basic.Ack(number, number == 0)],
            [Basic.Nack(0, True, rare())],
            [Basic.Reject(number, rare())],
            [Basic.Recover(requeue=True)],
            [Confirm.Select()],
            [Tx.Select()],
            [Tx.Select(), pick([Tx.Commit(), Tx.Rollback()])],
            # Whether or not the broker has closed it meanwhile, this gives a new channel.
            *[[Channel.Close(200, "", 0, 0), Channel.Open()]] * 4,
        ]
        return b"".join(method_frame(method, channel) for method in pick(methods))

    def _declare(self, name):
        return Queue.Declare(queue=name, durable=name == "two", arguments=self._queue_arguments)

    def _publish(self, channel):
        pick = self._random.choice
        properties = pika.BasicProperties(headers=self._some(HEADERS), **self._some(PROPERTIES))
        properties.reply_to = REPLY_TO if self._rarely() else None
        options = {"exchange": pick(["", "", pick(EXCHANGES)]), "mandatory": self._rarely()}
        return publish_frames(pick(KEYS), bytes(pick([0, 5, 4000])), properties, channel, **options)

    def _rarely(self):
        return self._random.random() < 0.1

    def _some(self, table):
        return {name: value for name, value in table.items() if self._random.random() < 0.25}


def amqp(random):
    """Nothing is an internal error, the node serves on, and nothing is left behind."""
    bench, requests = Bench(), Requests(random)
    damage_rate = random.choice([0, 0.02, 0.2])

    def send(client, data):
        data = damaged(data, random) if random.random() < damage_rate else data
        client.feed(*in_pieces(data, random))

    clients = []
    for _ in range(60):
        clients = [client for client in clients if client.connection.state.name == "RUNNING"]
        if len(clients) < 2:
            clients.append(bench.dial())
            send(clients[-1], requests.opening())
        client = random.choice(clients)
        send(client, b"".join(requests.any() for _ in range(random.randint(1, 4))))
        make_trouble(bench, client, random)

    bench.service.set_blocked(None)
    bench.store.reachable = True
    bench.store.catch_up()
    for client in bench.clients:
        client.close()
    bench.clock.run(20_000)
    assert not bench.service.connections
    assert not any(queue.owner for queue in bench.catalog.queues.values())
    churn = bench.service.statistics.churn()
    assert churn["channel_created"] == churn["channel_closed"]
    witness = bench.connect()
    for queue in list(bench.catalog.queues.values()):
        assert witness.call(Queue.Declare(queue=queue.name, passive=True)).consumer_count == 0


def make_trouble(bench, client, random):
    match random.randrange(40):
        case 0 | 1 | 2:
            bench.store.slow = True
        case 3:
            bench.store.reachable = False
        case 4:
            bench.service.set_blocked("low on memory")
        case 5 | 6:
            client.connection.set_stalled(random.random() < 0.5)
        case 7:
            client.close()
        case 8:
            client.connection.force_close("by the operator")
        case 9 | 10 | 11 | 12:
            bench.clock.run(random.choice([5, 10, 1100]))
        case choice if choice < 25:
            bench.store.reachable = True
            bench.store.catch_up()
            bench.service.set_blocked(None)
