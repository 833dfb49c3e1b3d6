"""Who consumes from a queue, and who holds its unacknowledged messages.

Each node sums up its own clients, so an answer is small however many they are.
"""

from collections import defaultdict
from typing import Final

from msgspec import Struct, convert
from msgspec.structs import replace

from warrenmq.admin.reach import Action, Row, on_every_node, running
from warrenmq.admin.slices import in_slices
from warrenmq.admin.values import readable
from warrenmq.core.broker.connection import BrokerConnection
from warrenmq.core.broker.holdings import Holding
from warrenmq.core.message.tables import encode_text
from warrenmq.server.node import NodeServer

SHOWN_MAX: Final = 50
# A client chooses its own name, which may fill a frame.
_CLIENT_NAME_MAX: Final = 100


class Holder(Struct, frozen=True):
    """A `Holding`, with its client. What is None there is hidden from the user who asks."""

    queue: str
    # A `Holding`'s state, or "waiting" for one that is not the single active consumer.
    state: str
    # None for gets, and for a consumer that has been cancelled.
    consumer_tag: str | None
    ack_required: bool
    # The limit that applies first. 0 is none.
    prefetch_count: int
    unacknowledged: int
    # It settles in transactions, and one is open.
    has_uncommitted: bool
    oldest_delivery_ms: int | None
    node: str
    user: str | None
    channel: str | None
    # The name that the client gave its connection, if any.
    client: str | None

    def as_seen_by(self, user: str | None) -> "Holder":
        """Of another user's clients, only what the listing of consumers shows. None sees all."""
        if user is None or user == self.user:
            return self
        if self.consumer_tag is None:
            return replace(self, client=None, user=None, channel=None)
        return replace(self, client=None)


class Holders(Struct):
    """Both lists have the oldest deliveries first, and at most `SHOWN_MAX` entries."""

    consumers: list[Holder] = []
    # Those that hold unacknowledged messages, whether they consume or not.
    holding: list[Holder] = []
    holding_count: int = 0
    # By state, how many are in it, and the one among them that has the oldest delivery.
    counts: dict[str, int] = {}
    oldest: dict[str, Holder] = {}
    # The nodes whose clients are missing.
    unreachable: list[str] = []

    def as_seen_by(self, user: str | None) -> "Holders":
        return replace(
            self,
            consumers=[each.as_seen_by(user) for each in self.consumers],
            holding=[each.as_seen_by(user) for each in self.holding],
            oldest={state: each.as_seen_by(user) for state, each in self.oldest.items()},
        )


async def holders_of_queue(node: NodeServer, queue_id: int, active: list[str] | None) -> Holders:
    """`active` has the tags of the single active consumers, if the queue has such."""
    tags = None if active is None else [encode_text(tag) for tag in active]
    return _merged(await on_every_node(node, local_holders, queue_id=queue_id, active=tags))


async def holders_on_channel(node: NodeServer, channel: str) -> Holders:
    return _merged(await on_every_node(node, local_holders, channel=channel))


async def local_holders(
    node: NodeServer,
    queue_id: int | None = None,
    channel: str | None = None,
    active: list[bytes] | None = None,
) -> Holders:
    broker = running(node)
    # One time for all, so that their order does not depend on when each was looked at.
    now_ms = broker.runtime.clock.now_ms()
    tally = _Tally(None if active is None else set(active))
    async for connection in in_slices(list(broker.clients.connections.values())):
        if channel is None or channel.startswith(connection.endpoints.describe()):
            async for part in in_slices(connection.holdings(queue_id, now_ms)):
                tally.add(connection, [each for each in part if channel in (None, each.channel)])
    return Holders(
        consumers=tally.consumers.holders(node),
        holding=tally.holding.holders(node),
        holding_count=tally.holding.offered,
        counts={state: oldest.offered for state, oldest in tally.by_state.items()},
        oldest={state: oldest.holders(node)[0] for state, oldest in tally.by_state.items()},
    )


class _Oldest:
    """Counts holdings, and keeps the few that have the oldest deliveries."""

    def __init__(self, count: int) -> None:
        self.offered = 0
        self._count = count
        self._kept: list[tuple[BrokerConnection, Holding]] = []
        # One that is younger than all that were kept at the last cut cannot be among the oldest.
        self._least_ms = -1

    def offer(self, connection: BrokerConnection, holding: Holding) -> None:
        self.offered += 1
        if holding.oldest_ms >= self._least_ms:
            self._kept.append((connection, holding))
            if len(self._kept) > 4 * SHOWN_MAX:
                self._cut()
                self._least_ms = self._kept[-1][1].oldest_ms

    def holders(self, node: NodeServer) -> list[Holder]:
        self._cut()
        return [_holder(node, *each) for each in self._kept]

    def _cut(self) -> None:
        self._kept.sort(key=lambda each: (-each[1].oldest_ms, each[1].state == "waiting"))
        del self._kept[self._count :]


class _Tally:
    """One node's holdings so far."""

    def __init__(self, active_tags: set[bytes] | None) -> None:
        self._active_tags = active_tags
        self.consumers = _Oldest(SHOWN_MAX)
        self.holding = _Oldest(SHOWN_MAX)
        self.by_state: defaultdict[str, _Oldest] = defaultdict(lambda: _Oldest(1))

    def add(self, connection: BrokerConnection, holdings: list[Holding]) -> None:
        for each in holdings:
            if each.tag is not None:
                if self._active_tags is not None and each.tag not in self._active_tags:
                    each.state = "waiting"
                self.consumers.offer(connection, each)
            if each.unacked:
                self.holding.offer(connection, each)
            self.by_state[each.state].offer(connection, each)


def _holder(node: NodeServer, connection: BrokerConnection, holding: Holding) -> Holder:
    return Holder(
        queue=_readable(holding.queue.name),
        state=holding.state,
        consumer_tag=None if holding.tag is None else readable(holding.tag),
        ack_required=holding.ack_required,
        prefetch_count=holding.prefetch,
        unacknowledged=holding.unacked,
        has_uncommitted=holding.has_uncommitted,
        oldest_delivery_ms=None if holding.oldest_ms < 0 else holding.oldest_ms,
        node=node.name,
        user=_readable(connection.user()),
        channel=holding.channel,
        client=_readable(connection.client_name()[:_CLIENT_NAME_MAX]),
    )


def _readable(text: str) -> str:
    return readable(encode_text(text))


def _merged(answers: dict[str, Holders | Row | None]) -> Holders:
    whole = Holders(unreachable=[name for name, answer in answers.items() if answer is None])
    for answer in answers.values():
        if answer is None:
            continue
        part = convert(answer, Holders)
        whole.consumers = _oldest_first(whole.consumers + part.consumers)
        whole.holding = _oldest_first(whole.holding + part.holding)
        whole.holding_count += part.holding_count
        for state, holder in part.oldest.items():
            whole.counts[state] = whole.counts.get(state, 0) + part.counts[state]
            whole.oldest[state] = _oldest_first([whole.oldest.get(state, holder), holder])[0]
    return whole


def _oldest_first(holders: list[Holder]) -> list[Holder]:
    def order(holder: Holder) -> tuple[int, bool]:
        return -(holder.oldest_delivery_ms or 0), holder.state == "waiting"

    return sorted(holders, key=order)[:SHOWN_MAX]


ACTIONS: Final[tuple[Action, ...]] = (local_holders,)
