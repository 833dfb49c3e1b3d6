"""The broker's CPU for an unbatched message, beside a relay that makes only the socket calls."""

import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Final

from benchmarks.brokers import Stand
from benchmarks.client import BenchmarkError
from benchmarks.load import ENDLESS_COUNT, UNBATCHED, UNBATCHED_QUEUES, Load
from benchmarks.rabbitmq import LOOPBACK
from benchmarks.series import Rule, Series

_SOURCE: Final = Path(__file__).with_suffix(".c")
# The clients stop when the relay does. This is in case it hangs.
_CLIENTS_GRACE_SECONDS: Final = 10


def study(stand: Stand, load: Load) -> Iterator[Series]:
    """The two take turns, so that a host whose speed drifts favours neither."""
    queues = load.scaled(UNBATCHED_QUEUES)
    options = f"--name floor- --queues {queues} --count {ENDLESS_COUNT} {UNBATCHED}"
    floors, costs = [], []
    with tempfile.TemporaryDirectory(prefix="warrenmq-") as folder:
        relay, node = SocketRelay(Path(folder)), stand.fresh_deployment()
        load.run(node, options, load.seconds)
        for _ in range(load.repeats):
            floors.append(relay.cpu_us(queues, load.seconds))
            # Twice as long, since connecting counts too.
            costs.append(load.run(node, options, 2 * load.seconds).cpu_us)
    points = [("sockets alone", median(floors)), ("broker", median(costs))]
    yield Series("CPU per unbatched message", "µs", points, Rule(most=1.5))


class SocketRelay:
    """The relay and its clients, compiled into `folder`. It needs Linux."""

    def __init__(self, folder: Path) -> None:
        self._program = folder / _SOURCE.stem
        subprocess.run(["cc", "-O2", "-o", self._program, _SOURCE], check=True)

    def cpu_us(self, queues: int, seconds: float) -> float:
        """What the relay spends on each message."""
        with ExitStack() as processes:
            # Each end sees the other go only if no copy of a socket stays open here.
            with ExitStack() as sockets:
                near, far = zip(*(_connection(sockets) for _ in range(2 * queues)), strict=True)
                patience = seconds + _CLIENTS_GRACE_SECONDS
                clients = processes.enter_context(self._start("clients", patience, near))
                relay = processes.enter_context(self._start("relay", seconds, far))
            relayed, cpu_seconds = _result_of(relay)
            received, _ = _result_of(clients)
        if not (relayed and received):
            raise BenchmarkError("the relay moved no message")
        return cpu_seconds * 1e6 / relayed

    def _start(self, role: str, seconds: float, sockets: tuple[int, ...]) -> subprocess.Popen[str]:
        command = [str(self._program), role, str(seconds), *map(str, sockets)]
        return subprocess.Popen(command, pass_fds=sockets, stdout=subprocess.PIPE, text=True)


def _connection(sockets: ExitStack) -> tuple[int, int]:
    with socket.create_server((LOOPBACK, 0)) as listener:
        near = sockets.enter_context(socket.create_connection(listener.getsockname()))
        far = sockets.enter_context(listener.accept()[0])
    for end in (near, far):
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return near.fileno(), far.fileno()


def _result_of(process: subprocess.Popen[str]) -> tuple[int, float]:
    output, _ = process.communicate()
    if process.returncode != 0:
        raise BenchmarkError(f"{_SOURCE.stem} exited with {process.returncode}")
    messages, cpu_seconds = output.split()
    return int(messages), float(cpu_seconds)
