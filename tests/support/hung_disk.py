"""The benchmarks' disk that hangs on request, and the mark for tests that use it."""

import sys

import pytest

from benchmarks.hung_disk import HangableDisk

__all__ = ["HangableDisk", "needs_linux"]

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs LD_PRELOAD")
