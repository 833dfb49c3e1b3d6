"""Restores a backup: checks the file and the cluster, imports the definitions, loads each queue."""

import os
import secrets
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, Final

from msgspec import convert, json
from msgspec.structs import replace

from warrenmq.admin.backup.format import PARTS_PER_CALL, STREAM, RestoreTarget
from warrenmq.cli.ctl.backup import file
from warrenmq.cli.ctl.backup.contents import BackupContents, StoredSection, read_contents
from warrenmq.cli.ctl.backup.file import BackupFrame, BackupReader
from warrenmq.cli.ctl.backup.saving import CALL_SECONDS
from warrenmq.cli.ctl.interruption import interrupted
from warrenmq.cli.ctl.session import CtlSession, VerbError, failure, usage_error
from warrenmq.core.errors import BrokerError, PreconditionFailedError
from warrenmq.core.message.saved import SAVED_MESSAGES, SavedMessage
from warrenmq.core.streams.saved import SAVED_CHUNKS

_PROBLEMS_SHOWN: Final = 10
# The parameters that make a broker take messages from wherever their URIs say.
_LINKS: Final = ("shovel", "federation-upstream")
_GO_ON: Final = "Restore the same file again, without --replace, to go on where this stopped."


def load(ctl: CtlSession, path: Path, appends: bool, replaces: bool, only_checks: bool) -> None:
    try:
        if path.exists() and not path.is_file():
            raise usage_error(f"cannot read {path}: it is read twice, so it must be a regular file")
        opened = path.open("rb")
    except OSError as error:
        raise usage_error(f"cannot read {path}: {error.strerror}") from error
    try:
        with opened, ctl.progress("Checking the file") as update:
            reader = BackupReader(opened, str(path))
            contents = read_contents(reader)
            facts = {"file": str(path), "messages": contents.messages}
            text = f"The file is whole, and holds {contents.messages} messages."
            if only_checks:
                for link in _links_in(contents):
                    ctl.warn(f"{_title_of(link)} starts to move messages when it is restored")
            else:
                added = _Restore(ctl, reader, contents, update).run(appends, replaces)
                facts["added"] = added
                text = f"Restored the definitions and {added} messages."
                if before := contents.messages - added:
                    text += f" {before} had been restored before: --replace loads all again."
    except OSError as error:
        raise VerbError(os.EX_IOERR, f"cannot read {path}: {error.strerror}") from error
    ctl.show(facts, [] if ctl.silent else [text])


def _links_in(contents: BackupContents) -> list[dict[str, Any]]:
    entries = contents.definitions.get("parameters")
    return [
        entry
        for entry in (entries if isinstance(entries, list) else ())
        if isinstance(entry, dict) and entry.get("component") in _LINKS
    ]


def _title_of(link: dict[str, Any]) -> str:
    return f"{link['component']} '{link.get('name')}' of vhost '{link.get('vhost')}'"


def _move_to(contents: BackupContents, vhost: str, warn: Callable[[str], None]) -> None:
    if contents.head.vhost is None:
        raise usage_error("this is a backup of a whole cluster, so it cannot go into one vhost")
    for link in _links_in(contents) if vhost != contents.head.vhost else ():
        contents.definitions["parameters"].remove(link)
        warn(f"{_title_of(link)} is left out, as a copy would take the original's messages")
    for name, entries in contents.definitions.items():
        for entry in entries if isinstance(entries, list) else ():
            if isinstance(entry, dict):
                entry["name" if name == "vhosts" else "vhost"] = vhost
    for stored in contents.sections:
        stored.section = replace(stored.section, vhost=vhost)


def _batches(sections: list[StoredSection]) -> Iterator[list[StoredSection]]:
    for start in range(0, len(sections), PARTS_PER_CALL):
        yield sections[start : start + PARTS_PER_CALL]


class _Restore:
    def __init__(
        self,
        ctl: CtlSession,
        reader: BackupReader,
        contents: BackupContents,
        update: Callable[[str], None],
    ) -> None:
        self._ctl = ctl
        self._reader = reader
        self._contents = contents
        self._update = update
        self._sender = secrets.randbits(62)
        self._added = 0

    def run(self, appends: bool, replaces: bool) -> int:
        """Returns how many messages it has added."""
        if self._ctl.chosen_vhost is not None:
            _move_to(self._contents, self._ctl.chosen_vhost, self._ctl.warn)
        sections = [each for each in self._contents.sections if each.messages or replaces]
        targets = self._check(sections, may_hold_messages=appends or replaces)
        self._import_definitions()
        # All are marked before any is loaded, as what is restored may flow on into the others.
        new = [each for each, target in targets if replaces or target.restored is None]
        for batch in _batches(new):
            chosen = [each.section for each in batch]
            self._call("prepare_restore", backup=self._reader.id, sections=chosen, purge=replaces)
        try:
            # In reverse, so that a queue has its own messages before others feed it.
            for stored, target in reversed(self._inspect(sections)):
                self._warn_of_limits(stored, target)
                load = self._load_stream if stored.section.kind == STREAM else self._load
                load(stored, target.restored or 0)
        except KeyboardInterrupt:
            raise interrupted(f"interrupted after {self._added} messages. {_GO_ON}") from None
        except BrokerError as error:
            raise failure(f"{error}\nStopped after {self._added} messages. {_GO_ON}") from error
        return self._added

    def _check(
        self, sections: list[StoredSection], may_hold_messages: bool
    ) -> list[tuple[StoredSection, RestoreTarget]]:
        targets = self._inspect(sections)
        problems = [target.problem for _, target in targets if target.problem]
        occupied = [
            f"{stored.section.title} holds messages"
            for stored, target in targets
            if target.messages and target.restored is None and not may_hold_messages
        ]
        if lines := list(dict.fromkeys(problems + occupied)):
            rest = len(lines) - _PROBLEMS_SHOWN
            lines[_PROBLEMS_SHOWN:] = [f"and {rest} more"] if rest > 0 else []
            if occupied:
                lines.append("--append adds to what queues hold, and --replace purges them first.")
            raise failure("\n".join(["Nothing was restored.", *lines]))
        return targets

    def _inspect(self, sections: list[StoredSection]) -> list[tuple[StoredSection, RestoreTarget]]:
        targets: list[RestoreTarget] = []
        # Even with no section, as the call also refuses a cluster that is not ready for a restore.
        for batch in list(_batches(sections)) or [[]]:
            answer = self._call(
                "inspect_restore",
                backup=self._reader.id,
                sections=[each.section for each in batch],
                largest_body=self._contents.largest_body,
            )
            targets += convert(answer, list[RestoreTarget])
        return list(zip(sections, targets, strict=True))

    def _import_definitions(self) -> None:
        self._update("Importing the definitions")
        try:
            result = self._call(
                "import_definitions", content=json.encode(self._contents.definitions)
            )
        except PreconditionFailedError as error:
            raise VerbError(os.EX_DATAERR, str(error)) from error
        for warning in result["warnings"]:
            self._ctl.warn(warning)

    def _warn_of_limits(self, stored: StoredSection, target: RestoreTarget) -> None:
        to_come = stored.messages - (target.restored or 0)
        length, size = target.max_length, target.max_length_bytes
        is_long = length is not None and target.messages + to_come > length
        if to_come and (is_long or (size is not None and stored.body_bytes > size)):
            self._ctl.warn(f"{stored.section.title} will pass its limit, and drop its oldest")

    def _load(self, stored: StoredSection, restored: int) -> None:
        position, frames = 0, islice(self._reader.frames(stored.offset), 1, None)
        while restored < stored.messages and position < stored.messages:
            frame = next(frames)
            if frame.kind == file.PIECE:
                continue
            messages = SAVED_MESSAGES.decode(frame.payload)
            if position >= restored:
                if messages[-1].size > len(messages[-1].body):
                    self._stage(messages[-1], frames)
                self._call(
                    "restore_messages",
                    backup=self._reader.id,
                    section=stored.section,
                    position=position,
                    data=frame.payload,
                    sender=self._sender,
                )
                self._added += len(messages)
                self._update(f"Restoring: {self._added} messages")
            position += len(messages)

    def _load_stream(self, stored: StoredSection, restored: int) -> None:
        position, frames = 0, islice(self._reader.frames(stored.offset), 1, None)
        while restored < stored.messages and position < stored.messages:
            frame = next(frames)
            end = position + SAVED_CHUNKS.decode(frame.payload).messages
            if end >= restored:
                self._call(
                    "restore_chunks",
                    backup=self._reader.id,
                    section=stored.section,
                    position=position,
                    data=frame.payload,
                )
                self._added += end - max(position, restored)
                self._update(f"Restoring: {self._added} messages")
            position = end

    def _stage(self, message: SavedMessage, frames: Iterator[BackupFrame]) -> None:
        offset, piece = 0, message.body or next(frames).payload
        while piece:
            arguments = {"size": message.size, "offset": offset, "piece": piece}
            self._call("stage_body", sender=self._sender, **arguments)
            offset += len(piece)
            piece = next(frames).payload if offset < message.size else b""

    def _call(self, action: str, /, **arguments: object) -> Any:
        return self._ctl.call(action, CALL_SECONDS, **arguments)
