"""An hour of every node's figures, by vhost."""

import heapq
from collections.abc import Container, Iterator
from typing import Final

from msgspec import Struct, msgpack

STEP_MS: Final = 10_000
STEPS_KEPT: Final = 360
# A sample names its node's busiest vhosts, and adds up the rest under `OTHER_VHOSTS`.
VHOSTS_MAX: Final = 32
OTHER_VHOSTS: Final = ""

# Messages published and delivered a second, and messages ready and unacknowledged.
Figures = tuple[float, float, int, int]

_FIGURES: Final = msgpack.Decoder(dict[str, Figures])


class Sample(Struct, array_like=True):
    """What one node's clients did during a step, and what the queues that it led then held."""

    node: str
    # The wall-clock time of its end, in steps.
    step: int
    # By vhost. They stay encoded, which takes a tenth of the memory.
    figures: bytes


def encode_figures(by_vhost: dict[str, Figures]) -> bytes:
    busy = {vhost: figures for vhost, figures in by_vhost.items() if any(figures)}
    named = heapq.nlargest(VHOSTS_MAX, busy, key=lambda vhost: sum(busy[vhost]))
    kept = {vhost: busy.pop(vhost) for vhost in named}
    if busy:
        kept[OTHER_VHOSTS] = _sum_of(list(busy.values()))
    return msgpack.encode(kept)


class Samples:
    def __init__(self) -> None:
        # By step, and then by node.
        self._figures: dict[int, dict[str, bytes]] = {}

    def add(self, sample: Sample, now: int) -> None:
        """`now` is in steps. A node whose clock is ahead may be so by a minute."""
        if now - STEPS_KEPT < sample.step <= now + 6:
            self._figures.setdefault(sample.step, {})[sample.node] = sample.figures

    def forget_old(self, now: int) -> None:
        for step in [step for step in self._figures if abs(now - step) >= STEPS_KEPT]:
            del self._figures[step]

    def holdings(self) -> dict[int, int]:
        """How many nodes' samples it has, for each step."""
        return {step: len(nodes) for step, nodes in self._figures.items()}

    def beyond(self, holdings: dict[int, int], of_node: str) -> Iterator[list[Sample]]:
        """For each step, what a node with those `holdings` may lack. `of_node` is this one."""
        for step, nodes in list(self._figures.items()):
            # After a partition each side has as many as it had nodes, but none of the other's.
            names = list(nodes) if len(nodes) > holdings.get(step, 0) else nodes.keys() & {of_node}
            yield [Sample(name, step, nodes[name]) for name in names]

    def steps(self) -> list[int]:
        return sorted(self._figures)

    def total(self, step: int, vhosts: Container[str]) -> Figures:
        encoded = self._figures.get(step, {}).values()
        by_vhost = (item for each in encoded for item in _FIGURES.decode(each).items())
        return _sum_of([figures for vhost, figures in by_vhost if vhost in vhosts])


def _sum_of(parts: list[Figures]) -> Figures:
    return (
        round(sum(part[0] for part in parts), 1),
        round(sum(part[1] for part in parts), 1),
        sum(part[2] for part in parts),
        sum(part[3] for part in parts),
    )
