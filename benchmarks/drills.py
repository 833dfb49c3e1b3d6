"""Faults and heavy operations on a three-node cluster. Each returns the pause seen, in seconds."""

import asyncio
import json
import re
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from enum import Flag, auto
from itertools import count
from typing import Any, Final

import psutil

from benchmarks.brokers import Deployment, is_whole
from benchmarks.client import BenchmarkError, call_all, connect, depth_of, publish_frames, wait_for
from benchmarks.hung_disk import HangableDisk
from benchmarks.load import DURABLE, ENDLESS_COUNT, Load
from benchmarks.probes import PERSISTENT, Sender, check_nothing_lost, probing
from warrenmq.client.requests import Request, declare_queue, delete_queue, purge_queue, text
from warrenmq.core.message.properties import DELIVERY_MODE, EXPIRATION
from warrenmq.protocols.amqp091.codec.arguments import flag, short
from warrenmq.protocols.amqp091.codec.methods import BASIC_GET
from warrenmq.server.stores.errors import EtcdError
from warrenmq.server.stores.etcd.client import EtcdClient
from warrenmq.server.stores.etcd.process import SOCKET_NAME
from warrenmq.testing.nodes import LocalCluster, LocalNode

_MIRRORED: Final = "mirrored-"
_DOOMED: Final = "doomed"
_EXPIRING: Final = short(DELIVERY_MODE | EXPIRATION) + b"\x02" + text("1")
# Goes on watching after the main event, for a second pause such as etcd's election.
_AFTERMATH_SECONDS: Final = 1.0
_POLL_SECONDS: Final = 0.2
_PLACEMENT_CHANGE: Final = re.compile(r"^.* queue '.*: (?:in sync on|\S+ takes over) .*$", re.M)

Fault = Callable[[LocalNode], None]


class Role(Flag):
    """What a queue's leader does besides."""

    NONE = 0
    COORDINATES = auto()
    LEADS_ETCD = auto()


def kill(node: LocalNode) -> None:
    node.kill()


def terminate(node: LocalNode) -> None:
    node.stop()


def freeze(node: LocalNode) -> None:
    """With its etcd, as when a whole machine stalls."""
    node.freeze()
    _signal_children(node, signal.SIGSTOP)


def _signal_children(node: LocalNode, number: int) -> None:
    for child in psutil.Process(node.pid).children():
        child.send_signal(number)


class Drills:
    def __init__(self, cluster: LocalCluster, load: Load) -> None:
        self._cluster = cluster
        self._load = load
        self._numbers = count()
        Deployment(cluster.nodes).mirror(_MIRRORED)

    def lose_leader(self, fault: Fault, role: Role) -> float:
        victim, survivor = self._cast(role)
        (queue,) = self._mirrored_queues(victim, 1)
        with self._healing(victim):
            with probing(survivor.port, queue) as probe:
                fault(victim)
                probe.await_confirms()
                time.sleep(_AFTERMATH_SECONDS)
            check_nothing_lost(survivor.port, probe.confirmed)
        call_all(survivor.port, [delete_queue(queue)])
        return probe.longest_gap

    def hang_leaders_disk(self, disks: Sequence[HangableDisk], role: Role) -> float:
        victim, survivor = self._cast(role)
        (queue,) = self._mirrored_queues(victim, 1)
        with probing(survivor.port, queue) as probe:
            disks[self._cluster.nodes.index(victim)].hang()
            probe.await_confirms()
            time.sleep(_AFTERMATH_SECONDS)
        # With the disk still hung, so that what is read is on the other nodes.
        check_nothing_lost(survivor.port, probe.confirmed)
        return probe.longest_gap

    def lose_leader_of_many(self) -> float:
        victim, survivor = self._cast(Role.NONE)
        queues = self._mirrored_queues(victim, self._load.scaled(1000))
        with self._healing(victim):
            with connect(survivor.port) as connection:
                sender = Sender(connection)
                sender.send_to_each(queues)
                struck = time.monotonic()
                victim.kill()
                sender.send_to_each(queues)
                pause = time.monotonic() - struck
            check_nothing_lost(survivor.port, sender.confirmed)
            call_all(survivor.port, [delete_queue(queue) for queue in queues])
        return pause

    def add_mirror(self) -> float:
        leader, survivor = self._cast(Role.NONE)
        messages = self._load.scaled(500_000)
        name = f"deep{next(self._numbers)}-"
        queue = f"{name}0"
        self._load.fill(Deployment([leader]), name, messages, DURABLE)
        with probing(survivor.port, queue) as probe:
            self._set_policy(queue, {"ha-mode": "nodes", "ha-params": [leader.name, survivor.name]})
            self._await_mirrors([queue], 1)
        # It is the new mirror that must have everything.
        with self._healing(leader):
            leader.kill()
            with connect(survivor.port) as connection:
                Sender(connection).send_to_each([queue])
            check_nothing_lost(
                survivor.port, {queue: probe.confirmed[queue] | set(range(messages))}
            )
            call_all(survivor.port, [delete_queue(queue)])
        return probe.longest_gap

    def purge(self) -> float:
        port = self._cluster[0].port
        return self._drop_a_million(lambda: call_all(port, [purge_queue(_DOOMED)]))

    def delete(self) -> float:
        port = self._cluster[0].port
        return self._drop_a_million(lambda: call_all(port, [delete_queue(_DOOMED)]))

    def expire(self) -> float:
        port = self._cluster[0].port

        def take_the_head() -> None:
            call_all(port, [Request(BASIC_GET, short(0) + text(_DOOMED) + flag(True))])
            wait_for("expiry", lambda: depth_of(port, _DOOMED) == 0, _POLL_SECONDS)

        return self._drop_a_million(take_the_head, _EXPIRING)

    def soak(self, minutes: float) -> tuple[float, list[str]]:
        """Returns the rate, and each change of a leader or an in-sync set."""
        nodes, name = self._cluster.nodes, f"{_MIRRORED}soak-"
        queues = [f"{name}{index}" for index in range(2 * len(nodes))]
        for index, queue in enumerate(queues):
            call_all(nodes[index % len(nodes)].port, [declare_queue(queue)])
        self._await_mirrors(queues, 2)
        before, logged = self._placements(), [len(node.log()) for node in nodes]
        options = f"--name {name} --queues {len(queues)} --count {ENDLESS_COUNT} --publish {{all}}"
        # The load itself fails if a message is lost or repeated.
        sample = self._load.run(Deployment(nodes), f"{options} {DURABLE}", 60 * minutes)
        changes = [
            f"{node.name}: {line}"
            for node, start in zip(nodes, logged, strict=True)
            for line in _PLACEMENT_CHANGE.findall(node.log()[start:])
        ]
        after = self._placements()
        changes += [f"{before[q]} became {after[q]}" for q in queues if before[q] != after[q]]
        return sample.rate, changes

    def _drop_a_million(self, drop: Callable[[], None], properties: bytes = PERSISTENT) -> float:
        port, bystander, body = self._cluster[0].port, "bystander", bytes(256)
        call_all(port, [declare_queue(_DOOMED), declare_queue(bystander)])
        with connect(port) as connection:
            # Messages expire only at the head, so one that never does holds back all the others.
            connection.out.write(publish_frames(_DOOMED, PERSISTENT, body))
            thousand = publish_frames(_DOOMED, properties, body) * 1000
            for sent in range(1, self._load.scaled(1000) + 1):
                connection.out.write(thousand)
                if connection.depth_of(_DOOMED) != 1000 * sent + 1:
                    raise BenchmarkError("messages left the queue while it was being filled")
        with probing(port, bystander) as probe:
            drop()
            # Files are deleted after the answer.
            time.sleep(_AFTERMATH_SECONDS)
        check_nothing_lost(port, probe.confirmed)
        call_all(port, [delete_queue(_DOOMED), delete_queue(bystander)])
        return probe.longest_gap

    def _cast(self, role: Role) -> tuple[LocalNode, LocalNode]:
        """A node that has just that role, and one for the client."""
        # While all are up, the first voter coordinates.
        first, second, third = self._cluster.nodes
        victim = first if Role.COORDINATES in role else third
        etcd_leader = victim if Role.LEADS_ETCD in role else second
        wait_for("etcd's leader", lambda: self._has_moved_etcd_lead(etcd_leader), _POLL_SECONDS)
        return victim, second

    def _has_moved_etcd_lead(self, node: LocalNode) -> bool:
        async def move() -> bool:
            clients = {n: EtcdClient(next(n.data_dir.rglob(SOCKET_NAME))) for n in self._cluster}
            try:
                statuses = {n: await c.post("maintenance/status", {}) for n, c in clients.items()}
                wanted = statuses[node]["header"]["member_id"]
                for client in clients.values():
                    await client.hand_lead_to(int(wanted))
                return all(status.get("leader") == wanted for status in statuses.values())
            finally:
                for client in clients.values():
                    await client.close()

        with suppress(EtcdError):
            return asyncio.run(move())
        return False

    @contextmanager
    def _healing(self, victim: LocalNode) -> Iterator[None]:
        try:
            yield
        finally:
            if victim.running:
                _signal_children(victim, signal.SIGCONT)
                victim.thaw()
        self._cluster.start()
        wait_for("the cluster to heal", lambda: is_whole(self._cluster), _POLL_SECONDS)

    def _mirrored_queues(self, leader: LocalNode, number: int) -> list[str]:
        queues = [f"{_MIRRORED}{next(self._numbers)}" for _ in range(number)]
        call_all(leader.port, [declare_queue(queue) for queue in queues])
        placements = self._await_mirrors(queues, 2)
        if any(placements[queue]["leader"] != leader.name for queue in queues):
            raise BenchmarkError(f"a queue declared on {leader.name} is led by another node")
        return queues

    def _await_mirrors(self, queues: list[str], mirrors: int) -> dict[str, Any]:
        placements: dict[str, Any] = {}

        def are_in_sync() -> bool:
            placements.update(self._placements())
            return all(len(placements[q]["synchronised_mirrors"]) == mirrors for q in queues)

        wait_for("mirrors to catch up", are_in_sync, _POLL_SECONDS)
        return placements

    def _placements(self) -> dict[str, Any]:
        """A pid holds the epoch, so it shows a leader that has left and come back."""
        columns = ("name", "leader", "pid", "synchronised_mirrors")
        return {row["name"]: row for row in self._cluster[1].ctl_json("list_queues", *columns)}

    def _set_policy(self, queue: str, definition: dict[str, object]) -> None:
        self._cluster[1].ctl("set_policy", queue, f"^{queue}$", json.dumps(definition))
