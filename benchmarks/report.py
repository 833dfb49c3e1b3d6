"""The results of `python -m benchmarks`, as tables."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from benchmarks.brokers import OURS, title_of
from benchmarks.page import number, quantity, table, verdict
from benchmarks.series import Series
from benchmarks.targets import Figure, Row


@dataclass
class Comparison:
    row: Row
    # By broker. One whose run failed has no figure.
    figures: dict[str, Figure] = field(default_factory=dict)

    @property
    def ratio(self) -> float | None:
        """Ours to the better RabbitMQ's."""
        rivals = [self.figures[name].value for name in self.row.rivals if name in self.figures]
        if OURS not in self.figures or not rivals:
            return None
        return self.figures[OURS].value / (max(rivals) if self.row.is_rate else min(rivals))

    @property
    def holds(self) -> bool | None:
        ratio, row = self.ratio, self.row
        if ratio is None or row.target is None:
            return None
        return ratio >= row.target if row.is_rate else ratio <= row.target


def targets_table(comparisons: Sequence[Comparison], brokers: Sequence[str]) -> str:
    def cells(comparison: Comparison) -> list[str]:
        row, ratio, holds = comparison.row, comparison.ratio, comparison.holds
        figures = [comparison.figures.get(broker) for broker in brokers]
        sign = "≥" if row.is_rate else "≤"
        rival = f" of {row.rivals[0]}" if len(row.rivals) == 1 else ""
        return [
            row.title,
            *(quantity(figure.value, row.unit) if figure else "failed" for figure in figures),
            "" if ratio is None else number(ratio),
            "" if row.target is None else f"{sign} {row.target:g}{rival}",
            "" if holds is None else verdict(holds),
        ]

    heading = ["Scenario", *map(title_of, brokers), "Ratio", "Target", "Holds"]
    return table(heading, map(cells, comparisons))


def cpu_table(comparisons: Sequence[Comparison], brokers: Sequence[str]) -> str:
    rows = []
    for comparison in comparisons:
        figures = [comparison.figures.get(broker) for broker in brokers]
        costs = [None if figure is None else figure.cpu_us for figure in figures]
        if any(cost is not None for cost in costs):
            cells = ("failed" if cost is None else quantity(cost, "µs") for cost in costs)
            rows.append([comparison.row.title, *cells])
    return table(["Broker CPU per message, or task", *map(title_of, brokers)], rows) if rows else ""


def growth_table(all_series: Sequence[Series]) -> str:
    def cells(series: Series) -> list[str]:
        rule = series.rule
        points = [f"{label}: {quantity(value, series.unit)}" for label, value in series.points]
        sign, bound = ("≥", rule.least) if rule.most == math.inf else ("≤", rule.most)
        return [
            series.title,
            *(points if len(points) == 3 else [points[0], "", points[1]]),
            number(series.judged) if rule.is_ratio else "",
            f"{sign} {number(bound) if rule.is_ratio else quantity(bound, series.unit)}",
            verdict(series.holds),
        ]

    heading = ["Measure", "From", "Through", "To", "Ratio", "Target", "Holds"]
    return table(heading, map(cells, all_series))
