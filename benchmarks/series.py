"""A few figures that belong together, and the bound that they are held to."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from benchmarks.brokers import Stand
from benchmarks.load import Load


@dataclass(frozen=True)
class Rule:
    """A bound on the last figure, or on its ratio to the first."""

    least: float = 0.0
    most: float = math.inf
    is_ratio: bool = True


@dataclass(frozen=True)
class Series:
    title: str
    unit: str
    # From the least work to the most: each a label and its figure.
    points: Sequence[tuple[str, float]]
    rule: Rule

    @property
    def judged(self) -> float:
        first, last = self.points[0][1], self.points[-1][1]
        return last / (first or math.nan) if self.rule.is_ratio else last

    @property
    def holds(self) -> bool:
        return self.rule.least <= self.judged <= self.rule.most


Study = Callable[[Stand, Load], Iterator[Series]]
