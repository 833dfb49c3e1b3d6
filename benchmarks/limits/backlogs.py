"""Cases about stored messages: fanouts, mirrors, checkpoints and deep queues."""

import time
from collections.abc import Iterator, Sequence
from itertools import repeat
from random import Random
from typing import Final

from benchmarks.client import call_all, connect, depth_of, wait_for
from benchmarks.limits import usage
from benchmarks.limits.traffic import comes_true, deliveries, drain, get, message, publish
from benchmarks.limits.trial import Case, Figure, Trial, expect
from benchmarks.load import MIB
from warrenmq.client import requests
from warrenmq.client.requests import declare_queue
from warrenmq.core.message.properties import DELIVERY_MODE, PRIORITY, with_headers
from warrenmq.core.message.tables import to_field
from warrenmq.protocols.amqp091.codec.arguments import long_long, short
from warrenmq.testing.nodes import LocalNode

# Longer than a node waits before it tidies its files.
_TIDIED_WITHIN_SECONDS: Final = 6.0
_COMPACTED_WITHIN_SECONDS: Final = 60.0
_POLL_SECONDS: Final = 0.5
_QUEUES_READ_BACK: Final = 50


def _noise(size: int, seed: int = 0) -> bytes:
    return Random(seed).randbytes(size)


def _declare(trial: Trial, prefix: str, count: int) -> list[str]:
    queues = [f"{prefix}{number}" for number in range(trial.scaled(count))]
    call_all(trial.port, [declare_queue(queue) for queue in queues])
    return queues


def _mirror(trial: Trial, prefix: str, count: int) -> None:
    trial.set_policy("mirrors", f"^{prefix}", {"ha-mode": "all"})

    def are_in_sync() -> bool:
        rows = trial.http("GET", "queues?columns=synchronised_slave_nodes")
        mirrors = [len(row.get("synchronised_slave_nodes") or ()) for row in rows]
        return mirrors.count(len(trial.cluster) - 1) == count

    wait_for("mirrors to catch up", are_in_sync, _POLL_SECONDS)


def _expect_after_a_crash(trial: Trial, queues: Sequence[str], bodies: list[bytes]) -> None:
    """In a cluster the leader stays dead, so that it is the mirrors that are read."""
    if len(trial.cluster) == 1:
        trial.crash_and_restart()
    else:
        trial.node.kill()
    with connect(trial.cluster[-1].port) as connection:
        # A declare can be answered before the queue has a leader again, whereas a get waits.
        for queue in queues[:: max(1, len(queues) // _QUEUES_READ_BACK)]:
            got = [get(connection, queue), *drain(connection, queue)]
            expect(f"whether {queue} has the right messages", got == bodies, True)


def _fanout(trial: Trial) -> None:
    queues = _declare(trial, "fan", 1000)
    call_all(trial.port, [requests.bind(queue, "amq.fanout", "") for queue in queues])
    if len(trial.cluster) > 1:
        _mirror(trial, "fan", len(queues))
    bodies = [_noise(MIB, seed) for seed in (1, 2)]
    # The other client's writes would count too, so the first message goes without it.
    trial.report(Figure("Bodies written", _bodies_written(trial, bodies[0]), "times", 3))
    if len(trial.cluster) > 1:
        _mirror(trial, "fan", len(queues))
    with trial.watched():
        publish(trial.port, [message("", bodies[1], exchange="amq.fanout")])
        time.sleep(_TIDIED_WITHIN_SECONDS)
    expect("the depths", set(_depths(trial, queues)), {2})
    _expect_after_a_crash(trial, queues, bodies)


def _bodies_written(trial: Trial, body: bytes) -> float:
    """By the node that writes most, up to and with a checkpoint."""
    last = trial.cluster[-1]
    checkpointed_at = usage.checkpointed_at(last)
    before = {
        node: (usage.bytes_written(node), usage.bytes_on_disk(node)) for node in trial.cluster
    }

    def most_written(nodes: Sequence[LocalNode]) -> int:
        return max(
            max(usage.bytes_written(n) - before[n][0], usage.bytes_on_disk(n) - before[n][1])
            for n in nodes
        )

    publish(trial.port, [message("", body, exchange="amq.fanout")])
    time.sleep(_TIDIED_WITHIN_SECONDS)
    written = most_written(trial.cluster.nodes)
    if usage.checkpointed_at(last) == checkpointed_at:
        # Stopping writes one. In a cluster it also hands over, which is not the message's doing.
        last.ctl("stop_app")
        written = max(written, most_written([last]))
        last.ctl("start_app")
    return written / len(body)


def _depths(trial: Trial, queues: Sequence[str]) -> list[int]:
    with connect(trial.port) as connection:
        return [connection.depth_of(queue) for queue in queues]


def _add_mirrors(trial: Trial) -> None:
    queues = _declare(trial, "plain", 600)
    bodies = [_noise(MIB // 64, seed) for seed in range(64)]
    publish(trial.port, (message(queue, body) for queue in queues for body in bodies))
    logged = {node: len(node.log()) for node in trial.cluster}
    with trial.watched(), trial.timed("In sync after"):
        _mirror(trial, "plain", len(queues))
    lost = [node.name for node, start in logged.items() if "lost the link" in node.log()[start:]]
    expect("the nodes that lost a link", lost, [])
    _expect_after_a_crash(trial, queues, bodies)


def _checkpoint(trial: Trial) -> None:
    queues = _declare(trial, "idle", 50_000)
    call_all(trial.port, [declare_queue("filler")])
    bodies, filler = [b"first", b"second"], message("filler", bytes(1024))
    # A queue's first message sets up what belongs to the topology.
    publish(trial.port, (message(queue, bodies[0]) for queue in queues))
    with trial.watched():
        publish(trial.port, (message(queue, bodies[1]) for queue in queues))
        # The first to end may have begun before the last message.
        for _ in range(2):
            before = usage.checkpointed_at(trial.node)
            while usage.checkpointed_at(trial.node) == before:
                publish(trial.port, repeat(filler, 1024))
                time.sleep(_POLL_SECONDS)
    _expect_after_a_crash(trial, queues, bodies)


def _with_priority(priority: int) -> bytes:
    return short(DELIVERY_MODE | PRIORITY) + bytes([2, priority])


def _fill(trial: Trial, queue: str, count: int) -> int:
    publish(trial.port, repeat(message(queue, bytes(16), _with_priority(1)), trial.scaled(count)))
    return trial.scaled(count)


def _priority_get(trial: Trial) -> None:
    call_all(trial.port, [declare_queue("deep", {"x-max-priority": 255})])
    count = _fill(trial, "deep", 4_000_000)
    publish(trial.port, [message("deep", b"urgent", _with_priority(2))])
    with connect(trial.port) as connection:
        with trial.watched(), trial.timed("Answered in"):
            body = get(connection, "deep")
        expect("the first message", body, b"urgent")
        expect("the depth", connection.depth_of("deep"), count)


def _purge(trial: Trial) -> None:
    call_all(trial.port, [declare_queue("deep")])
    count = _fill(trial, "deep", 4_000_000)
    with connect(trial.port) as connection, trial.watched(), trial.timed("Answered in"):
        purged = connection.call(requests.purge_queue("deep")).long()
    expect("the number purged", purged, count)
    publish(trial.port, [message("deep", b"afterwards")])
    _expect_after_a_crash(trial, ["deep"], [b"afterwards"])


def _lowered_limit(trial: Trial) -> None:
    onward: dict[str, object] = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
    call_all(trial.port, [declare_queue("dead"), declare_queue("deep", onward)])
    count = _fill(trial, "deep", 1_000_000)
    with trial.watched(), trial.timed("Dead-lettered in"):
        trial.http("PUT", "queues/%2F/deep/arguments", {"arguments": {"x-max-length": 1}})
        wait_for("the dead letters", lambda: depth_of(trial.port, "dead") == count - 1)
    expect("the depth", depth_of(trial.port, "deep"), 1)


def _order(number: int) -> bytes:
    """No two are alike, so a search can reuse no verdict."""
    properties = with_headers(_with_priority(0), {b"trace": to_field(f"trace-{number}")})
    return message("deep", b'{"order": %d, "note": "%s"}' % (number, b"." * 200), properties)


def _browse(trial: Trial) -> None:
    def found(query: str) -> list[str]:
        payloads, after = [], ""
        while after is not None:
            page = trial.http("GET", f"queues/%2F/deep/messages?{query}&after={after}")
            payloads += [each["payload"] for each in page["messages"]]
            after = page["next"]
        return [payload.partition(",")[0] for payload in payloads]

    call_all(trial.port, [declare_queue("deep")])
    count = trial.scaled(1_000_000)
    publish(trial.port, map(_order, range(count)))
    # After this the messages are on disk.
    trial.node.stop()
    trial.cluster.start()
    trial.await_start()
    with trial.watched():
        with trial.timed("First page in", 0.2):
            first = trial.http("GET", "queues/%2F/deep/messages")["messages"]
        for query in (f"search=%20{count - 1},", f"header=trace%3Dtrace-{count - 1}"):
            expect(f"what {query} finds", found(query), [f'{{"order": {count - 1}'])
    expect("the length of the first page", len(first), min(count, 20))
    expect("the depth", depth_of(trial.port, "deep"), count)


def _sparse_acks(trial: Trial) -> None:
    padding, bound = _noise(1750), 50
    count, one_in = trial.scaled(560 * MIB // len(padding)), 16 * MIB // len(padding)

    def bodies(step: int) -> Iterator[bytes]:
        return (long_long(number) + padding for number in range(0, count, step))

    call_all(trial.port, [declare_queue("sparse")])
    publish(trial.port, (message("sparse", body) for body in bodies(1)))
    with connect(trial.port) as connection, trial.watched():
        connection.call(requests.limit_prefetch(1000))
        connection.call(requests.consume("sparse", no_ack=False))
        for number, _ in enumerate(deliveries(connection, count)):
            if number % one_in:
                connection.send(requests.ack(number + 1, multiple=False))
        connection.call(requests.cancel())
        comes_true(lambda: usage.bytes_on_disk(trial.node) < bound * MIB, _COMPACTED_WITHIN_SECONDS)
        trial.report(Figure("Left on disk", usage.bytes_on_disk(trial.node) / MIB, "MiB", bound))
    kept = list(bodies(one_in))
    wait_for("the requeued messages", lambda: depth_of(trial.port, "sparse") == len(kept))
    _expect_after_a_crash(trial, ["sparse"], kept)


CASES: Final = (
    Case("fanout", "1 MiB to a fanout of 1,000 durable queues", _fanout),
    Case("mirrored-fanout", "The same, mirrored on three nodes", _fanout, nodes=3),
    Case("add-mirrors", "A policy adds mirrors to 600 queues of 1 MiB", _add_mirrors, nodes=3),
    Case("checkpoint", "Checkpoints with 50,000 durable queues", _checkpoint),
    Case("priority-get", "`basic.get` on a 255-priority queue of 4 million", _priority_get),
    Case("purge", "Purging a queue of 4 million", _purge),
    Case("lowered-limit", "A new length limit dead-letters a million", _lowered_limit),
    Case("browse", "Browsing and searching a queue of a million", _browse),
    Case("sparse-acks", "One message unacknowledged in every 16 MiB", _sparse_acks),
)
