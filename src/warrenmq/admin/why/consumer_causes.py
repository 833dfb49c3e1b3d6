"""The causes that lie with a queue's consumers."""

from collections.abc import Iterator
from typing import Final

from warrenmq.admin.why.evidence import Evidence
from warrenmq.admin.why.findings import Finding, Severity, counted, holds, who
from warrenmq.admin.why.holders import Holder, Holders
from warrenmq.core.queues.control import QueueStatus

# Most consumers settle within a second. One that takes this long is worth a look.
SLOW_MS: Final = 30_000

_FULL: Final = ("prefetch_full", "channel_prefetch_full")
_OF_CONNECTION: Final = ("not_reading", "blocked", "paused")
_CLOSE: Final = "restart it or close its connection, which gives its messages to other consumers"
_HANGS: Final = f"If its work cannot take so long, it hangs or forgets to acknowledge: {_CLOSE}."


def consumer_causes(evidence: Evidence) -> Iterator[Finding]:
    status, holders = evidence.status, evidence.holders
    if status is None or not (status.ready or status.unacked):
        return
    if status.stream is not None:
        yield from _reader_causes(holders)
        return
    if status.ready and not status.consumers:
        yield Finding(
            "no_consumer",
            "stopped",
            "The queue has no consumer",
            f"It has {counted(status.ready, 'message')} ready, which only basic.get would take.",
            "Start a consumer. If one should be running, check its virtual host, the queue's name "
            "and its log: the broker may have closed its channel.",
        )
    # A single active consumer of partitions holds its own up, whatever the others do.
    has_no_taker = evidence.settings.single_active_consumer or "ready" not in holders.counts
    is_held_up = bool(status.ready) and has_no_taker
    found = list(_connection_causes(holders, is_held_up))
    named = [holders.oldest[state] for state in _OF_CONNECTION if state in holders.oldest]
    full = [holders.oldest[state] for state in _FULL if state in holders.oldest]
    if full and is_held_up:
        named.append(max(full, key=_age_of))
        found.append(_prefetch_full(status, holders, named[-1]))
    if "no_credit" in holders.oldest and is_held_up:
        named.append(holders.oldest["no_credit"])
        found.append(_no_credit(status, holders, named[-1]))
    yield from found
    if status.ready and "waiting" in holders.counts:
        yield from _single_active_causes(evidence, found)
    slow = [each for each in holders.holding if _age_of(each) >= SLOW_MS]
    if slow and slow[0] not in named:
        yield _slow_acknowledgement(slow[0])


def _reader_causes(holders: Holders) -> Iterator[Finding]:
    """A stream is not emptied, and none of its readers holds up another."""
    yield from _connection_causes(holders, False)
    slow = [each for each in holders.holding if _age_of(each) >= SLOW_MS]
    if slow:
        yield Finding(
            "slow_acknowledgement",
            "warning",
            "A client is slow to acknowledge",
            holds(slow[0]),
            "It is sent no more than its prefetch until it does. Other readers are not affected.",
        )


def _connection_causes(holders: Holders, is_held_up: bool) -> Iterator[Finding]:
    severity: Severity = "stopped" if is_held_up else "warning"
    if holder := holders.oldest.get("not_reading"):
        yield Finding(
            "not_reading",
            severity,
            "A client is not reading",
            f"The socket of {who(holder)} is full: it has stopped reading, or reads more slowly "
            f"than it is sent to.{_and_others(holders, holder)}",
            f"See if its process is paused or busy, or its network slow. If it hangs, {_CLOSE}.",
        )
    if holder := holders.oldest.get("blocked"):
        yield Finding(
            "consumer_blocked",
            severity,
            "An alarm blocks a consumer's connection",
            "It published during an alarm, so nothing more is read from it, not even "
            f"acknowledgements. {holds(holder)}{_and_others(holders, holder)}",
            "Clear the alarm. Publish and consume on separate connections, so that consumers "
            "go on during one.",
        )
    if holder := holders.oldest.get("paused"):
        yield Finding(
            "consumer_paused",
            severity if _age_of(holder) >= SLOW_MS else "note",
            "Flow control pauses a consumer's channel",
            "The broker has yet to take in what its connection published or asked for, and reads "
            f"no acknowledgements until then. {holds(holder)}{_and_others(holders, holder)}",
            "If it lasts, look at the queues that this client publishes to. Publish and consume "
            "on separate connections.",
        )


def _prefetch_full(status: QueueStatus, holders: Holders, holder: Holder) -> Finding:
    count = sum(holders.counts.get(state, 0) for state in _FULL)
    is_slow, is_shared = _age_of(holder) >= SLOW_MS, holder.state == "channel_prefetch_full"
    shared = ", which all of its channel's consumers share" if is_shared else ""
    remedy = "speed them up" if "waiting" in holders.counts else "add consumers"
    busy = f"If they keep acknowledging they are only busy: {remedy}, or raise the prefetch."
    return Finding(
        "prefetch_full",
        "stopped" if is_slow else "note",
        f"Prefetch is full at {counted(count, 'consumer')}",
        f"The queue has {counted(status.ready, 'message')} ready, and sends more only as "
        f"consumers acknowledge. {holds(holder)} Its limit is {holder.prefetch_count}{shared}.",
        _HANGS if is_slow else busy,
    )


def _no_credit(status: QueueStatus, holders: Holders, holder: Holder) -> Finding:
    is_slow = _age_of(holder) >= SLOW_MS
    return Finding(
        "no_credit",
        "stopped" if is_slow else "note",
        f"There is no link credit at {counted(holders.counts['no_credit'], 'consumer')}",
        f"The queue has {counted(status.ready, 'message')} ready, and sends more only as AMQP 1.0 "
        f"consumers grant credit. {holds(holder)}",
        _HANGS
        if is_slow
        else "If they keep granting some they are only busy: let them grant more.",
    )


def _slow_acknowledgement(holder: Holder) -> Finding:
    is_unlimited = holder.consumer_tag is not None and not holder.prefetch_count
    return Finding(
        "slow_acknowledgement",
        "warning",
        "A client is slow to acknowledge",
        holds(holder),
        f"{_HANGS} Give consumers a prefetch limit (basic.qos)." if is_unlimited else _HANGS,
    )


def _single_active_causes(evidence: Evidence, found: list[Finding]) -> Iterator[Finding]:
    waiting = counted(evidence.holders.counts["waiting"], "other consumer")
    if any(part.condition and part.condition.is_handing_over for part in evidence.parts):
        holder = evidence.holders.holding[:1]
        yield Finding(
            "single_active_consumer",
            "stopped" if holder and _age_of(holder[0]) >= SLOW_MS else "note",
            "A partition is passing to another consumer",
            " ".join(
                ["To keep order, all that is out must be settled first.", *map(holds, holder)]
            ),
            f"If the last consumer hangs, {_CLOSE}.",
        )
    elif found:
        yield Finding(
            "single_active_consumer",
            found[0].severity,
            "The single active consumer takes no more",
            f"The queue has x-single-active-consumer, so {waiting} cannot help out.",
            "Another takes over only when the active one is cancelled, or its connection closes.",
        )


def _and_others(holders: Holders, holder: Holder) -> str:
    others = holders.counts[holder.state] - 1
    return f" The same goes for {counted(others, 'other consumer')}." if others else ""


def _age_of(holder: Holder) -> int:
    return holder.oldest_delivery_ms or 0
