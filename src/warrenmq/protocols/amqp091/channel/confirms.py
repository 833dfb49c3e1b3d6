"""Publisher confirms: each tag is settled exactly once, and most of them by one cumulative ack."""

from typing import final

from mypy_extensions import i64

from warrenmq.core.broker.statistics import Traffic
from warrenmq.core.forwarding.proxy.publishing import Publisher
from warrenmq.core.runtime import Deferred, Runtime
from warrenmq.protocols.amqp091.codec.methods import BASIC_ACK, BASIC_NACK
from warrenmq.protocols.amqp091.connection.outbox import Outbox


@final
class Confirms(Publisher):
    """Queues answer in any order, as one needs an fsync or a mirror where another does not."""

    def __init__(self, runtime: Runtime, outbox: Outbox, channel: i64, traffic: Traffic) -> None:
        self._traffic = traffic
        self._runtime = runtime
        self._outbox = outbox
        self._channel = channel
        self._is_open = True
        self._report = Deferred(runtime, self.report)
        self._issued: i64 = 0
        # Every tag up to this one is settled.
        self._through: i64 = 0
        # Settled runs above that, from first tag to last and back. Runs rather than tags, so that
        # a queue that never answers does not make us remember everything published since.
        self._run_last: dict[int, int] = {}
        self._run_first: dict[int, int] = {}
        # For tags that went to several queues: the answers still due, and who was refused.
        self._answers_due: dict[int, int] = {}
        self._refused: set[int] = set()
        # Accepted and not reported yet: the count and the highest of those in order, and the rest.
        self._in_order: i64 = 0
        self._highest: i64 = 0
        self._early: list[int] = []

    def issue(self, queues: i64) -> i64:
        """The next tag, for a message that goes to that many queues."""
        self._issued += 1
        if queues > 1:
            self._answers_due[self._issued] = queues
        return self._issued

    def outstanding(self) -> i64:
        return self._issued - self._traffic.confirm

    def confirm(self, tag: i64, accepted: bool) -> None:
        try:
            self._confirm(tag, accepted)
        except Exception as error:
            # A later cumulative ack might claim this tag.
            self._is_open = False
            self._runtime.fail(error)

    def _confirm(self, tag: i64, accepted: bool) -> None:
        if self._answers_due and tag in self._answers_due:
            if not accepted:
                self._refused.add(tag)
            if not self._is_last_answer(tag):
                return
            accepted = tag not in self._refused
            self._refused.discard(tag)
        if not accepted:
            # At once, since a later cumulative ack would claim this tag too.
            self.report()
            self._send(BASIC_NACK, tag, False)
        elif tag == self._through + 1:
            self._in_order += 1
            self._highest = tag
        else:
            self._early.append(tag)
        self._settle(tag)
        self._report.request()

    def report(self) -> None:
        """Acknowledge all that has been accepted since the last report."""
        if self._early:
            self._report_early()
        else:
            self._report_in_order()

    def close(self) -> None:
        if self._is_open:
            self.report()
        self._is_open = False

    def _report_early(self) -> None:
        ahead: list[int] = []
        for tag in self._early:
            if tag > self._through:
                ahead.append(tag)
            else:
                self._in_order += 1
                self._highest = max(self._highest, tag)
        self._early.clear()
        self._report_in_order()
        for tag in sorted(ahead):
            self._send(BASIC_ACK, tag, False)

    def _report_in_order(self) -> None:
        if self._in_order != 0:
            self._send(BASIC_ACK, self._highest, self._in_order > 1)
            self._in_order = 0

    def _is_last_answer(self, tag: int) -> bool:
        due = self._answers_due.pop(tag) - 1
        if due != 0:
            self._answers_due[tag] = due
        return due == 0

    def _settle(self, tag: i64) -> None:
        self._traffic.confirm += 1
        last: i64 = tag
        if self._run_last and tag + 1 in self._run_last:
            last = self._run_last.pop(tag + 1)
            del self._run_first[last]
        if tag == self._through + 1:
            self._through = last
        else:
            first = self._run_first.pop(tag - 1, tag)
            self._run_last[first] = last
            self._run_first[last] = first

    def _send(self, method: i64, tag: i64, multiple: bool) -> None:
        if self._is_open:
            self._outbox.confirm(self._channel, method, tag, multiple)
