"""Writing figures, and putting tables into the docs."""

import os
import platform
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final

import psutil

from benchmarks.client import BenchmarkError
from warrenmq import __version__
from warrenmq.server.build import build_kind
from warrenmq.server.logs import printable

DOCS: Final = Path(__file__).resolve().parent.parent / "docs"
_SECTIONS_FOR_USERS: Final = ("targets", "beyond", "mqtt", "failover")
_CPU_AT_START: Final = psutil.cpu_times()


def number(value: float) -> str:
    """To three figures, which is more than the runs agree on."""
    return f"{float(f'{value:.3g}'):,.10g}"


def quantity(value: float, unit: str) -> str:
    return f"{number(value)}{unit if unit in ('/s', '%') else f' {unit}'}"


def verdict(holds: bool) -> str:
    return "yes" if holds else "**no**"


def reason_of(error: Exception) -> str:
    return printable(" ".join(str(error).split())[:300] or type(error).__name__)


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    cells = [[cell.replace("|", "\\|") for cell in row] for row in (heading, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)


def setting() -> str:
    processor = platform.machine()
    with suppress(OSError):
        if named := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            processor = named[1]
    memory = psutil.virtual_memory().total / 1024**3
    return (
        f"WarrenMQ {__version__} ({build_kind()}) on Python {platform.python_version()}; "
        f"{os.cpu_count()} cores of {processor}, {memory:.0f} GiB, "
        f"{platform.system()} {platform.release()}.{_stolen_time()}"
    )


def _stolen_time() -> str:
    """On a virtual machine, this is how noisy the figures are."""
    now, before = psutil.cpu_times()._asdict(), _CPU_AT_START._asdict()
    spent = {kind: now[kind] - before[kind] for kind in now if kind not in ("idle", "iowait")}
    if not spent.get("steal"):
        return ""
    return f" Its host withheld {spent['steal'] / sum(spent.values()):.0%} of the CPU time wanted."


def page_with(section: str) -> Path:
    is_for_users = section in _SECTIONS_FOR_USERS
    return DOCS / ("using/performance.md" if is_for_users else "internals/benchmarks.md")


def rewrite(section: str, text: str, page: Path | None = None) -> None:
    """Replace what stands between the section's two marker lines."""
    page = page or page_with(section)
    opening, closing = f"<!-- {section} -->\n", f"<!-- /{section} -->\n"
    before, opened, rest = page.read_text(encoding="utf-8").partition(opening)
    _, closed, after = rest.partition(closing)
    if not (opened and closed):
        raise BenchmarkError(f"{page} lacks the markers {opening.strip()} and {closing.strip()}")
    page.write_text(f"{before}{opening}\n{text}\n\n{closing}{after}", encoding="utf-8")
