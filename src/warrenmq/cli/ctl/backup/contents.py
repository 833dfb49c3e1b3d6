"""Reads a whole backup file to check it, and notes where its sections are."""

from dataclasses import dataclass, field
from typing import Any

from msgspec import DecodeError, Struct, json, msgpack

from warrenmq.admin.backup.format import KINDS, STREAM, Section
from warrenmq.cli.ctl.backup import file
from warrenmq.cli.ctl.backup.file import BackupEnd, BackupFrame, BackupHead, BackupReader
from warrenmq.core.message.saved import SAVED_MESSAGES
from warrenmq.core.streams.saved import SAVED_CHUNKS

# What may come after each kind of frame, unless a body is unfinished.
_SUCCESSORS = {
    b"": (file.HEAD,),
    file.HEAD: (file.DEFINITIONS,),
    file.DEFINITIONS: (file.SECTION, file.END),
    **dict.fromkeys(
        (file.SECTION, file.MESSAGES, file.PIECE, file.CHUNKS),
        (file.MESSAGES, file.CHUNKS, file.SECTION, file.END),
    ),
}


class _AnySection(Struct):
    kind: str


@dataclass
class StoredSection:
    section: Section
    offset: int
    messages: int = 0
    body_bytes: int = 0


@dataclass
class BackupContents:
    head: BackupHead = field(default_factory=lambda: BackupHead("", 0, None))
    definitions: dict[str, Any] = field(default_factory=dict)
    sections: list[StoredSection] = field(default_factory=list)
    largest_body: int = 0

    @property
    def messages(self) -> int:
        return sum(each.messages for each in self.sections)


def read_contents(reader: BackupReader) -> BackupContents:
    contents, last_kind, missing_bytes = BackupContents(), b"", 0
    for frame in reader.frames():
        try:
            if frame.kind not in ((file.PIECE,) if missing_bytes else _SUCCESSORS[last_kind]):
                raise ValueError("a frame is out of place")
            if frame.kind == file.PIECE:
                missing_bytes -= len(frame.payload)
            elif frame.kind in (file.MESSAGES, file.CHUNKS):
                if (frame.kind == file.CHUNKS) != (contents.sections[-1].section.kind == STREAM):
                    raise ValueError("a frame is in a section of another kind")
                add = _add_chunks if frame.kind == file.CHUNKS else _add_messages
                missing_bytes = add(contents, frame)
            else:
                _add_record(contents, frame, reader)
            if missing_bytes < 0:
                raise ValueError("a body is longer than its message says")
        except (DecodeError, ValueError, RecursionError) as error:
            raise reader.refusal(f"is malformed at byte {frame.offset}: {error}") from None
        last_kind = frame.kind
    return contents


def _add_messages(contents: BackupContents, frame: BackupFrame) -> int:
    """Returns how much of the last one's body is still to come."""
    messages = SAVED_MESSAGES.decode(frame.payload)
    if not messages or any(each.size != len(each.body) for each in messages[:-1]):
        raise ValueError("a frame lacks a message or a body")
    sizes = [each.size for each in messages]
    contents.sections[-1].messages += len(sizes)
    contents.sections[-1].body_bytes += sum(sizes)
    contents.largest_body = max(contents.largest_body, *sizes)
    return sizes[-1] - len(messages[-1].body)


def _add_chunks(contents: BackupContents, frame: BackupFrame) -> int:
    saved = SAVED_CHUNKS.decode(frame.payload)
    contents.sections[-1].messages += saved.messages
    contents.sections[-1].body_bytes += sum(len(chunk.entries) for chunk in saved.chunks)
    return 0


def _add_record(contents: BackupContents, frame: BackupFrame, reader: BackupReader) -> None:
    if frame.kind == file.HEAD:
        contents.head = msgpack.decode(frame.payload, type=BackupHead)
    elif frame.kind == file.DEFINITIONS:
        contents.definitions = json.decode(frame.payload, type=dict[str, Any])
    elif frame.kind == file.SECTION:
        kind = msgpack.decode(frame.payload, type=_AnySection).kind
        if kind not in KINDS:
            raise reader.refusal(
                f"has a section of the kind '{kind[:40]}', which this WarrenMQ cannot restore: "
                f"use release {contents.head.release[:40]}, which wrote it, or a later one"
            )
        section = msgpack.decode(frame.payload, type=Section)
        contents.sections.append(StoredSection(section, frame.offset))
    else:
        end = msgpack.decode(frame.payload, type=BackupEnd)
        if end != BackupEnd(len({each.section for each in contents.sections}), contents.messages):
            raise ValueError("it does not hold what its end says")
