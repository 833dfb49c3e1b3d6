"""WarrenMQ and RabbitMQ behind one interface, with what their processes consume."""

import json
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Final

import psutil

from benchmarks import rabbitmq
from benchmarks.client import BenchmarkError, connect, wait_for
from benchmarks.tls import TlsListener, tls_listener
from warrenmq.client.errors import ClientError
from warrenmq.testing.nodes import LocalCluster, LocalNode
from warrenmq.testing.ports import free_port

OURS: Final = "warrenmq"
RABBITMQ_VERSIONS: Final = ("3.13.7", "4.2.5")
BROKERS: Final = (OURS, *RABBITMQ_VERSIONS)
_STREAM: Final = "rabbitmq_stream"


def title_of(broker: str) -> str:
    return "WarrenMQ" if broker == OURS else f"RabbitMQ {broker}"


@dataclass(frozen=True)
class Deployment:
    nodes: Sequence[LocalNode | rabbitmq.RabbitNode]

    @property
    def ports(self) -> list[int]:
        return [node.port for node in self.nodes]

    def cpu_seconds(self) -> float:
        total = 0.0
        for process in self._processes():
            with suppress(psutil.NoSuchProcess):
                times = process.cpu_times()
                total += times.user + times.system
        return total

    def memory_bytes(self) -> int:
        total = 0
        for process in self._processes():
            with suppress(psutil.NoSuchProcess):
                total += process.memory_info().rss
        return total

    def mirror(self, prefix: str, policy: dict[str, object] | None = None) -> str:
        """Mirror the queues named so, by default everywhere. Returns the load options for it."""
        node = self.nodes[0]
        if isinstance(node, rabbitmq.RabbitNode):
            return "--type quorum"
        node.ctl("set_policy", prefix, f"^{prefix}", json.dumps(policy or {"ha-mode": "all"}))
        return ""

    def restart(self, keep_data: bool) -> float:
        """`kill -9` a lone node. Returns the seconds from starting it again to a client's login."""
        (node,) = self.nodes
        process = node if isinstance(node, LocalNode) else node.server
        process.kill()
        if not keep_data:
            shutil.rmtree(node.data_dir)
        started = time.monotonic()
        process.start()
        process.wait_until_ready()
        wait_for("a login", lambda: _admits(node.port))
        return time.monotonic() - started

    def _processes(self) -> Iterator[psutil.Process]:
        """With their children, of which etcd is one."""
        for node in self.nodes:
            process = psutil.Process(node.pid)
            yield process
            yield from process.children(recursive=True)


def _admits(port: int) -> bool:
    with suppress(ClientError), connect(port):
        return True
    return False


@contextmanager
def our_cluster(
    nodes: int,
    python: str | None = None,
    environments: Sequence[Mapping[str, str]] = (),
    settings: Mapping[str, str] | None = None,
    plugins: Sequence[str] = (),
) -> Iterator[LocalCluster]:
    """With `python`, the nodes are of the build that is installed there."""
    with tempfile.TemporaryDirectory(prefix="warrenmq-") as folder:
        config = "\n".join(f"{key} = {value}" for key, value in (settings or {}).items())
        cluster = LocalCluster(Path(folder), 0, config, plugins=plugins)
        with cluster:
            try:
                for environment in environments or [{}] * nodes:
                    node = cluster.add_node(start=False, environment=environment)
                    if python is not None:
                        node.python = python
                        node.environment.pop("PYTHONPATH", None)
                    node.start()
                wait_for("the voters", lambda: is_whole(cluster), every=0.2)
                yield cluster
            finally:
                # Their data is about to be deleted, so handing queues over would only cost time.
                for node in cluster:
                    node.kill()


def is_whole(cluster: LocalCluster) -> bool:
    status = cluster[0].ctl_json("cluster_status")
    return bool(status["current"] and not status["down_nodes"] and not status["notes"])


class Stand:
    """Keeps one deployment of a broker running, for as long as the rows can share it."""

    def __init__(self, broker: str, python: str | None = None) -> None:
        self.broker = broker
        self._python = python
        self._running: Deployment | None = None
        self._stack = ExitStack()
        self._start_failures: dict[int, Exception] = {}

    def deployment(self, nodes: int = 1) -> Deployment:
        if self._running is not None and len(self._running.nodes) == nodes:
            return self._running
        self.close()
        if nodes in self._start_failures:
            raise BenchmarkError(f"it did not start: {self._start_failures[nodes]}")
        try:
            self._running = self._start(nodes)
        except Exception as error:
            self._start_failures[nodes] = error
            raise
        return self._running

    def fresh_deployment(self) -> Deployment:
        self.close()
        return self.deployment()

    @contextmanager
    def with_tls(self) -> Iterator[tuple[Deployment, TlsListener]]:
        """A node of its own, so that the other rows measure each broker's defaults."""
        self.close()
        with tls_listener() as listener, closing(self):
            yield self._start(1, listener.settings), listener

    @contextmanager
    def pair(self, plugins: Sequence[str]) -> Iterator[tuple[Deployment, Deployment]]:
        """Two lone nodes. `plugins` are those that RabbitMQ needs, and WarrenMQ has built in."""
        self.close()
        with closing(self):
            yield self._start(1, plugins=plugins), self._start(1, plugins=plugins)

    @contextmanager
    def with_streams(self, nodes: int) -> Iterator[tuple[Deployment, int]]:
        """With the stream protocol, and its port on the first node."""
        self.close()
        if self.broker == OURS:
            with our_cluster(nodes, self._python, plugins=[_STREAM]) as cluster:
                yield Deployment(cluster.nodes), cluster[0].port_of(_STREAM)
            return
        ports = [free_port() for _ in range(nodes)]
        with rabbitmq.running(
            self.broker,
            nodes=nodes,
            settings={"stream.listeners.tcp.default": f"{rabbitmq.LOOPBACK}:$(STREAM_PORT)"},
            plugins=[_STREAM],
            environments=[{"STREAM_PORT": str(port)} for port in ports],
        ) as cluster_nodes:
            yield Deployment(cluster_nodes), ports[0]

    def close(self) -> None:
        self._running = None
        self._stack.close()

    def _start(
        self, nodes: int, settings: Mapping[str, str] | None = None, plugins: Sequence[str] = ()
    ) -> Deployment:
        if self.broker == OURS:
            cluster = our_cluster(nodes, self._python, settings=settings)
            return Deployment(self._stack.enter_context(cluster).nodes)
        started = rabbitmq.running(self.broker, nodes=nodes, settings=settings, plugins=plugins)
        return Deployment(self._stack.enter_context(started))
