"""Writes small files so that a crash leaves either the old content or the new."""

import os
from pathlib import Path

from msgspec import Struct, json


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
