"""Totals, rates and samples, in the shape that every kind of object shares."""

from collections.abc import Hashable

from warrenmq.admin.reach import Row
from warrenmq.admin.statistics.figures import Subject
from warrenmq.admin.statistics.observer import ClusterFigures
from warrenmq.management.call import Call


def message_stats(snapshot: ClusterFigures, *subjects: Subject) -> Row:
    """As in RabbitMQ, something that has had no traffic has no such field."""
    traffic = snapshot.traffic(*subjects)
    return {"message_stats": traffic} if traffic else {}


def add_samples(call: Call, subject: Hashable, lengths: Row, stats: Row | None) -> None:
    for kind, row in (("lengths", lengths), ("msg_rates", stats)):
        age_s, step_s = call.number(f"{kind}_age", 0), call.number(f"{kind}_incr", 0)
        if row and age_s and step_s:
            call.history.add_samples((kind, subject), row, age_s, step_s)
