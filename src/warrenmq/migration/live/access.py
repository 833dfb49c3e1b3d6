"""Gives the new side the vhost, with its users, permissions, limits and policies, and its links."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any, Final

from msgspec import to_builtins

from warrenmq.admin.definitions.format import Definitions, ParameterEntry, parse_definitions
from warrenmq.admin.migration.format import DefinitionsResult, Remark
from warrenmq.client.errors import RefusedError
from warrenmq.migration.api import path_of
from warrenmq.migration.choices import MigrationChoices
from warrenmq.migration.definitions import (
    leave_out_guest,
    link_name,
    not_handed_over,
    read_definitions,
    take_out_links,
)
from warrenmq.migration.links import LinkHandover
from warrenmq.migration.live.side import LiveSide

# In the order in which they can be added, with the fields that tell one entry from another.
_SECTIONS: Final = {
    "users": ("name",),
    "vhosts": ("name",),
    "permissions": ("vhost", "user"),
    "topic_permissions": ("vhost", "user", "exchange"),
    "parameters": ("vhost", "component", "name"),
    "policies": ("vhost", "name"),
}
_EVERYTHING: Final = {"configure": ".*", "write": ".*", "read": ".*"}


class AccessCopier:
    """It only adds, and offers each entry once, so that it does not undo an operator's work."""

    def __init__(self, old: LiveSide, new: LiveSide, choices: MigrationChoices) -> None:
        self.left: list[Remark] = []
        # How long the old side last took to list its definitions.
        self.export_seconds = 0.0
        self._old = old
        self._new = new
        self._choices = choices
        self._offered: set[tuple[object, ...]] = set()
        self._links: list[ParameterEntry] = []
        self._links_left: dict[str, Remark] = {}

    @property
    def problems(self) -> list[Remark]:
        return self.left + list(self._links_left.values())

    async def copy(self) -> DefinitionsResult:
        started = time.monotonic()
        definitions = await read_definitions(self._old.broker, self._old.vhost)
        self.export_seconds = time.monotonic() - started
        self._links = take_out_links(definitions)
        adds_guest = self._choices.adds_guest
        notes = [] if adds_guest else await leave_out_guest(definitions, self._new.api)
        fresh = Definitions()
        for section in _SECTIONS:
            entries = getattr(definitions, section)
            setattr(fresh, section, [e for e in entries if _key(section, e) not in self._offered])
        keys = _keys_in(fresh)
        if not keys:
            return DefinitionsResult()
        is_new = not await self._new.has("vhosts", self._new.vhost)
        if self._new.cluster is None:
            result = await self._add_one_by_one(fresh)
        else:
            result = await self._new.cluster.import_definitions(fresh, dry_run=False)
        self._offered |= keys
        self.left += result.left_out
        result.notes += notes
        user = self._new.broker.url.user
        permission = ("permissions", self._new.vhost, user)
        if is_new and not await self._new.has(*permission):
            await self._new.api.change("PUT", path_of(*permission), _EVERYTHING)
            reason = "all are granted on the new side, so that this user can carry the messages"
            result.notes.append(Remark(f"permissions of '{user}'", reason))
        return result

    async def hand_over_links(
        self,
        on_done: Callable[[str], None],
        on_started: Callable[[], Awaitable[None]],
        stop: asyncio.Event,
    ) -> None:
        """Those that `copy` last found. One that had to stay is not tried again."""
        if not self._choices.hands_over_links:
            self._links_left = {link_name(link): not_handed_over(link) for link in self._links}
            return
        names = set(map(link_name, self._links))
        self._links_left = {name: each for name, each in self._links_left.items() if name in names}
        untried = [link for link in self._links if link_name(link) not in self._links_left]
        handover = LinkHandover(self._old.api, self._new.api, on_done, on_started)
        for remark in await handover.hand_over(untried, stop):
            self._links_left[remark.subject] = remark

    async def _add_one_by_one(self, definitions: Definitions) -> DefinitionsResult:
        """RabbitMQ's import overwrites, and stops at the first entry that it cannot take."""
        result = DefinitionsResult()
        existing = _keys_in(parse_definitions(await self._new.broker.definitions()))
        for section in _SECTIONS:
            for entry in getattr(definitions, section):
                key = _key(section, entry)
                if key in existing:
                    continue
                subject = f"{section.replace('_', ' ')} entry '{key[-1]}'"
                try:
                    if dropped := await self._add(section, _without_nulls(to_builtins(entry))):
                        result.left_out.append(Remark(f"part of {subject}", dropped))
                except RefusedError as error:
                    result.left_out.append(Remark(subject, str(error)))
                else:
                    result.added[section] = result.added.get(section, 0) + 1
        return result

    async def _add(self, section: str, entry: dict[str, Any]) -> str:
        """Returns what had to be left out of it."""
        try:
            await self._new.api.change("POST", "definitions", {section: [entry]})
        except RefusedError:
            # RabbitMQ 4 has no mirrored queues, and none has `ha-min-in-sync`.
            definition = entry.get("definition", {})
            kept = {key: value for key, value in definition.items() if not key.startswith("ha-")}
            if not kept or kept == definition:
                raise
            await self._add(section, entry | {"definition": kept})
            return f"not supported: {', '.join(sorted(definition.keys() - kept.keys()))}"
        return ""


def _key(section: str, entry: object) -> tuple[object, ...]:
    return section, *(getattr(entry, name) for name in _SECTIONS[section])


def _keys_in(definitions: Definitions) -> set[tuple[object, ...]]:
    return {_key(section, each) for section in _SECTIONS for each in getattr(definitions, section)}


def _without_nulls(entry: dict[str, Any]) -> dict[str, Any]:
    return {
        name: _without_nulls(value) if name == "metadata" else value
        for name, value in entry.items()
        if value is not None
    }
