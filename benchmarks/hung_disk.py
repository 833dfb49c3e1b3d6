"""A disk that hangs on request, for real processes: a preloaded library holds up their syncs."""

import subprocess
from pathlib import Path
from typing import Final

_SOURCE: Final = r"""
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static void wait_while_hung(void) {
    const char *flag = getenv("HUNG_DISK_FLAG");
    while (flag && access(flag, F_OK) == 0)
        usleep(20000);
}

int fsync(int descriptor) {
    wait_while_hung();
    return syscall(SYS_fsync, descriptor);
}

int fdatasync(int descriptor) {
    wait_while_hung();
    return syscall(SYS_fdatasync, descriptor);
}

ssize_t pwrite64(int descriptor, const void *data, size_t size, off64_t offset) {
    if (fcntl(descriptor, F_GETFL) & O_DSYNC)
        wait_while_hung();
    return syscall(SYS_pwrite64, descriptor, data, size, offset);
}
"""


class HangableDisk:
    """For a process started with `environment`. etcd makes its own system calls, and goes on."""

    def __init__(self, folder: Path, name: str = "disk") -> None:
        library = folder / "hung_disk.so"
        if not library.exists():
            command = ["cc", "-shared", "-fPIC", "-o", str(library), "-x", "c", "-"]
            subprocess.run(command, input=_SOURCE, text=True, check=True)
        self._flag = folder / f"{name}.hung"
        self.environment = {"LD_PRELOAD": str(library), "HUNG_DISK_FLAG": str(self._flag)}

    def hang(self) -> None:
        self._flag.touch()

    def resume(self) -> None:
        self._flag.unlink(missing_ok=True)
