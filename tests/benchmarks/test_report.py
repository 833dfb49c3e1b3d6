"""How the benchmarks judge their figures and write them down."""

from xml.etree import ElementTree

import pytest

from benchmarks import page, report
from benchmarks.brokers import BROKERS
from benchmarks.chart import chart
from benchmarks.client import BenchmarkError
from benchmarks.series import Rule, Series
from benchmarks.targets import ROWS, Figure


def compared(key, *values):
    row = next(row for row in ROWS if row.key == key)
    figures = {b: Figure(v) for b, v in zip(BROKERS, values, strict=True) if v is not None}
    return report.Comparison(row, figures)


@pytest.mark.parametrize(
    ("comparison", "ratio", "holds"),
    [
        (compared("small", 1500, 100, 50), 15, True),
        (compared("small", 1000, 100, 200), 5, False),
        (compared("idle-memory", 60, 200, 100), 0.6, False),
        (compared("exclusive", 100, 400, 50), 2, True),
        (compared("exclusive-clustered", 100, 400, 50), 0.25, False),
        (compared("celery", 100, 400, 50), 0.25, None),
        (compared("small", None, 100, 50), None, None),
    ],
)
def test_a_target_is_judged_against_the_better_rabbitmq(comparison, ratio, holds):
    assert (comparison.ratio, comparison.holds) == (ratio, holds)


def test_growth_is_judged_by_the_last_figure():
    points = [("1", 90.0), ("10", 10.0), ("100", 45.0)]
    assert Series("", "/s", points, Rule(least=0.5)).holds
    assert not Series("", "/s", points, Rule(least=0.6)).holds
    assert not Series("", "KiB", points, Rule(most=30, is_ratio=False)).holds


def test_a_failed_run_shows_as_failed_beside_the_others():
    comparisons = [compared("small", 1_234_567, None, 88_000)]
    row = report.targets_table(comparisons, BROKERS).splitlines()[-1]
    cells = [cell.strip() for cell in row.strip("|").split("|")]
    assert cells[1:] == ["1,230,000/s", "failed", "88,000/s", "14", "≥ 15", "**no**"]
    texts = {element.text for element in ElementTree.fromstring(chart(comparisons, BROKERS))}
    assert {"1,230,000/s", "failed", "88,000/s"} <= texts


def test_a_row_without_a_target_has_a_ratio_and_no_verdict():
    row = report.targets_table([compared("tls", 300, 100, 50)], BROKERS).splitlines()[-1]
    assert [cell.strip() for cell in row.strip("|").split("|")][-3:] == ["3", "", ""]


@pytest.mark.parametrize("section", ["targets", "growth", "failover", "soak", "limits"])
def test_rewriting_a_table_leaves_the_rest_of_the_page(tmp_path, section):
    copy, original = tmp_path / "page.md", page.page_with(section).read_text()
    copy.write_text(original)
    page.rewrite(section, "OLD TABLE", copy)
    page.rewrite(section, "NEW TABLE", copy)
    before, after = copy.read_text().split("\nNEW TABLE\n\n")
    assert original.startswith(before)
    assert original.endswith(after)
    with pytest.raises(BenchmarkError, match="lacks the markers"):
        page.rewrite("unknown", "", copy)
