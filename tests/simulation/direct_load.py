"""Random publishers and consumers on the queue interface, below the AMQP layer."""

from tests.simulation.queue_kinds import SHORT_LIVED, declare_options


class DirectLoad:
    def __init__(self, world, random, traffic):
        self._world = world
        self._random = random
        self._traffic = traffic
        self._publishers = {}
        self._consumers = []

    def publish(self):
        random, traffic = self._random, self._traffic
        node, queue = traffic.node(), random.choice(traffic.targets)
        if node is None or not self._has(node, queue) or node.handle(queue).congested:
            return
        if node not in self._publishers:
            self._publishers[node] = self._world.publisher(node.name)
        if traffic.fans_out():
            self._publishers[node].fan_out(**traffic.shared_message())
            return
        for _ in range(traffic.batch_size()):
            self._publishers[node].publish(queue, **traffic.message_for(queue))

    def consume(self):
        random = self._random
        consumers = self._live_consumers()
        roll = random.random()
        if len(consumers) < 3 and (roll < 0.3 or not consumers):
            node, queue = self._traffic.node(), random.choice(self._traffic.queues)
            if node is not None and self._has(node, queue):
                self._subscribe(node, queue, random.choice([1, 5, 100]))
            return
        consumer = random.choice(consumers)
        if roll > 0.93:
            consumer.close()
        elif roll > 0.8:
            consumer.limit(random.choice([1, 2, 50]), on_demand=random.random() < 0.5)
        else:
            outcome = self._traffic.outcome_for(consumer.queue)
            consumer.settle(random.choice([1, 3, 100]), outcome)

    def come_or_go(self, queue):
        """The queue's consumers leave, or if it has none, one comes."""
        consumers = [c for c in self._live_consumers() if c.queue == queue and c.active]
        for consumer in consumers:
            consumer.close()
        if not consumers and (node := self._traffic.node()) and self._has(node, queue):
            self._subscribe(node, queue, 5)

    def drain(self):
        """Keep a consumer that acknowledges at once on every queue, while this is called."""
        consumers = self._live_consumers()
        for consumer in consumers:
            consumer.ack_from_now_on()
        for name in self._traffic.queues:
            if not any(consumer.active and consumer.queue == name for consumer in consumers):
                node = self._traffic.node()
                if node is not None and ("/", name) in node.catalog.queues:
                    self._subscribe(node, name, 1_000)

    def close(self):
        """Returns whether every consumer has gone."""
        for consumer in self._live_consumers():
            consumer.close()
        return not any(consumer.active for consumer in self._live_consumers())

    def _subscribe(self, node, queue, prefetch):
        self._consumers.append(self._world.consumer(node.name, queue, prefetch))

    def _has(self, node, queue):
        """If not, the node is asked to declare it."""
        if ("/", queue) in node.catalog.queues:
            return True
        if queue in SHORT_LIVED:
            command = self._world.declaration(queue, node.name, **declare_options(queue))
            node.changes.submit(command, lambda _: None)
        return False

    def _live_consumers(self):
        self._consumers = [c for c in self._consumers if c.node.alive and (c.active or c.unsettled)]
        return [consumer for consumer in self._consumers if consumer.node.is_running]
