"""A connection's publishers and subscriptions as rows, under RabbitMQ's names for the columns."""

# Interpreted: it is on no message's path.

from collections.abc import Mapping

from warrenmq.core.broker.connection import ListingRow
from warrenmq.core.message.tables import encode_table
from warrenmq.protocols.stream.delivering import ChunkSubscription
from warrenmq.protocols.stream.uses import StreamUses, consumer_tag


def publisher_rows(uses: StreamUses) -> list[ListingRow]:
    return [
        {
            "stream": publisher.stream.queue.name,
            "publisher_id": number,
            "reference": publisher.reference,
            "messages_published": publisher.published,
            "messages_confirmed": publisher.confirmed,
            "messages_errored": publisher.errored,
        }
        for number, publisher in sorted(uses.publishers.by_number.items())
    ]


def subscription_rows(uses: StreamUses, last_chunks: Mapping[int, int]) -> list[ListingRow]:
    """`last_chunks` has, by a stream's id, the first offset of its last committed chunk."""
    return [
        {
            "stream": subscription.stream.queue.name,
            "subscription_id": number,
            "messages_consumed": subscription.consumed,
            "offset": subscription.offset,
            "offset_lag": _lag_of(subscription, last_chunks),
            "credits": subscription.credit(),
            "properties": subscription.properties,
            **_activity_of(uses, number),
        }
        for number, subscription in sorted(uses.subscriptions.by_number.items())
    ]


def group_member_rows(uses: StreamUses) -> list[ListingRow]:
    return [
        {
            "stream": uses.subscriptions.by_number[number].stream.queue.name,
            "subscription_id": number,
            "reference": entry.group,
            "partition_index": entry.partition,
            "rank": entry.rank,
            "state": "active" if member.is_active else "deactivating" if entry.holds else "waiting",
        }
        for number, member in uses.members.items()
        if (entry := member.seat.entry).rank
    ]


def consumer_rows(uses: StreamUses) -> list[ListingRow]:
    """For the listing that has the consumers of every protocol."""
    return [
        {
            "queue_name": subscription.stream.queue.name,
            "consumer_tag": consumer_tag(number),
            "ack_required": False,
            "exclusive": False,
            "prefetch_count": 0,
            "messages_unacknowledged": 0,
            "consumer_timeout": None,
            "arguments": encode_table({**subscription.properties}),
            **_activity_of(uses, number),
        }
        for number, subscription in sorted(uses.subscriptions.by_number.items())
    ]


def _activity_of(uses: StreamUses, number: int) -> ListingRow:
    member = uses.members.get(number)
    status = "up" if member is None else "single_active" if member.is_active else "waiting"
    return {"active": status != "waiting", "activity_status": status}


def _lag_of(subscription: ChunkSubscription, last_chunks: Mapping[int, int]) -> int:
    """From the last chunk that it was sent, to the last that is committed."""
    reader = subscription.reader
    if reader is None or subscription.consumed == 0:
        return 0
    last = last_chunks.get(subscription.stream.queue.id, reader.committed_chunk_id)
    return max(0, last - subscription.offset)
