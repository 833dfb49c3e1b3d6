"""The relay that shows what the socket calls alone cost."""

import sys

import pytest

from benchmarks.socket_floor import SocketRelay


@pytest.mark.skipif(sys.platform != "linux", reason="the relay uses epoll")
def test_the_relay_compiles_moves_messages_and_stops(tmp_path):
    assert SocketRelay(tmp_path).cpu_us(queues=3, seconds=1) > 0
