"""Many requests at once cost the node bounded work and descriptors."""

import asyncio
import socket
from contextlib import AsyncExitStack
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest
from aiohttp import web

from warrenmq.management import listing, server
from warrenmq.management.errors import HttpError
from warrenmq.management.metrics import endpoint


def test_the_node_runs_between_two_slow_patterns():
    events = []

    def name_of(item):
        events.append("match")
        asyncio.get_running_loop().call_soon(events.append, "other work")
        return item

    async def ask_together():
        call = SimpleNamespace(
            query={"name": "(a+)+[bc]"}, flag=lambda _: True, regex_lock=asyncio.Lock()
        )
        asks = [listing.lazy_listing(call, ["a" * 60], name_of, dict) for _ in range(3)]
        return await asyncio.gather(*asks, return_exceptions=True)

    assert [type(each) for each in asyncio.run(ask_together())] == [HttpError] * 3
    assert events == ["match", "other work"] * 3


def test_the_oldest_connection_makes_room(monkeypatch):
    monkeypatch.setattr(server, "_CONNECTIONS_MAX", 2)

    async def is_served(reader, writer):
        writer.write(b"HEAD / HTTP/1.1\r\nHost: test\r\n\r\n")
        return (await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 404")

    async def crowd():
        async with asyncio.timeout(30), AsyncExitStack() as undo:
            listener = undo.enter_context(socket.create_server(("127.0.0.1", 0)))
            await server._listen(undo, web.Application(), [(listener, None)])
            clients = []
            for _ in range(3):
                reader, writer = await asyncio.open_connection(*listener.getsockname())
                undo.callback(writer.close)
                clients.append((reader, writer))
                assert await is_served(reader, writer)
            assert await clients[0][0].read() == b""
            assert await is_served(*clients[1])

    asyncio.run(crowd())


def test_nothing_is_read_for_a_scraper_that_has_left(monkeypatch):
    monkeypatch.setattr(endpoint, "read_node", AsyncMock())
    with pytest.raises(web.HTTPRequestTimeout):
        asyncio.run(endpoint._serve(Mock(), asyncio.Lock(), Mock(), Mock(transport=None)))
    endpoint.read_node.assert_not_called()
