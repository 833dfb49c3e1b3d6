"""What the audit log makes of users' text, and of floods."""

import json
import logging

import pytest
from hypothesis import given
from hypothesis import strategies as st

from warrenmq.core.broker.events.audit import (
    ADDRESSES_MAX,
    LINES_PER_ADDRESS,
    VALUE_MAX_CHARACTERS,
    LimitedAudit,
    audit,
    log,
)
from warrenmq.core.catalog.actors import Actor


@pytest.fixture(scope="module")
def lines():
    written, handler = [], logging.Handler()
    handler.emit = lambda record: written.append(record.getMessage())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    yield written
    log.removeHandler(handler)
    log.setLevel(logging.NOTSET)


def details(line):
    return json.loads(line.split(" ", 2)[2])


@given(text=st.text(st.characters() | st.sampled_from('"\\\n\r\x1b\u2028\udcff'), max_size=100))
def test_any_text_stays_one_value_on_one_line(lines, text):
    lines.clear()
    audit("user.created", Actor(text, "http", "::1"), {"name": text})
    (line,) = lines
    assert line.isprintable()
    assert details(line) == {"by": text, "via": "http", "from": "::1", "name": text}


def test_long_values_are_cut(lines):
    audit("policy.set", Actor("x" * 100_000), {"definition": {"key": "y" * 100_000}})
    assert len(lines[-1]) < 3 * VALUE_MAX_CHARACTERS


def test_a_flood_is_counted_and_does_not_hide_another_address(lines):
    lines.clear()
    timers = []
    limited = LimitedAudit(lambda _, action: timers.append(action), "refusals", logging.WARNING)
    for _ in range(5_000):
        limited.write("refused", Actor("flood", "amqp", "10.0.0.1"), {})
    limited.write("refused", Actor("quiet", "amqp", "10.0.0.2"), {})
    assert [details(line)["by"] for line in lines] == ["flood"] * LINES_PER_ADDRESS + ["quiet"]
    timers.pop()()
    skipped = {"kind": "refusals", "from": "10.0.0.1", "count": 5_000 - LINES_PER_ADDRESS}
    assert (details(lines[-1]), timers) == (skipped, [])
    limited.write("refused", Actor("again", "amqp", "10.0.0.1"), {})
    assert (details(lines[-1])["by"], len(timers)) == ("again", 1)


def test_a_flood_from_many_addresses_is_bounded_too(lines):
    lines.clear()
    limited = LimitedAudit(lambda *_: None, "refusals", logging.WARNING)
    for number in range(5_000):
        limited.write("refused", Actor("", "amqp", f"fd00::{number}"), {})
    limited.end_window()
    *written, summary = lines
    assert len(written) == ADDRESSES_MAX + LINES_PER_ADDRESS
    assert details(summary)["count"] == 5_000 - len(written)
