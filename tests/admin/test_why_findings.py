"""The causes that are brief, or take long to arise, from evidence that is written down."""

from dataclasses import replace

import pytest

from warrenmq.admin.why.consumer_causes import SLOW_MS
from warrenmq.admin.why.evidence import Evidence, PartEvidence
from warrenmq.admin.why.holders import Holder, Holders
from warrenmq.admin.why.report import findings_in
from warrenmq.core.catalog.policies.matching import EffectivePolicy
from warrenmq.core.catalog.queue_settings import QueueSettings
from warrenmq.core.catalog.records import Queue
from warrenmq.core.queues.control import QueueCondition, QueueStatus

EMPTY = QueueStatus(ready=0, unacked=0, consumers=1, ready_bytes=0, body_bytes=0)
BUSY = QueueStatus(ready=9, unacked=1, consumers=2, ready_bytes=9, body_bytes=10)
PART = PartEvidence(0, "a", QueueCondition(EMPTY), ["a", "b"], {}, [], True, 1, [], True)
HEALTHY = Evidence(
    queue=Queue("/", "q", 1),
    settings=QueueSettings(),
    parts=[PART],
    status=EMPTY,
    holders=Holders(),
    alarms={},
    hung_disks=[],
    can_change_catalog=True,
    policy=EffectivePolicy("", "", {}),
    matching_policies=[],
    lacks_dead_letter_exchange=False,
    unreachable=[],
)


def found(part=None, **changes):
    evidence = replace(HEALTHY, parts=[replace(PART, **part or {})], **changes)
    return [(each.cause, each.severity) for each in findings_in(evidence, shows_errors=True)]


def holding(state, age_ms, **other_counts):
    holder = Holder("q", state, "tag", True, 1, 1, False, age_ms, "a", "guest", "channel", "")
    return Holders([holder], [holder], 1, {state: 1, **other_counts}, {state: holder})


def test_a_healthy_queue_has_no_finding():
    assert found() == []
    assert found(status=BUSY, holders=holding("ready", SLOW_MS - 1)) == []


def test_a_full_prefetch_stops_the_queue_only_once_a_delivery_is_old():
    assert found(status=BUSY, holders=holding("prefetch_full", 5)) == [("prefetch_full", "note")]
    old = holding("prefetch_full", SLOW_MS)
    assert found(status=BUSY, holders=old) == [("prefetch_full", "stopped")]


def test_one_slow_consumer_among_others_that_have_room():
    assert found(status=BUSY, holders=holding("prefetch_full", 5, ready=1)) == []
    old = holding("prefetch_full", SLOW_MS, ready=1)
    assert found(status=BUSY, holders=old) == [("slow_acknowledgement", "warning")]


def test_a_partition_that_waits_for_its_last_consumer():
    part = {"condition": QueueCondition(BUSY, is_handing_over=True)}
    causes = found(part, status=BUSY, holders=holding("ready", SLOW_MS, waiting=1))
    assert causes[0] == ("single_active_consumer", "stopped")


@pytest.mark.parametrize(
    ("part", "changes", "cause"),
    [
        ({"condition": None}, {}, "failing_over"),
        ({"condition": QueueCondition(EMPTY, is_taking_over=True)}, {}, "failing_over"),
        ({"condition": None}, {"can_change_catalog": False}, "no_leader"),
        ({"condition": QueueCondition(EMPTY, is_cut_off=True)}, {}, "leader_cut_off"),
        ({"absent": ["b"]}, {}, "replicas_behind"),
        ({"absent": ["b"]}, {"can_change_catalog": False}, "too_few_replicas"),
        ({}, {"hung_disks": ["b"]}, "disk_hung"),
    ],
)
def test_the_state_of_the_replicas(part, changes, cause):
    assert [name for name, _ in found(part, **changes)] == [cause]


def test_only_those_who_monitor_see_an_internal_error():
    evidence = replace(HEALTHY, parts=[replace(PART, suspensions={"a": "KeyError: 7"})])
    assert "KeyError" in findings_in(evidence, shows_errors=True)[0].detail
    assert "KeyError" not in findings_in(evidence, shows_errors=False)[0].detail
