"""A run that is stopped or killed, or whose target loses a node."""

import signal

import pytest

from tests.migration.migrating import (
    INTERRUPTED,
    between,
    fill,
    gate_before,
    migrate,
    migrating,
    take_all,
)
from tests.support.brokers import replicas
from tests.support.http_api import Api
from tests.support.messaging import await_depth, bodies, depth, eventually, numbered
from tests.support.metadata import channel_on

# Enough for a full batch, with some before it and some after.
SENT = numbered(700)


def test_ctrl_c_finishes_the_batch_so_that_nothing_repeats(source, target, old, new):
    fill(old, "orders", SENT)
    with gate_before(target, holds_reply=True) as gate, migrating(*between(source, gate)) as run:
        moved = SENT.index(gate.await_batch()[-1]) + 1
        run.send_signal(signal.SIGINT)
        assert "Stopping" in run.stderr.readline()
        gate.open()
        assert run.wait() == INTERRUPTED
    assert (depth(new, "orders"), depth(old, "orders")) == (moved, len(SENT) - moved)

    migrate(*between(source, target))

    assert bodies(take_all(new, "orders")) == SENT


@pytest.mark.parametrize(("kind", "was_confirmed"), [("classic", False), ("quorum", True)])
def test_a_kill_loses_nothing_and_repeats_one_batch_at_most(
    source, target, old, new, kind, was_confirmed
):
    fill(old, "orders", SENT, {"x-queue-type": kind})
    with gate_before(target, was_confirmed) as gate, migrating(*between(source, gate)) as run:
        batch = gate.await_batch()
        run.kill()
    start = SENT.index(batch[0])
    await_depth(old, "orders", len(SENT) - start)

    migrate(*between(source, target))

    arrived = take_all(new, "orders")
    assert bodies(arrived) == SENT[:start] + (batch if was_confirmed else []) + SENT[start:]
    assert not any(each.headers for each in arrived)


def test_a_run_outlives_the_node_that_leads_its_queue(source, vhost, old, warrenmq_cluster):
    Api(source).put(f"policies/{vhost}/ha", pattern="", definition={"ha-mode": "all"})
    fill(old, "orders", SENT)
    first, second, third = warrenmq_cluster
    with gate_before(first) as gate, migrating(*between(source, gate, second)) as run:
        gate.await_batch()
        mirrored = (first.name, {second.name, third.name})
        eventually(lambda: replicas(first, vhost)["orders"] == mirrored, "the mirrors")
        first.kill()
        gate.open()
        output, errors = run.communicate(timeout=60)
        assert run.returncode == 0, output + errors

    assert "Waiting for the target" in errors
    assert depth(old, "orders") == 0
    with channel_on(third, vhost) as new:
        assert bodies(take_all(new, "orders")) == SENT
