"""A folder and a process group that are cleared away however this process ends.

Clean-up of our own would not run after SIGKILL, so two shells do it. The first leads the group, and
kills it when its input has a line or ends. The second, outside the group, removes the folder once
the first has died. Neither is in our group, so neither hears Ctrl-C.
"""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Final, NamedTuple

# When we die, the kernel sends a hang-up to the whole group if one of its members is frozen.
_KILL_GROUP: Final = "trap '' HUP TERM; read -r _; kill -KILL 0"
# A dying etcd may yet add a file, hence the attempts. `command -p` works whatever PATH is.
_REMOVE_FOLDER: Final = """trap '' HUP TERM; read -r _
for _ in 1 2 3 4 5; do command -p rm -rf -- "$1" 2>/dev/null && exit; command -p sleep 1; done"""


class Sandbox(NamedTuple):
    folder: Path
    process_group: int


@contextmanager
def sandbox() -> Iterator[Sandbox]:
    with _shell(_KILL_GROUP, subprocess.PIPE) as killer:
        assert killer.stdin is not None and killer.stdout is not None
        folder = Path(tempfile.mkdtemp(prefix="warrenmq-test-")).absolute()
        with _shell(_REMOVE_FOLDER, killer.stdout.fileno(), str(folder)):
            try:
                yield Sandbox(folder, killer.pid)
            finally:
                # Closing is not enough: a child that the test has forked holds the pipe too.
                with suppress(BrokenPipeError):
                    killer.stdin.write(b"\n")


def _shell(script: str, stdin: int, *arguments: str) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        ["/bin/sh", "-c", script, "warrenmq-sandbox", *arguments],
        bufsize=0,
        stdin=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        process_group=0,
    )
