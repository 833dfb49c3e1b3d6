"""What the clients saw, and the promises that are checked against it."""

import json
from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

AMQP, STREAM_PROTOCOL = "AMQP 0-9-1", "Stream protocol"


class Event(NamedTuple):
    time: float
    # connected, sent, confirmed, refused, delivered, redelivered, garbled, settled or disconnected;
    # or, of a stream: read, resent, forgotten or offset stored, and after the last fault replayed
    # or offset found.
    kind: str
    queue: str
    # One connection of one client, and the node that it is connected to.
    session: str
    node: str
    # The publishing session, a slash, and the message's number in it.
    message: str = ""
    offset: int = -1
    protocol: str = AMQP


def violations(events, shared=()):
    """Each broken promise, as a line. The history must end with every queue drained.

    Order is not checked in the `shared` queues, whose consumers compete during faults: a delivery
    that was lost on its way to one is fresh, and may go to another that has had a later message.
    """
    found = defaultdict(list)
    sent, confirmed, unmarked, settled = set(), [], set(), set()
    connected_at, first_seen_at = {}, {}
    unanswered = defaultdict(set)
    latest = {}
    message_at, offset_of = {}, {}
    for event in events:
        key = (event.queue, event.message)
        match event.kind:
            case "connected":
                connected_at[event.session] = event.time
            case "sent":
                sent.add(key)
                unanswered[event.session].add(key)
            case "confirmed" | "refused":
                unanswered[event.session].discard(key)
                if event.kind == "confirmed":
                    confirmed.append(key)
            case "disconnected":
                unanswered.pop(event.session, None)
            case "garbled":
                found["damaged"].append(key)
            case "forgotten":
                found["confirmed and forgotten"].append(key)
            case "settled":
                settled.add(key)
            case "delivered" | "redelivered" | "read" | "replayed" if key not in sent:
                found["never published"].append(key)
            case "read" | "replayed":
                settled.add(key)
                if message_at.setdefault((event.queue, event.offset), key) != key:
                    found["read at another message's offset"].append(key)
                if offset_of.setdefault(key, event.offset) != event.offset:
                    found["stored twice"].append(key)
            case "redelivered":
                first_seen_at.setdefault(key, event.time)
            case "delivered":
                # The first delivery can be held up in a frozen node, and arrive after its repeat.
                # But it cannot have been meant for a consumer that connected later.
                seen_at = first_seen_at.setdefault(key, event.time)
                if key in unmarked or seen_at < connected_at.get(event.session, 0):
                    found["repeated without the redelivered mark"].append(key)
                unmarked.add(key)
                publisher, _, number = event.message.rpartition("/")
                is_late = int(number) < latest.get((event.session, publisher), 0)
                if is_late and event.queue not in shared:
                    found["out of its publisher's order"].append(key)
                latest[event.session, publisher] = int(number)
    # A delivery is not enough: until it is acknowledged, the broker must keep the message.
    found["confirmed and lost"] = [key for key in confirmed if key not in settled]
    found["never answered"] = sorted(key for keys in unanswered.values() for key in keys)
    return _as_lines(found)


def replay_violations(events, stream, nodes):
    """What each of `nodes` must still have of a stream after the faults, and has not.

    A reader cannot see a commit. But what it is shown too early is cut off by the next leader.
    """
    of_kind = defaultdict(list)
    for event in events:
        if event.queue == stream:
            of_kind[event.kind].append(event)
    read = dict.fromkeys((event.message, event.offset) for event in of_kind["read"])
    stored = {event.message: event.offset for event in of_kind["offset stored"]}
    found = {}
    for node in nodes:
        replayed = {(e.message, e.offset) for e in of_kind["replayed"] if e.node == node}
        kept = {message for message, _ in replayed}
        offsets = {e.message: e.offset for e in of_kind["offset found"] if e.node == node}
        missing = {
            "confirmed and lost": [
                e.message for e in of_kind["confirmed"] if e.message not in kept
            ],
            "read but not committed": [each[0] for each in read if each not in replayed],
            "stored offsets lost": [
                name for name in stored if offsets.get(name, -1) < stored[name]
            ],
        }
        found |= {f"{what} on {node}": [(stream, m) for m in missing[what]] for what in missing}
    return _as_lines(found)


def _as_lines(found):
    return [
        f"{len(keys)} {what}, such as {keys[0][1]} in {keys[0][0]}"
        for what, keys in found.items()
        if keys
    ]


def disturbances(events, single_active):
    """What clients on nodes that never failed must not have seen, each as a line."""
    found = defaultdict(list)
    seen, active = set(), {}
    for event in events:
        if event.kind in ("disconnected", "refused", "redelivered"):
            found[event.kind].append(event)
        if event.kind in ("delivered", "redelivered"):
            if (event.queue, event.message) in seen:
                found["delivered twice"].append(event)
            seen.add((event.queue, event.message))
            if event.queue in single_active and active.get(event.queue) not in (
                None,
                event.session,
            ):
                found["given to another active consumer"].append(event)
            active[event.queue] = event.session
    return [
        f"{len(each)} {what}, such as {each[0].message or each[0].session} in {each[0].queue}"
        for what, each in found.items()
    ]


def longest_pause(events, queue, nodes, start, end, kind="confirmed"):
    """The longest time in which a client on one of `nodes` had no such event from `queue`."""
    times = {node: [start] for node in nodes}
    for event in events:
        if (event.kind, event.queue) == (kind, queue) and start <= event.time <= end:
            times.get(event.node, []).append(event.time)
    return max(b - a for moments in times.values() for a, b in pairwise([*moments, end]))


def save(events, path):
    with path.open("w") as file:
        file.writelines(json.dumps(event._asdict()) + "\n" for event in events)
