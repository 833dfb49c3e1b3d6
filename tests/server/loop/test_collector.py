"""Collections look at a bounded part of the heap, and yet every cycle is freed in the end."""

import gc
import sys
import weakref
from types import SimpleNamespace

import pytest

from warrenmq.server.loop.collector import (
    BUSY_TICK_MS,
    GROWN_PASS_EVERY_MS,
    SHORT_PASS_EVERY_MS,
    TICK_MS,
    Collector,
)


class Cycle:
    def __init__(self):
        self.itself = self


class Process:
    """A collector on a clock that the test advances."""

    def __init__(self):
        self.is_short = False
        self._now_ms = 0
        self.collector = Collector(self, lambda: self.is_short)

    def now_ms(self):
        return self._now_ms

    def call_later(self, delay_ms, action):
        self.delay_ms, self._tick = delay_ms, action
        return SimpleNamespace(cancel=lambda: None)

    def tick(self, after_ms=TICK_MS):
        self._now_ms += after_ms
        self._tick()

    def frozen_garbage(self):
        cycle, ballast = Cycle(), []
        while any(each is cycle for each in gc.get_objects()):
            ballast.append([[] for _ in range(50_000)])
            self.tick()
        return weakref.ref(cycle)


@pytest.fixture
def process():
    thresholds, process = gc.get_threshold(), Process()
    process.collector.start()
    yield process
    process.collector.stop()
    gc.unfreeze()
    gc.set_threshold(*thresholds)


def test_a_young_cycle_is_freed_at_the_next_tick(process):
    cycle = weakref.ref(Cycle())
    process.tick()
    assert cycle() is None


def test_ticks_come_sooner_only_while_passes_are_long(process):
    gc.disable()
    held = [[] for _ in range(2_000_000)]
    gc.enable()
    process.tick()
    assert process.delay_ms == BUSY_TICK_MS
    del held
    for _ in range(3):
        process.tick()
    assert process.delay_ms == TICK_MS


def test_most_of_a_large_heap_is_left_out_of_collections(process):
    held = [[[] for _ in range(1000)] for _ in range(3000)]
    assert len(gc.get_objects()) < 1000 * len(held) / 2


def test_a_steady_heap_never_has_a_full_pass(process):
    cycle = process.frozen_garbage()
    process.tick(10 * GROWN_PASS_EVERY_MS)
    assert cycle() is not None


def test_frozen_cycles_are_freed_once_the_heap_has_doubled(process):
    cycle = process.frozen_garbage()
    held = [float(number) for number in range(sys.getallocatedblocks() + 10_000)]
    process.tick(GROWN_PASS_EVERY_MS // 2)
    assert cycle() is not None
    process.tick(GROWN_PASS_EVERY_MS // 2)
    assert cycle() is None
    del held


def test_frozen_cycles_cannot_hold_a_memory_alarm_up(process):
    cycle = process.frozen_garbage()
    process.is_short = True
    process.tick(SHORT_PASS_EVERY_MS)
    assert cycle() is not None
    process.tick(60_000)
    assert cycle() is None
