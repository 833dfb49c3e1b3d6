"""Random AMQP clients."""

from tests.simulation.queue_kinds import ORDERED, SHORT_LIVED, declare_options
from tests.simulation.traffic import LARGE_BYTES

CONNECTIONS_MAX = 3
CONSUMERS_MAX = 4
# Twice what a node lets a publisher have unconfirmed.
FLOOD_BYTES = 8 * 1024 * 1024


class AmqpLoad:
    def __init__(self, world, random, traffic):
        self._world = world
        self._random = random
        self._traffic = traffic
        self.connections = []
        self._floods_left = int(random.random() < 0.06)
        # Each run's clients have their own few habits, beside consuming and settling.
        habits = [self._get, self._cancel, self._set_prefetch, self._recover, self._declare]
        habits += [self._close_channel, self._close, self._kill, self._stop_reading]
        self._habits = random.sample(habits, random.randint(2, 6))

    def publish(self):
        random, traffic = self._random, self._traffic
        channel, queue = self._channel(), random.choice(traffic.targets)
        if channel is None or not self._has(channel, queue):
            return
        if self._floods_left and random.random() < 0.05 and not channel.transactional:
            self._floods_left -= 1
            self._flood(channel, queue)
        elif traffic.fans_out():
            if channel.is_idle:
                channel.publish(None, key=random.choice("klmn"), **traffic.shared_message())
        else:
            for _ in range(traffic.batch_size()):
                self._publish_to(channel, queue, traffic.message_for(queue))
        self._maybe_end_transaction(channel)

    def consume(self):
        random = self._random
        channel = self._channel()
        if channel is None or not channel.is_idle:
            return
        roll = random.random()
        if not channel.socket.client_reads:
            if roll < 0.3:
                channel.socket.read_on()
            elif roll < 0.4:
                self._kill(channel)
        elif roll < 0.3:
            random.choice(self._habits)(channel)
        elif channel.unsettled and roll < 0.9:
            self._settle(channel)
        elif sum(len(each.consumers) for each in self._channels()) < CONSUMERS_MAX:
            queue = random.choice(self._traffic.queues)
            if self._has(channel, queue):
                channel.consume(queue, no_ack=random.random() < 0.2)
                self._maybe_kill_waiting(channel)

    def come_or_go(self, queue):
        """The queue's consumers leave, or if it has none, one comes."""
        consumers = [
            c for ch in self._channels() for c in ch.consumers.values() if c.queue == queue
        ]
        for consumer in consumers:
            if consumer.channel.is_idle:
                consumer.channel.cancel(consumer)
        channel = None if consumers else self._channel()
        if channel is not None and channel.is_idle and self._has(channel, queue):
            channel.consume(queue)

    def drain(self):
        """Have every client acknowledge at once. Returns whether none waits for an answer."""
        for connection in self._live_connections():
            connection.socket.read_on()
        for channel in self._channels():
            channel.ack_from_now_on()
        return all(connection.is_idle for connection in self._live_connections())

    def close(self):
        """Returns whether the nodes have let go of every connection."""
        for connection in self._live_connections():
            if connection.is_idle:
                connection.close()
        return not any(node.clients.connections for node in self._world.nodes.values())

    def _live_connections(self):
        self.connections = [c for c in self.connections if c.node.alive and c.socket.is_open]
        return self.connections

    def _channels(self):
        return [each for c in self._live_connections() for each in c.channels.values()]

    def _channel(self):
        """An open one whose socket is being read, or None. Opens more as they are needed."""
        random = self._random
        ready = [connection for connection in self._live_connections() if connection.is_ready]
        if len(ready) < CONNECTIONS_MAX and (not ready or random.random() < 0.1):
            if (node := self._traffic.node()) is not None:
                buffer_bytes = random.choice([100, 1 << 16])
                self.connections.append(self._world.connect(node.name, buffer_bytes))
                self._world.run(0)
            ready = [connection for connection in self._live_connections() if connection.is_ready]
        if not ready:
            return None
        connection = random.choice(ready)
        if not connection.channels or (len(connection.channels) < 2 and random.random() < 0.1):
            prefetch, shared = random.choice([0, 1, 5, 100]), random.random() < 0.3
            connection.channel(random.random() < 0.25, prefetch, shared)
            self._world.run(0)
        channels = [channel for channel in connection.channels.values() if channel.is_open]
        return random.choice(channels) if channels and connection.is_ready else None

    def _has(self, channel, queue):
        """If not, the client declares it."""
        if ("/", queue) in channel.node.catalog.queues:
            return True
        if queue in SHORT_LIVED and channel.is_idle:
            channel.declare(queue, **declare_options(queue))
        return False

    def _publish_to(self, channel, queue, message):
        # Behind an unanswered method, a message is routed later, perhaps to the queue's successor.
        may_follow = channel.is_open and not channel.transactional and queue not in SHORT_LIVED
        if channel.is_idle or (may_follow and channel.socket.takes_input):
            if queue in ("keyed", "partitioned") and message["key"] is None:
                message["key"] = "o"
            channel.publish(queue, **message)

    def _flood(self, channel, queue):
        """Often at a consumer that takes all that it is sent, and reads none of it."""
        if channel.is_idle and self._random.random() < 0.5:
            channel.consume(queue, no_ack=True)
            self._world.run(50)
            if channel.is_idle:
                channel.socket.stop_reading()
        for _ in range(FLOOD_BYTES // LARGE_BYTES):
            message = {**self._traffic.message_for(queue), "padding": LARGE_BYTES}
            self._publish_to(channel, queue, message)
            self._world.run(0)

    def _settle(self, channel):
        random = self._random
        for _ in range(random.choice([1, 1, 3])):
            if channel.unsettled and channel.is_idle:
                tag, multiple = random.choice(sorted(channel.unsettled)), random.random() < 0.5
                tags = [each for each in channel.unsettled if each <= tag] if multiple else [tag]
                queues = [channel.unsettled[each][0].queue for each in tags]
                channel.settle(tag, self._traffic.outcome_for(*queues), multiple)
        self._maybe_end_transaction(channel)

    def _maybe_end_transaction(self, channel):
        if channel.transactional and channel.is_idle:
            roll = self._random.random()
            if roll < 0.1:
                channel.roll_back()
            elif roll < 0.7:
                channel.commit()
                self._maybe_kill_waiting(channel)

    def _maybe_kill_waiting(self, channel):
        if self._kill in self._habits and self._random.random() < 0.05:
            self._kill(channel)

    def _get(self, channel):
        # A get takes from beside the active consumer, so that the order could not be checked.
        queue = self._random.choice(self._traffic.queues)
        if queue not in ORDERED and self._has(channel, queue):
            channel.get(queue, no_ack=self._random.random() < 0.3)
            self._maybe_kill_waiting(channel)

    def _declare(self, channel):
        queue = self._random.choice(self._traffic.queues)
        channel.declare(queue, **declare_options(queue))

    def _cancel(self, channel):
        if channel.consumers:
            channel.cancel(self._random.choice(list(channel.consumers.values())))

    def _set_prefetch(self, channel):
        channel.set_prefetch(self._random.choice([0, 1, 2, 50]), self._random.random() < 0.5)

    def _recover(self, channel):
        if not channel.transactional:
            channel.recover()

    def _close_channel(self, channel):
        channel.close()

    def _close(self, channel):
        if channel.connection.is_idle:
            channel.connection.close()

    def _kill(self, channel):
        if channel.connection.is_open:
            channel.connection.kill()

    def _stop_reading(self, channel):
        channel.socket.stop_reading()
