"""The rates as a bar chart in SVG. Each scenario has its own scale."""

from collections.abc import Iterator, Sequence
from html import escape
from typing import Final

from benchmarks.brokers import BROKERS, title_of
from benchmarks.page import quantity
from benchmarks.report import Comparison

_COLOURS: Final = dict(zip(BROKERS, ("#1f6feb", "#e8833a", "#8b949e"), strict=True))
_WIDTH: Final = 760
_MARGIN: Final = 20
_BARS_AT: Final = 135
_LONGEST_BAR: Final = 510
_LINE: Final = 18


def chart(comparisons: Sequence[Comparison], brokers: Sequence[str]) -> str:
    shapes: list[str] = []
    top = _MARGIN
    for comparison in comparisons:
        if comparison.row.is_rate and comparison.figures:
            shapes += _group(comparison, brokers, top)
            top += (len(brokers) + 2) * _LINE
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{top}" '
            f'viewBox="0 0 {_WIDTH} {top}" font-family="sans-serif" font-size="12" fill="#1f2328">',
            "<title>Rates of WarrenMQ and RabbitMQ</title>",
            # A background of its own keeps it legible on a dark page.
            f'<rect width="{_WIDTH}" height="{top}" rx="6" fill="#fff"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _group(comparison: Comparison, brokers: Sequence[str], top: int) -> Iterator[str]:
    title = escape(comparison.row.title)
    yield f'<text x="{_MARGIN}" y="{top + 11}" font-size="14" font-weight="bold">{title}</text>'
    highest = max(figure.value for figure in comparison.figures.values())
    for line, broker in enumerate(brokers, start=1):
        y, figure = top + line * _LINE, comparison.figures.get(broker)
        width = round(_LONGEST_BAR * figure.value / highest) if figure else 0
        colour = _COLOURS[broker]
        label = quantity(figure.value, comparison.row.unit) if figure else "failed"
        yield f'<text x="{_MARGIN}" y="{y + 11}">{title_of(broker)}</text>'
        yield f'<rect x="{_BARS_AT}" y="{y}" width="{width}" height="14" fill="{colour}"/>'
        yield f'<text x="{_BARS_AT + width + 6}" y="{y + 11}">{label}</text>'
