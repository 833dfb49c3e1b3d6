"""Running totals of what this node's clients have done, under the names of RabbitMQ's statistics.

A message adds to its channel and its queue or exchange only. Wider totals are summed on request.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.catalog.records import Exchange, Placement, Queue, Vhost
from warrenmq.core.catalog.state import Catalog, Change

CHURN: Final = (
    "connection_created",
    "connection_closed",
    "channel_created",
    "channel_closed",
    "queue_declared",
    "queue_created",
    "queue_deleted",
)
AMQP_0_9_1: Final = "amqp091"
_FOR_CONFIRM: Final = "publish_for_confirm"
_CONNECTIONS_PER_STEP: Final = 16


@final
class Traffic:
    """The message counters of a channel or a queue."""

    def __init__(self) -> None:
        self.publish: i64 = 0
        self.confirm: i64 = 0
        self.return_unroutable: i64 = 0
        self.drop_unroutable: i64 = 0
        self.deliver: i64 = 0
        self.deliver_no_ack: i64 = 0
        self.get: i64 = 0
        self.get_no_ack: i64 = 0
        self.get_empty: i64 = 0
        self.redeliver: i64 = 0
        self.ack: i64 = 0
        # What `publish` was when the channel turned confirms on, or -1.
        self._confirms_since: i64 = -1

    def start_confirms(self) -> None:
        self._confirms_since = self.publish

    def published_for_confirm(self) -> int:
        return 0 if self._confirms_since < 0 else self.publish - self._confirms_since

    def count_delivery(self, no_ack: bool, redelivered: bool) -> None:
        if no_ack:
            self.deliver_no_ack += 1
        else:
            self.deliver += 1
        if redelivered:
            self.redeliver += 1

    def count_get(self, fetched: i64, no_ack: bool, redelivered: bool) -> None:
        if fetched == 0:
            self.get_empty += 1
        elif no_ack:
            self.get_no_ack += fetched
        else:
            self.get += fetched
        if redelivered:
            self.redeliver += 1

    def delivered(self) -> int:
        return self.deliver + self.deliver_no_ack + self.get + self.get_no_ack

    def totals(self) -> dict[str, int]:
        return {
            "publish": self.publish,
            "confirm": self.confirm,
            "return_unroutable": self.return_unroutable,
            "drop_unroutable": self.drop_unroutable,
            "deliver": self.deliver,
            "deliver_no_ack": self.deliver_no_ack,
            "get": self.get,
            "get_no_ack": self.get_no_ack,
            "get_empty": self.get_empty,
            "deliver_get": self.delivered(),
            "redeliver": self.redeliver,
            "ack": self.ack,
        }


@final
class ExchangeTraffic:
    def __init__(self) -> None:
        self.publish_in: i64 = 0
        # Once for each queue that a message reached.
        self.publish_out: i64 = 0

    def count(self, queues: i64) -> None:
        self.publish_in += 1
        self.publish_out += queues


@final
class LoginCounts:
    def __init__(self) -> None:
        self.succeeded: i64 = 0
        self.failed: i64 = 0

    def count(self, succeeded: bool) -> None:
        if succeeded:
            self.succeeded += 1
        else:
            self.failed += 1


@final
class ConnectionTraffic:
    def __init__(self, vhost: str) -> None:
        self.vhost = vhost
        # As RabbitMQ's metrics name it.
        self.protocol = AMQP_0_9_1
        self.channels: set[Traffic] = set()
        self.closed_channels: Counter[str] = Counter()
        self.closed_for_confirm = 0

    def published_for_confirm(self) -> int:
        return self.closed_for_confirm + sum(each.published_for_confirm() for each in self.channels)

    def totals(self) -> dict[str, int]:
        totals = Counter(Traffic().totals())
        totals.update(self.closed_channels)
        for channel in self.channels:
            totals.update(channel.totals())
        return dict(totals)


@final
class Statistics:
    """A node's counters. Those of a queue, an exchange or a vhost last as long as it does."""

    def __init__(self, catalog: Catalog, node: str) -> None:
        self._node = node
        self._catalog = catalog
        self._queues: dict[int, Traffic] = {}
        self._exchanges: dict[tuple[str, str], ExchangeTraffic] = {}
        self._connections: set[ConnectionTraffic] = set()
        # By vhost: what closed connections did, and what was done without a connection.
        self._past: dict[str, Counter[str]] = {}
        # The same by protocol, with what deleted exchanges routed. It never shrinks.
        self._all_past: dict[str, Counter[str]] = {AMQP_0_9_1: Counter()}
        self._churn = dict.fromkeys(CHURN, 0)
        # By RabbitMQ's name for the protocol.
        self.logins = {"amqp091": LoginCounts(), "http": LoginCounts()}
        # QoS 0 messages that an MQTT subscriber, or a link, was too slow for.
        self.mqtt_dropped: i64 = 0
        # By the stream protocol's response code.
        self.stream_errors: Counter[int] = Counter()
        catalog.watch(self._catalog_changed)

    # Each of these may be read slowly, while clients come and go.

    def by_vhost(self) -> Iterator[tuple[str, dict[str, int]]]:
        """Several entries for each vhost, which add up to its totals."""
        past = {vhost: dict(counts) for vhost, counts in self._past.items()}
        connections = list(self._connections)
        for vhost in list(self._catalog.vhosts):
            yield vhost, Traffic().totals() | past.get(vhost, {})
        for connection in connections:
            if connection.vhost in self._catalog.vhosts:
                yield connection.vhost, connection.totals()

    def add_up_messages(self, published: Counter[str], delivered: Counter[str]) -> Iterator[None]:
        """Two of the totals of `by_vhost`, for a small part of its cost."""
        for vhost, counts in self._past.items():
            published[vhost] += counts["publish"]
            delivered[vhost] += counts["deliver_get"]
        for number, connection in enumerate(list(self._connections)):
            if connection.closed_channels:
                published[connection.vhost] += connection.closed_channels["publish"]
                delivered[connection.vhost] += connection.closed_channels["deliver_get"]
            for channel in connection.channels:
                if channel.publish or channel.delivered():
                    published[connection.vhost] += channel.publish
                    delivered[connection.vhost] += channel.delivered()
            if number % _CONNECTIONS_PER_STEP == 0:
                yield

    def protocols(self) -> list[str]:
        """Those that clients have used."""
        return sorted(self._all_past.keys() | {each.protocol for each in self._connections})

    def overall(self, protocol: str = AMQP_0_9_1) -> Iterator[dict[str, int]]:
        """Entries that add up to all that the node has done, whatever has been deleted since.

        What exchanges have routed, and what needed no connection, counts for AMQP 0-9-1.
        """
        connections = [each for each in self._connections if each.protocol == protocol]
        exchanges = list(self._exchanges.values()) if protocol == AMQP_0_9_1 else []
        yield dict(self._all_past.get(protocol, {}))
        for connection in connections:
            yield connection.totals() | {_FOR_CONFIRM: connection.published_for_confirm()}
        for exchange in exchanges:
            yield {"publish_out": exchange.publish_out}

    def by_queue(self) -> Iterator[tuple[int, dict[str, int]]]:
        for queue_id, traffic in self._queues.copy().items():
            yield queue_id, traffic.totals()

    def by_exchange(self) -> Iterator[tuple[tuple[str, str], dict[str, int]]]:
        for key, traffic in self._exchanges.copy().items():
            yield key, {"publish_in": traffic.publish_in, "publish_out": traffic.publish_out}

    def churn(self) -> dict[str, int]:
        return dict(self._churn)

    def count_declare(self) -> None:
        self._churn["queue_declared"] += 1

    def count_publish(self, vhost: str, queues: list[Queue]) -> None:
        """For a publish that came by another way than a channel."""
        for queue in queues:
            self.of_queue(queue).publish += 1
        self._add_past(vhost, {"publish": 1, "return_unroutable": 0 if queues else 1})

    def count_get(self, queue: Queue, fetched: int, acknowledged: bool) -> None:
        """For messages that were fetched by another way than a channel."""
        alone = Traffic()
        for traffic in (alone, self.of_queue(queue)):
            traffic.count_get(fetched, not acknowledged, False)
        self._add_past(queue.vhost, alone.totals())

    def of_queue(self, queue: Queue) -> Traffic:
        traffic = self._queues.get(queue.id)
        if traffic is None:
            traffic = Traffic()
            if queue.id in self._catalog.queues_by_id:
                self._queues[queue.id] = traffic
        return traffic

    def of_exchange(self, vhost: str, name: str) -> ExchangeTraffic:
        """The exchange must exist."""
        traffic = self._exchanges.get((vhost, name))
        if traffic is None:
            traffic = self._exchanges[vhost, name] = ExchangeTraffic()
        return traffic

    def open_connection(self, connection: ConnectionTraffic) -> None:
        self._connections.add(connection)
        self._churn["connection_created"] += 1

    def close_connection(self, connection: ConnectionTraffic) -> None:
        self._connections.remove(connection)
        self._add_past(connection.vhost, connection.totals(), connection.protocol)
        self._all_past[connection.protocol][_FOR_CONFIRM] += connection.published_for_confirm()
        self._churn["connection_closed"] += 1

    def open_channel(self, connection: ConnectionTraffic) -> Traffic:
        channel = Traffic()
        connection.channels.add(channel)
        self._churn["channel_created"] += 1
        return channel

    def close_channel(self, connection: ConnectionTraffic, channel: Traffic) -> None:
        connection.channels.remove(channel)
        connection.closed_channels.update(channel.totals())
        connection.closed_for_confirm += channel.published_for_confirm()
        self._churn["channel_closed"] += 1

    def _add_past(self, vhost: str, totals: dict[str, int], protocol: str = AMQP_0_9_1) -> None:
        self._all_past.setdefault(protocol, Counter()).update(totals)
        if vhost in self._catalog.vhosts:
            self._past.setdefault(vhost, Counter()).update(totals)

    def _forget_exchange(self, vhost: str, name: str) -> None:
        traffic = self._exchanges.pop((vhost, name), None)
        if traffic is not None:
            self._all_past[AMQP_0_9_1]["publish_out"] += traffic.publish_out

    def _catalog_changed(self, changes: list[Change]) -> None:
        for old, new in changes:
            # Only the leader counts, so that the nodes' totals add up. Recovery counts as creating.
            if old is None and isinstance(new, Placement) and new.leader == self._node:
                self._churn["queue_created"] += 1
            if new is not None:
                continue
            if isinstance(old, Placement) and old.leader == self._node:
                self._churn["queue_deleted"] += 1
            elif isinstance(old, Queue):
                self._queues.pop(old.id, None)
            elif isinstance(old, Exchange):
                self._forget_exchange(old.vhost, old.name)
                self._queues.pop(old.queue_id, None)
            elif isinstance(old, Vhost):
                self._forget_exchange(old.name, "")
                self._past.pop(old.name, None)
