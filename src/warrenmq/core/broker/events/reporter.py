"""Where all of a node's events are reported."""

import logging
from typing import Protocol

from warrenmq.core.broker.events.audit import LOGIN_REFUSED, LimitedAudit, audit, without_tokens
from warrenmq.core.broker.events.changes import events_of
from warrenmq.core.catalog.actors import Actor
from warrenmq.core.catalog.state import Catalog, Change
from warrenmq.core.runtime import Runtime


class EventSink(Protocol):
    """The event exchange, which only a node that has the plugin enabled loads."""

    def is_bound(self) -> bool: ...

    def publish(self, key: str, fields: dict[str, object]) -> None: ...


class EventReporter:
    """Passes events on to the audit log, and to the event exchange if anything is bound to it."""

    def __init__(self, runtime: Runtime, catalog: Catalog, sink: EventSink | None = None) -> None:
        self._catalog = catalog
        self._sink = sink
        self._transient = LimitedAudit(runtime.call_later, "transient changes", logging.INFO)
        self._refusals = LimitedAudit(runtime.call_later, "refused logins", logging.WARNING)

    def is_wanted(self) -> bool:
        """Ask before building an event that only the exchange would get."""
        return self._sink is not None and self._sink.is_bound()

    def publish(self, key: str, fields: dict[str, object], actor: Actor | None = None) -> None:
        if self._sink is not None and self._sink.is_bound():
            blame = {"user_who_performed_action": actor.user} if actor else {}
            self._sink.publish(key, {**fields, **blame})

    def changed(self, actor: Actor, changes: list[Change]) -> None:
        for event in events_of(self._catalog, changes):
            if event.is_audited:
                write = self._transient.write if event.is_transient else audit
                write(event.key, actor, event.fields)
            if event.is_published:
                self.publish(event.key, event.fields, actor)

    def login_refused(self, actor: Actor, reason: str, details: dict[str, object]) -> None:
        """`actor` is who the client claimed to be. `details` are for the exchange only."""
        actor = actor._replace(user=without_tokens(actor.user))
        reason = without_tokens(reason)
        self._refusals.write(LOGIN_REFUSED, actor, {"reason": reason})
        self.publish(LOGIN_REFUSED, {**details, "name": actor.user, "error": reason})

    def access_refused(self, actor: Actor, reason: str) -> None:
        """The credentials were good, but not for that vhost or for the HTTP API."""
        self._refusals.write("user.access.refused", actor, {"reason": reason})

    def close(self) -> None:
        self._transient.end_window()
        self._refusals.end_window()
