"""WebSocket around a protocol that echoes, spoken to by the library's own client."""

import asyncio
from contextlib import asynccontextmanager
from unittest.mock import Mock

import pytest
from websockets import ConnectionClosedError, InvalidStatus
from websockets.asyncio.client import connect

from warrenmq.server.config.protocols import WebSocketSettings
from warrenmq.server.websocket import FIRST_FRAME_MAX_BYTES, WebSocket


class Echo(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.transport.write(data)


@asynccontextmanager
async def echo_server(timeout_s=60, **settings):
    settings = WebSocketSettings("/ws", ("echo",), **settings)
    server = await asyncio.get_running_loop().create_server(
        lambda: WebSocket(Echo(), settings, timeout_s), "127.0.0.1", 0
    )
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        server.close()


def client(port, path="/ws", **options):
    return connect(f"ws://127.0.0.1:{port}{path}", proxy=None, **options)


def test_many_small_frames_arrive_whole_and_in_order():
    async def scenario():
        parts = [b"%d," % number for number in range(5000)]
        async with echo_server() as port, client(port, subprotocols=["other", "echo"]) as socket:
            assert socket.subprotocol == "echo"
            await socket.send(parts)
            await (await socket.ping())
            echoed = b""
            while len(echoed) < len(b"".join(parts)):
                echoed += await socket.recv()
            assert echoed == b"".join(parts)

    asyncio.run(scenario())


def test_text_frames_are_sent_only_for_what_is_text():
    async def scenario():
        async with echo_server(sends_text=True) as port, client(port) as socket:
            await socket.send("é".encode())
            assert await socket.recv() == "é"
            await socket.send(b"\xff")
            assert await socket.recv() == b"\xff"

    asyncio.run(scenario())


@pytest.mark.parametrize(("path", "status"), [("/other", 404), ("/ws", 400)])
def test_a_wrong_path_or_subprotocol_is_refused(path, status):
    async def scenario():
        async with echo_server(needs_subprotocol=True) as port:
            with pytest.raises(InvalidStatus, match=str(status)):
                await client(port, path)

    asyncio.run(scenario())


def test_a_large_frame_is_taken_only_from_a_client_that_has_been_answered():
    async def scenario():
        large = bytes(FIRST_FRAME_MAX_BYTES + 1)
        async with echo_server() as port:
            async with client(port) as known:
                await known.send(b"hello")
                await known.recv()
                await known.send(large)
                assert await known.recv() == large
            async with client(port) as stranger:
                with pytest.raises(ConnectionClosedError):
                    await stranger.send(large)
                    await stranger.recv()

    asyncio.run(scenario())


def test_a_socket_that_never_upgrades_is_dropped():
    async def scenario():
        async with echo_server(timeout_s=0.01) as port:
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            assert await reader.read() == b""
            writer.close()

    asyncio.run(scenario())


@pytest.mark.parametrize(
    "frame",
    [b"\x88\x80mask", b"\x82\xff" + (2**30).to_bytes(8) + b"mask"],
    ids=["close", "too large"],
)
def test_a_client_that_ends_and_takes_no_output_is_cut_off(frame):
    async def scenario():
        aborted = asyncio.Event()
        stuck = Mock(abort=aborted.set, is_closing=lambda: stuck.close.called)
        websocket = WebSocket(Echo(), WebSocketSettings("/ws", ()), timeout_s=0)
        websocket.connection_made(stuck)
        websocket.data_received(
            b"GET /ws HTTP/1.1\r\nHost: h\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
            b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: " + b"A" * 22 + b"==\r\n\r\n"
        )
        assert not stuck.close.called
        websocket.data_received(frame)
        assert stuck.close.called
        await asyncio.wait_for(aborted.wait(), 60)

    asyncio.run(scenario())
