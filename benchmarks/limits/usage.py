"""What a node uses of memory and disk, as Linux counts it."""

from contextlib import suppress
from pathlib import Path

from warrenmq.testing.nodes import LocalNode


def reset_peak_memory(node: LocalNode) -> int:
    """Lowers the kernel's high-water mark to the present size, and returns that."""
    Path(f"/proc/{node.pid}/clear_refs").write_text("5")
    return peak_memory(node)


def peak_memory(node: LocalNode) -> int:
    return peak_memory_of(node.pid)


def peak_memory_of(pid: int) -> int:
    return 1024 * _counter(pid, "status", "VmHWM")


def bytes_written(node: LocalNode) -> int:
    """To files, in whole pages. A file system in memory counts none."""
    return _counter(node.pid, "io", "write_bytes")


def bytes_on_disk(node: LocalNode) -> int:
    total = 0
    for path in (node.data_dir / "messages").rglob("*"):
        with suppress(FileNotFoundError):
            total += 512 * path.stat().st_blocks
    return total


def checkpointed_at(node: LocalNode) -> int:
    with suppress(FileNotFoundError):
        return (node.data_dir / "messages" / "checkpoint").stat().st_mtime_ns
    return 0


def _counter(pid: int, file: str, name: str) -> int:
    lines = Path(f"/proc/{pid}/{file}").read_text().splitlines()
    return int(next(line for line in lines if line.startswith(f"{name}:")).split()[1])
