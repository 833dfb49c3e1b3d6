"""Confirmed publishers and consumers on every node, for every kind of queue."""

import asyncio
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from itertools import count

import aio_pika

from tests.support.messaging import eventually
from tests.support.metadata import channel_on

# Each queue's arguments. All but the quorum queue are mirrored by a policy.
QUEUES = {
    "load.mirrored": {},
    "load.quorum": {"x-queue-type": "quorum", "x-delivery-limit": 1000},
    "load.partitioned": {"x-partitions": 3},
    "load.delayed": {},
    "load.single": {"x-single-active-consumer": True, "x-max-priority": 3},
    "load.left": {},
    "load.right": {},
}
# Where publishers send: an exchange and a key, the queues that it reaches, and a body's size.
ROUTES = [
    ("", "load.mirrored", ["load.mirrored"], 100),
    ("", "load.quorum", ["load.quorum"], 100),
    ("", "load.partitioned", ["load.partitioned"], 100),
    ("", "load.single", ["load.single"], 100),
    ("load.later", "", ["load.delayed"], 100),
    ("load.fanout", "", ["load.left", "load.right"], 40_000),
]
IN_FLIGHT = 3
PAUSE_S = 0.25
PATIENCE_S = 90


def body_of(number, size):
    return (b"%d " % number * size)[:size]


class Load:
    """A client may lose its connection only while its node is `away`, and is never refused."""

    def __init__(self, nodes):
        self._nodes = list(nodes)
        self._numbers = count()
        self._sizes = {}
        self.confirmed = {queue: set() for queue in QUEUES}
        self.received = {queue: set() for queue in QUEUES}
        self.repeats = 0
        self._unflagged = {queue: set() for queue in QUEUES}
        self._confirms_through = Counter()
        # Even while the node is meant to serve.
        self._comings_and_goings = Counter()
        self._problems = []
        self._publishing = self._running = True
        self._publishers = 0
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run()), daemon=True)

    def __enter__(self):
        self._declare()
        self._thread.start()
        return self

    def __exit__(self, failure, *_):
        try:
            if failure is None:
                self._publishing = False
                self._await(lambda: not self._publishers, "the last confirms")
                self._await(lambda: not self._missing(self.confirmed), "all that was confirmed")
        finally:
            self._running = False
            self._thread.join(10)

    @contextmanager
    def away(self, *nodes):
        self._comings_and_goings.update(node.name for node in nodes)
        yield
        self._comings_and_goings.update(node.name for node in nodes)

    def await_progress(self):
        """Until every route is confirmed through every node, and all confirmed so far has come."""
        before = self._confirms_through.copy()
        present = [node.name for node in self._nodes if not self._is_away(node)]
        paths = [(name, index) for name in present for index in range(len(ROUTES))]
        self._await(
            lambda: all(self._confirms_through[path] > before[path] + 1 for path in paths),
            "confirms through every node",
        )
        so_far = {queue: numbers.copy() for queue, numbers in self.confirmed.items()}
        self._await(lambda: not self._missing(so_far), "all that was confirmed")

    def _missing(self, confirmed):
        missing = {queue: numbers - self.received[queue] for queue, numbers in confirmed.items()}
        return {queue: sorted(numbers)[:5] for queue, numbers in missing.items() if numbers}

    def _await(self, condition, what):
        try:
            eventually(lambda: self._problems or condition(), what, PATIENCE_S)
        except AssertionError as error:
            error.add_note(f"Not received: {self._missing(self.confirmed)}")
            raise
        assert not self._problems, self._problems[:5]

    def _is_away(self, node):
        return self._comings_and_goings[node.name] % 2 == 1

    def _declare(self):
        for index, (queue, arguments) in enumerate(QUEUES.items()):
            with channel_on(self._nodes[index % len(self._nodes)]) as channel:
                channel.queue_declare(queue, durable=True, arguments=arguments)
        with channel_on(self._nodes[0]) as channel:
            delaying = {"x-delayed-type": "fanout"}
            channel.exchange_declare(
                "load.later", "x-delayed-message", durable=True, arguments=delaying
            )
            channel.exchange_declare("load.fanout", "fanout", durable=True)
            for exchange, _, queues, _ in ROUTES:
                for queue in queues if exchange else ():
                    channel.queue_bind(queue, exchange)

    async def _run(self):
        await asyncio.gather(*map(self._keep_connected, self._nodes))

    async def _keep_connected(self, node):
        while self._running:
            visit = self._comings_and_goings[node.name]
            try:
                if not self._is_away(node):
                    await self._use(node, visit)
            except (Exception, asyncio.CancelledError) as error:
                if self._running and visit == self._comings_and_goings[node.name]:
                    self._problems.append(f"a client of {node.name}: {error!r}")
            await asyncio.sleep(PAUSE_S)

    async def _use(self, node, visit):
        connection = await aio_pika.connect(node.url, timeout=PATIENCE_S)
        tasks = []
        try:
            channel = await connection.channel()
            await channel.set_qos(prefetch_count=20)
            for name in QUEUES:
                await (await channel.get_queue(name)).consume(self._receiver(name))
            publishers = [self._publish(node, connection, index) for index in range(len(ROUTES))]
            tasks = [asyncio.create_task(publisher) for publisher in publishers]
            consumers = (await channel.get_underlay_channel()).consumers
            while self._running and not connection.is_closed:
                if self._comings_and_goings[node.name] > visit + 1:
                    return
                assert len(consumers) == len(QUEUES), "a consumer was cancelled"
                assert not channel.is_closed, "the consumers' channel was closed"
                for task in tasks:
                    if task.done():
                        task.result()
                await asyncio.sleep(PAUSE_S)
            assert not self._running, "the connection was closed"
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            with suppress(Exception):
                await asyncio.wait_for(connection.close(), 5)

    async def _publish(self, node, connection, index):
        name, key, queues, size = ROUTES[index]
        self._publishers += 1
        try:
            channel = await connection.channel()
            exchange = await channel.get_exchange(name) if name else channel.default_exchange

            async def send(number):
                self._sizes[number] = size
                message = aio_pika.Message(
                    body_of(number, size),
                    delivery_mode=2,
                    priority=number % 4,
                    headers={"n": number, "x-delay": 300, "x-partition-key": number % 11},
                )
                await exchange.publish(message, key, mandatory=False)
                for queue in queues:
                    self.confirmed[queue].add(number)

            while self._publishing:
                await asyncio.gather(*(send(next(self._numbers)) for _ in range(IN_FLIGHT)))
                self._confirms_through[node.name, index] += 1
                await asyncio.sleep(PAUSE_S)
        finally:
            self._publishers -= 1

    def _receiver(self, queue):
        async def receive(message):
            number = message.headers["n"]
            if message.body != body_of(number, self._sizes[number]):
                self._problems.append(f"message {number} in {queue} was damaged")
            # A delayed message that is routed again after a failover is a new one to its queue.
            if not message.redelivered and queue != "load.delayed":
                if number in self._unflagged[queue]:
                    self._problems.append(f"message {number} in {queue} came twice, unmarked")
                self._unflagged[queue].add(number)
            self.repeats += number in self.received[queue]
            self.received[queue].add(number)
            # Its connection may have just ended, which is judged elsewhere.
            with suppress(Exception):
                await message.ack()

        return receive
