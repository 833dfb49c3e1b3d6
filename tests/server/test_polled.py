"""The transport for crowds keeps the loop's contract, and takes few sockets in a turn."""

import asyncio
import itertools
import select
import socket
from contextlib import ExitStack

import pytest
import uvloop

from warrenmq.server.polled import SOCKETS_PER_POLL, SocketPoller

pytestmark = pytest.mark.skipif(not hasattr(select, "epoll"), reason="needs epoll")

# More than the kernel holds for one socket.
LARGE = bytes(range(256)) * 16_384


class PolledEnd(asyncio.Protocol):
    def __init__(self, poller, stack):
        ours, self.peer = map(stack.enter_context, socket.socketpair())
        self.peer.setblocking(False)
        self.events = []
        poller.serve(ours, self)

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.events.append(data)

    def pause_writing(self):
        self.events.append("stalled")

    def resume_writing(self):
        self.events.append("drained")

    def connection_lost(self, exc):
        self.events.append("lost")

    async def has_seen(self, event):
        while event not in self.events:
            await asyncio.sleep(0)

    async def read_peer(self, size):
        data, loop = bytearray(), asyncio.get_running_loop()
        while len(data) < size and (part := await loop.sock_recv(self.peer, size - len(data))):
            data += part
        return data


def run(story, count=1):
    async def main():
        # Each poll seems to take a second.
        poller = SocketPoller(asyncio.get_running_loop(), itertools.count().__next__)
        with ExitStack() as stack:
            await asyncio.wait_for(story(*(PolledEnd(poller, stack) for _ in range(count))), 60)

    uvloop.run(main())


def test_a_crowd_that_leaves_at_once_is_taken_a_few_in_each_turn():
    async def story(*ends):
        for end in ends:
            end.peer.close()
        gone = 0
        while gone < len(ends):
            await asyncio.sleep(0)
            before, gone = gone, sum(end.events == ["lost"] for end in ends)
            assert gone - before <= SOCKETS_PER_POLL

    run(story, 3 * SOCKETS_PER_POLL)


def test_writes_keep_their_order_across_a_stall_and_a_close():
    async def story(end):
        end.transport.write(LARGE)
        end.transport.writelines([b"a", b"b"])
        assert end.events == ["stalled"]
        assert await end.read_peer(len(LARGE) + 2) == LARGE + b"ab"
        end.transport.write(LARGE)
        end.transport.close()
        assert await end.read_peer(2 * len(LARGE)) == LARGE
        await end.has_seen("lost")
        assert end.events == ["stalled", "drained", "stalled", "lost"]

    run(story)


def test_a_paused_socket_keeps_its_last_bytes_until_it_is_read_again():
    async def story(paused, other):
        paused.transport.pause_reading()
        for end in (paused, other):
            end.peer.send(b"last")
            end.peer.close()
        await other.has_seen("lost")
        assert paused.events == []
        paused.transport.resume_reading()
        await paused.has_seen("lost")
        assert paused.events == [b"last", "lost"]

    run(story, 2)


@pytest.mark.parametrize("is_aborted", [False, True])
def test_a_stalled_socket_can_be_ended_from_either_side(is_aborted):
    async def story(end):
        end.transport.pause_reading()
        end.transport.write(LARGE)
        (end.transport.abort if is_aborted else end.peer.close)()
        await end.has_seen("lost")
        end.transport.write(b"late")
        end.transport.resume_reading()
        end.transport.close()
        await asyncio.sleep(0)
        assert end.events == ["stalled", "lost"]

    run(story)
