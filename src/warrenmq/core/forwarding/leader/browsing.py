"""A leader's answers to one node's requests to search its queue, and for chosen messages."""

# Interpreted: `QueueSearch` and `QueueView` do the work for each message.

from collections.abc import Iterator
from typing import final

from warrenmq.core.catalog.records import Queue
from warrenmq.core.forwarding.browsing.records import BORROW
from warrenmq.core.forwarding.browsing.search import QueueSearch
from warrenmq.core.forwarding.browsing.view import QueueView
from warrenmq.core.forwarding.control import Browse, Browsed, Pick, Picks
from warrenmq.core.forwarding.leader.session import NodeSession
from warrenmq.core.forwarding.leader.sessions import NodeSessions
from warrenmq.core.log.message_batch import MessageBatch
from warrenmq.core.queues.rules import QueueRules
from warrenmq.core.replication.leader import LogLeader


@final
class BrowseRequests:
    """A leader that finds its log damaged gives no answer. It steps down, and the next is asked."""

    def __init__(
        self,
        queue: Queue,
        leader: LogLeader,
        rules: QueueRules,
        sessions: NodeSessions,
        session: NodeSession,
    ) -> None:
        self._leader = leader
        self._sessions = sessions
        self._session = session
        self._view = QueueView(queue, leader.log, rules)

    def search(self, browse: Browse) -> None:
        self._leader.runtime.in_slices(self._search_steps(browse))

    def pick(self, pick: Pick, is_committing: bool) -> bool:
        """Returns False if it has to be asked again."""
        leader, sessions, session = self._leader, self._sessions, self._session
        if sessions.is_busy:
            return False
        may_pick = pick.purpose != BORROW
        if not may_pick and leader.may_deliver:
            session.lingers = True
            sessions.add_recipient(session)
            may_pick = sessions.may_deliver()
            if not may_pick and is_committing:
                return False
        ids = pick.ids if may_pick else []
        wall_ms = leader.runtime.wall_ms()
        states, messages = self._view.pick(ids, pick.purpose, session.deliveries, wall_ms)
        sessions.release_if_idle(session)
        if leader.log.damaged:
            return True
        if may_pick and not states:
            return False
        batch = MessageBatch(messages)
        session.send(Picks(pick.request, states, batch), batch.weight())
        return True

    def _search_steps(self, browse: Browse) -> Iterator[None]:
        session = self._session
        if not session.is_open:
            return
        search = QueueSearch(self._view, browse.search)
        for _ in search.steps():
            yield
            if not session.is_open:
                return
        if not self._leader.log.damaged:
            session.send(Browsed(browse.request, search.result()), search.answer_bytes)
