"""Whole reads and writes, syncs, and replacing a small file in one step, as a crash sees it."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Final

from msgspec import Struct, json

# macOS has no fdatasync.
sync_data: Final[Callable[[int], None]] = getattr(os, "fdatasync", os.fsync)
# IOV_MAX, on Linux and macOS.
_PARTS_PER_WRITE: Final = 1024


def write_json(path: Path, content: Struct) -> None:
    draft = path.with_name(f"{path.name}.new")
    draft.write_bytes(json.format(json.encode(content)) + b"\n")
    sync_path(draft)
    draft.replace(path)
    sync_path(path.parent)


def sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def open_private(path: str | Path, flags: int) -> int:
    return os.open(path, flags, 0o600)


def read_all(descriptor: int, offset: int, length: int) -> bytes:
    """Short only at the file's end. One call also stops before an error, which the next reports."""
    data = os.pread(descriptor, length, offset)
    while 0 < len(data) < length:
        rest = os.pread(descriptor, length - len(data), offset + len(data))
        if not rest:
            break
        data += rest
    return data


def write_all(descriptor: int, parts: list[bytes]) -> None:
    for start in range(0, len(parts), _PARTS_PER_WRITE):
        some = parts[start : start + _PARTS_PER_WRITE]
        written = os.writev(descriptor, some)
        for part in some:
            while written < len(part):
                written += os.write(descriptor, memoryview(part)[written:])
            written -= len(part)
