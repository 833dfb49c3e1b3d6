"""A case, and one run of it on nodes of its own."""

import json
import math
import time
from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from http.client import HTTPConnection
from typing import Any, Final

from benchmarks.client import PATIENCE_SECONDS, BenchmarkError
from benchmarks.limits import usage
from benchmarks.limits.bystander import bystanders
from benchmarks.load import MIB, Load
from warrenmq.server.process import LOOPBACK
from warrenmq.testing.nodes import LocalCluster, LocalNode

WAIT_MAX_SECONDS: Final = 0.1
GROWTH_MAX_MIB: Final = 200
# Work that a request leaves behind it, such as deleting files, is watched too.
_AFTERMATH_SECONDS: Final = 1.0
_LOGIN: Final = {"Authorization": f"Basic {b64encode(b'guest:guest').decode()}"}


@dataclass(frozen=True)
class Figure:
    """A case's own figure, which must stay under `bound`."""

    what: str
    value: float
    unit: str
    bound: float = math.inf


@dataclass
class Outcome:
    """A case that fails keeps what it had measured by then."""

    longest_waits: list[float] = field(default_factory=list)
    growths_mib: list[float] = field(default_factory=list)
    figure: Figure | None = None
    is_complete: bool = False

    @property
    def holds(self) -> bool:
        return (
            self.is_complete
            and max(self.longest_waits) < WAIT_MAX_SECONDS
            and max(self.growths_mib) < GROWTH_MAX_MIB
            and (self.figure is None or self.figure.value < self.figure.bound)
        )


class Trial:
    def __init__(self, cluster: LocalCluster, scale: float, outcome: Outcome) -> None:
        self.cluster = cluster
        self.node = cluster[0]
        self.port = self.node.port
        self.scaled = Load(scale=scale).scaled
        self._outcome = outcome

    @contextmanager
    def watched(self, nodes: Sequence[LocalNode] = ()) -> Iterator[None]:
        """Measures each node, by default all. What a case sets up beforehand does not count."""
        nodes = nodes or self.cluster.nodes
        with bystanders([node.port for node in nodes], self._outcome.longest_waits):
            before = {node: usage.reset_peak_memory(node) for node in nodes}
            yield
            time.sleep(_AFTERMATH_SECONDS)
            self._outcome.growths_mib += [
                max(0, usage.peak_memory(node) - size) / MIB for node, size in before.items()
            ]

    @contextmanager
    def timed(self, what: str, bound: float = math.inf) -> Iterator[None]:
        started = time.monotonic()
        yield
        self.report(Figure(what, time.monotonic() - started, "s", bound))

    def report(self, figure: Figure) -> None:
        self._outcome.figure = figure

    def await_start(self) -> None:
        """A node loads its HTTP API after it has let clients in, which is no case's doing."""
        for node in self.cluster:
            self.http("GET", "whoami", node=node)

    def http(
        self, method: str, path: str, body: object = None, node: LocalNode | None = None
    ) -> Any:
        port = (node or self.node).management_port
        connection = HTTPConnection(LOOPBACK, port, timeout=PATIENCE_SECONDS)
        with closing(connection):
            content = None if body is None else json.dumps(body)
            headers = {**_LOGIN, "Content-Type": "application/json"}
            connection.request(method, f"/api/{path}", content, headers)
            reply = connection.getresponse()
            answer = reply.read()
        if reply.status >= 300:
            raise BenchmarkError(f"{method} {path} answered {reply.status}: {answer.decode()}")
        return json.loads(answer) if answer else None

    def set_policy(
        self, name: str, pattern: str, definition: dict[str, object], priority: int = 0
    ) -> None:
        policy = {"pattern": pattern, "definition": definition, "priority": priority}
        self.http("PUT", f"policies/%2F/{name}", policy)

    def crash_and_restart(self) -> None:
        for node in self.cluster:
            node.kill()
        self.cluster.start()


@dataclass(frozen=True)
class Case:
    key: str
    title: str
    run: Callable[[Trial], None]
    nodes: int = 1
    # Its nodes are then killed, so that one that hangs ends its case.
    limit_seconds: float = 240.0


def expect(what: str, got: object, wanted: object) -> None:
    if got != wanted:
        raise BenchmarkError(f"{what}: {str(got)[:80]}, and not {str(wanted)[:80]}")
