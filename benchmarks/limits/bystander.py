"""The other client: a process of its own, so that a case's work cannot be what delays it."""

import json
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Final

from benchmarks.client import PATIENCE_SECONDS, BenchmarkError, call_all
from benchmarks.page import reason_of
from benchmarks.probes import check_nothing_lost, probing
from warrenmq.client.requests import declare_queue

_READY: Final = "ready\n"


@contextmanager
def bystanders(ports: Sequence[int], longest_waits: list[float]) -> Iterator[None]:
    """Publishes through each port during the block, and then adds to `longest_waits`."""
    with subprocess.Popen(
        [sys.executable, "-m", __name__, *map(str, ports)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        cwd=Path(__file__).parents[2],
    ) as process:
        assert process.stdout is not None
        try:
            if (line := process.stdout.readline()) != _READY:
                raise BenchmarkError(f"the other client did not start: {line}")
            yield
            answer, _ = process.communicate(timeout=PATIENCE_SECONDS)
        finally:
            process.kill()
    if process.returncode != 0:
        raise BenchmarkError(f"the other client failed: {answer}")
    longest_waits += json.loads(answer)


def _publish_until_eof(ports: Sequence[int]) -> list[float]:
    with ExitStack() as stack:
        probes = {}
        for port in ports:
            queue = f"bystander-{port}"
            call_all(port, [declare_queue(queue)])
            probes[port] = stack.enter_context(probing(port, queue))
        print(_READY, end="", flush=True)
        sys.stdin.read()
    for port, probe in probes.items():
        check_nothing_lost(port, probe.confirmed)
    return [probe.longest_gap for probe in probes.values()]


if __name__ == "__main__":
    try:
        print(json.dumps(_publish_until_eof([int(port) for port in sys.argv[1:]])))
    except Exception as error:
        print(reason_of(error))
        sys.exit(1)
