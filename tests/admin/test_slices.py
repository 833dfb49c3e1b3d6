"""Answers that are encoded a little at a time are the same bytes, so any release can read them."""

import asyncio

import pytest
from msgspec import msgpack

from warrenmq.admin.slices import decode_in_slices, encode_in_slices
from warrenmq.admin.statistics.figures import ConnectionSummary, Figures, figures_from
from warrenmq.core.queues.control import QueueStatus

MANY = range(2_000)
FIGURES = Figures(
    1,
    2.0,
    {"uptime": 3},
    {number: QueueStatus(number, 0, 0, 0, 0) for number in MANY},
    [ConnectionSummary("/", "guest", number) for number in MANY],
    {("queue", number): {"publish": number} for number in MANY},
)


@pytest.mark.parametrize(
    "value",
    [None, "x" * 100_000, {"rows": [{"name": "q" * 100}] * 2_000, "down": []}, FIGURES],
    ids=["nothing", "text", "listing", "figures"],
)
def test_the_bytes_and_the_values_are_the_same(value):
    data = asyncio.run(encode_in_slices(value))
    assert data == msgpack.encode(value)
    assert asyncio.run(decode_in_slices(data)) == msgpack.decode(data)


def test_another_node_s_figures_get_their_types_back():
    assert asyncio.run(figures_from(msgpack.decode(msgpack.encode(FIGURES)))) == FIGURES
