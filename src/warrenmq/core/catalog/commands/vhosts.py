"""Commands that add and delete virtual hosts, and what a new cluster starts with."""

from itertools import chain
from random import Random
from typing import Final

from msgspec.structs import replace

from warrenmq.core.catalog.checks import require_open_vhost, require_vhost
from warrenmq.core.catalog.commands.deletions import remove_vhost
from warrenmq.core.catalog.draft import Command, Draft
from warrenmq.core.catalog.passwords import hash_password
from warrenmq.core.catalog.records import Exchange, Permission, Record, User, Vhost
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.errors import PreconditionFailedError, UnavailableError, UnsupportedError

TRACE_EXCHANGE: Final = "amq.rabbitmq.trace"
_BUILT_IN_EXCHANGES: Final = {
    "": "direct",
    "amq.direct": "direct",
    "amq.fanout": "fanout",
    "amq.headers": "headers",
    "amq.match": "headers",
    TRACE_EXCHANGE: "topic",
    "amq.topic": "topic",
}


def seed_records(user: str, password: str, vhost: str, random: Random) -> list[Record]:
    """One virtual host, and an administrator who may do anything in it."""
    return [
        *_records_of(Vhost(vhost, description="Default virtual host")),
        User(user, hash_password(password.encode(), random), tags=("administrator",)),
        Permission(vhost, user, ".*", ".*", ".*"),
    ]


class AddVhost(Command, frozen=True, tag="AddVhost"):
    """If it exists, it takes the description, tags and queue type that are given."""

    vhost: Vhost

    def apply(self, draft: Draft) -> None:
        new = self.vhost
        if not 0 < len(new.name.encode()) <= 255:
            raise PreconditionFailedError("a virtual host's name must be 1 to 255 bytes long")
        if new.default_queue_type not in ("", "classic", "quorum"):
            raise UnsupportedError(
                f"the default queue type must be classic or quorum, not '{new.default_queue_type}'"
            )
        if draft.catalog.is_being_deleted(new.name):
            raise UnavailableError(f"virtual host '{new.name}' is still being deleted")
        old = draft.catalog.vhosts.get(new.name, new)
        merged = replace(
            old,
            description=new.description or old.description,
            tags=new.tags or old.tags,
            default_queue_type=new.default_queue_type or old.default_queue_type,
        )
        for record in _records_of(merged):
            draft.put(record)


class UpdateVhost(Command, frozen=True, tag="UpdateVhost"):
    """From level 2 on. What is None stays as it is."""

    name: str
    tags: tuple[str, ...] | None = None
    protected: bool | None = None
    tracing: bool | None = None

    def apply(self, draft: Draft) -> None:
        old = require_open_vhost(draft.catalog, self.name)
        tags = old.tags if self.tags is None else self.tags
        protected = old.protected if self.protected is None else self.protected
        tracing = old.tracing if self.tracing is None else self.tracing
        draft.put(replace(old, tags=tags, protected=protected, tracing=tracing))


class DeleteVhost(Command, frozen=True, tag="DeleteVhost"):
    name: str

    def apply(self, draft: Draft) -> None:
        vhost = require_vhost(draft.catalog, self.name)
        if vhost.protected:
            raise PreconditionFailedError(f"virtual host '{self.name}' is protected from deletion")
        remove_vhost(draft, vhost)

    def dependents(self, catalog: Catalog) -> int:
        sources = catalog.sources_in(self.name)
        bindings = sum(len(catalog.bindings_from(self.name, source)) for source in sources)
        named = chain(catalog.exchanges, catalog.permissions, catalog.topic_permissions)
        others = sum(key[0] == self.name for key in named)
        return bindings + 2 * len(catalog.queues_in(self.name)) + others


def _records_of(vhost: Vhost) -> list[Record]:
    return [
        vhost,
        *(
            Exchange(vhost.name, name, kind, internal=name == TRACE_EXCHANGE)
            for name, kind in _BUILT_IN_EXCHANGES.items()
        ),
    ]
