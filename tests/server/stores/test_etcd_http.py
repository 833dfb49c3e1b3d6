import asyncio
import tempfile
from contextlib import asynccontextmanager, suppress

import pytest
import uvloop

from warrenmq.server.stores.etcd.http import IDLE_CONNECTIONS_MAX, UnixHttpClient

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
CHUNKED = b"HTTP/1.1 503 No\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n2\r\nbc\r\n0\r\n\r\n"


@asynccontextmanager
async def serving():
    """The client, and a queue with the server's end of the connection that each request came on."""
    requests, writers = asyncio.Queue(), []

    async def serve(reader, writer):
        writers.append(writer)
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while await reader.readuntil(b"\r\n\r\n{}"):
                requests.put_nowait(writer)
        writer.close()

    with tempfile.TemporaryDirectory() as folder:
        server = await asyncio.start_unix_server(serve, f"{folder}/socket")
        client = UnixHttpClient(f"{folder}/socket")
        try:
            yield client, requests
        finally:
            client.close()
            server.close()
            for writer in writers:
                writer.close()


async def begin(client, requests):
    return asyncio.create_task(client.post("/", b"{}")), await requests.get()


def test_replies_of_either_form_share_a_connection():
    async def scenario():
        async with serving() as ends:
            used = set()
            for sent, expected in [(OK, (200, b"ok")), (CHUNKED, (503, b"abc"))] * 2:
                reply, connection = await begin(*ends)
                connection.write(sent)
                assert await reply == expected
                used.add(connection)
            assert len(used) == 1

    uvloop.run(scenario())


@pytest.mark.parametrize("sent", [b"", OK[:-1], CHUNKED[:-5], b"no HTTP at all\r\n\r\n"])
def test_a_broken_reply_is_an_error_and_the_next_request_works(sent):
    async def scenario():
        async with serving() as ends:
            reply, connection = await begin(*ends)
            connection.write(sent)
            connection.close()
            with pytest.raises(ConnectionError):
                await reply
            reply, connection = await begin(*ends)
            connection.write(OK)
            assert await reply == (200, b"ok")

    uvloop.run(scenario())


def test_a_request_that_was_given_up_on_leaves_no_reply_for_the_next():
    async def scenario():
        async with serving() as ends:
            abandoned, first = await begin(*ends)
            abandoned.cancel()
            await asyncio.wait([abandoned])
            reply, second = await begin(*ends)
            assert second is not first
            await first.wait_closed()
            second.write(OK)
            assert await reply == (200, b"ok")

    uvloop.run(scenario())


def test_few_connections_outlast_a_burst():
    async def burst(ends):
        begun = [await begin(*ends) for _ in range(10)]
        for _, connection in begun:
            connection.write(OK)
        await asyncio.gather(*(reply for reply, _ in begun))
        return {connection for _, connection in begun}

    async def scenario():
        async with serving() as ends:
            assert len(await burst(ends) & await burst(ends)) == IDLE_CONNECTIONS_MAX

    uvloop.run(scenario())
