"""Tells a federated queue's links when its consumers begin, or cease, to wait for messages."""

from typing import Final, final

from warrenmq.core.forwarding.control import Answer, AwaitIdleness
from warrenmq.core.forwarding.leader.session import NodeSession
from warrenmq.core.forwarding.leader.sessions import NodeSessions
from warrenmq.core.queues.rules import QueueRules
from warrenmq.core.runtime import Runtime, Timer

# A question is answered by then even if nothing has changed, so one that is abandoned goes away.
IDLENESS_WAIT_MAX_MS: Final = 10_000


@final
class IdlenessWatch:
    """A queue is *idle* while it has nothing ready, and a consumer that could take a message.

    A consumer of negative priority does not count. Links consume so, and would otherwise draw
    messages from broker to broker with no client to take them.
    """

    def __init__(self, runtime: Runtime, rules: QueueRules, sessions: NodeSessions) -> None:
        self._runtime = runtime
        self._rules = rules
        self._sessions = sessions
        self._waiting: dict[tuple[NodeSession, int], Timer] = {}
        # What all of those know.
        self._was_idle = False

    def is_watched(self) -> bool:
        return bool(self._waiting)

    def wait(self, session: NodeSession, question: AwaitIdleness) -> None:
        self.check()
        if question.was_idle != self._was_idle:
            session.send(Answer(question.request, int(self._was_idle)))
        else:
            asker = (session, question.request)
            timer = self._runtime.call_later(IDLENESS_WAIT_MAX_MS, lambda: self._time_out(asker))
            self._waiting[asker] = timer

    def check(self) -> None:
        is_idle = self._is_idle()
        if is_idle != self._was_idle:
            self._was_idle = is_idle
            for asker in list(self._waiting):
                self._answer(asker)

    def _time_out(self, asker: tuple[NodeSession, int]) -> None:
        self.check()
        if asker in self._waiting:
            self._answer(asker)

    def _answer(self, asker: tuple[NodeSession, int]) -> None:
        self._waiting.pop(asker).cancel()
        asker[0].send(Answer(asker[1], int(self._was_idle)))

    def _is_idle(self) -> bool:
        if self._rules.backlog.ready():
            return False
        consumer = self._rules.consumers.next
        if consumer is not None and consumer.priority >= 0:
            return True
        return any(session.may_ask_for_credit() for session in self._sessions.by_node.values())
