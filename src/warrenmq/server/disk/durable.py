"""Whole writes, syncs, and replacing a small file so that a crash leaves the old or the new."""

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


def write_all(descriptor: int, parts: list[bytes]) -> None:
    for start in range(0, len(parts), _PARTS_PER_WRITE):
        some = parts[start : start + _PARTS_PER_WRITE]
        written = os.writev(descriptor, some)
        for part in some:
            while written < len(part):
                written += os.write(descriptor, memoryview(part)[written:])
            written -= len(part)
