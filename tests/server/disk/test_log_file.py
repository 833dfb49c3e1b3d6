"""The write-ahead log's file on a real disk."""

import errno
import fcntl
import os
from contextlib import closing
from random import Random

import pytest

from warrenmq.server.disk.log_file import LogFile

BLOCK = 4096


@pytest.fixture(params=["direct", "refused at the open", "refused at the write"])
def log(request, tmp_path, monkeypatch):
    def refusing(call, is_direct):
        def refuse(*arguments):
            if is_direct(*arguments):
                raise OSError(errno.EINVAL, "Invalid argument")
            return call(*arguments)

        return refuse

    def has_direct_flag(descriptor, *_):
        return fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_DSYNC

    if request.param == "refused at the open":
        monkeypatch.setattr(os, "open", refusing(os.open, lambda _, flags, *__: flags & os.O_DSYNC))
    elif request.param == "refused at the write":
        monkeypatch.setattr(os, "pwrite", refusing(os.pwrite, has_direct_flag))
    with closing(LogFile(tmp_path)) as log:
        yield log


def test_blocks_are_padded_with_zeros_whatever_was_written_before(log, tmp_path):
    large = [Random(seed).randbytes(size) for seed, size in enumerate([5, 2 << 20, 3 << 20, 0])]
    end = (5 << 20) + BLOCK
    log.write_blocks("1.wal", 0, end, large)
    log.write_blocks("1.wal", end, end + 3 * BLOCK, [b"a", b"b"])
    log.write_blocks("1.wal", end + BLOCK, end + 2 * BLOCK, [b"c"])
    expected = [(b"".join(large), end), (b"ab", BLOCK), (b"c", 2 * BLOCK)]
    assert (tmp_path / "1.wal").read_bytes() == b"".join(d.ljust(n, b"\0") for d, n in expected)
