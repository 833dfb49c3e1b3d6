"""A client for etcd's JSON gateway, over the local member's Unix socket."""

import asyncio
import os
from base64 import b64decode, b64encode
from pathlib import Path
from typing import Any, Final, NamedTuple

import aiohttp
from msgspec import DecodeError, json

from warrenmq.server.stores.errors import EtcdError

# Covers several elections, and ends before the change that waits for it times out.
REQUEST_TIMEOUT_S: Final = 3.0
# A request that was on its way to a leader that died is never answered, so it is sent again.
RESEND_AFTER_S: Final = 0.1
# A large request is given longer before that, so that resending does not swamp a slow disk.
RESEND_BYTES_PER_S: Final = 1024 * 1024
# The shortest limit on a socket's path among the systems that we run on.
SOCKET_PATH_MAX_BYTES: Final = 103

Json = dict[str, Any]


class ListedMember(NamedTuple):
    id: int
    url: str
    is_learner: bool


class EtcdClient:
    def __init__(self, socket: Path) -> None:
        address = str(socket)
        self._folder: int | None = None
        if len(os.fsencode(socket)) > SOCKET_PATH_MAX_BYTES and Path("/proc/self/fd").is_dir():
            self._folder = os.open(socket.parent, os.O_RDONLY)
            address = f"/proc/self/fd/{self._folder}/{socket.name}"
        self._session = aiohttp.ClientSession(connector=aiohttp.UnixConnector(address))

    async def close(self) -> None:
        await self._session.close()
        if self._folder is not None:
            os.close(self._folder)

    async def post(self, path: str, request: Json, timeout_s: float = REQUEST_TIMEOUT_S) -> Json:
        return await self._post(path, json.encode(request), timeout_s)

    async def post_with_resends(self, path: str, request: Json) -> Json:
        """Send a request that is safe to repeat until one of its copies is answered."""
        body = json.encode(request)
        pause_s = RESEND_AFTER_S + len(body) / RESEND_BYTES_PER_S
        loop = asyncio.get_running_loop()
        deadline = loop.time() + REQUEST_TIMEOUT_S + pause_s
        copies: list[asyncio.Task[Json]] = []
        try:
            while (left_s := deadline - loop.time()) > 0:
                copies.append(asyncio.create_task(self._post(path, body, left_s)))
                resend_at = loop.time() + pause_s
                while (wait_s := resend_at - loop.time()) > 0:
                    if not (open_copies := [copy for copy in copies if not copy.done()]):
                        await asyncio.sleep(wait_s)
                        break
                    await asyncio.wait(
                        open_copies, timeout=wait_s, return_when=asyncio.FIRST_COMPLETED
                    )
                    for copy in open_copies:
                        if copy.done() and not _is_transient(copy.exception()):
                            return copy.result()
            raise EtcdError("etcd did not answer: a majority of the voters may be out of reach")
        finally:
            for copy in copies:
                if not copy.cancel() and not copy.cancelled():
                    copy.exception()

    async def members(self) -> list[ListedMember]:
        # Before 3.5 the list is the local member's, so first have it catch up through a read.
        await self.post_with_resends("kv/range", {"key": field("head")})
        return [_member(item) for item in (await self.post("cluster/member/list", {}))["members"]]

    async def add_learner(self, url: str) -> int:
        reply = await self.post("cluster/member/add", {"peerURLs": [url], "isLearner": True})
        return _member(reply["member"]).id

    async def promote(self, member_id: int) -> None:
        await self.post("cluster/member/promote", {"ID": str(member_id)})

    async def move(self, member_id: int, url: str) -> None:
        await self.post("cluster/member/update", {"ID": str(member_id), "peerURLs": [url]})

    async def remove(self, member_id: int) -> None:
        await self.post("cluster/member/remove", {"ID": str(member_id)})

    async def hand_lead_to(self, member_id: int) -> None:
        """Does nothing unless the local member leads."""
        status = await self.post("maintenance/status", {})
        if status.get("leader") == status["header"]["member_id"]:
            await self.post("maintenance/transfer-leadership", {"targetID": str(member_id)})

    async def _post(self, path: str, body: bytes, timeout_s: float) -> Json:
        if self._session.closed:
            raise EtcdError("this node's etcd has been stopped")
        try:
            async with (
                asyncio.timeout(timeout_s),
                self._session.post(f"http://localhost/v3/{path}", data=body) as response,
            ):
                reply: Json = json.decode(await response.read())
        except TimeoutError:
            raise _TransientError("etcd did not answer in time") from None
        except (aiohttp.ClientError, OSError, DecodeError):
            raise EtcdError("this node's etcd is not running") from None
        if response.status != 200:
            kind = _TransientError if response.status >= 500 else EtcdError
            raise kind(f"etcd said: {reply.get('message', response.reason)}")
        return reply


class _TransientError(EtcdError):
    """A failure, such as a change of leader, after which the same request may soon succeed."""


def _is_transient(error: BaseException | None) -> bool:
    return isinstance(error, _TransientError)


def _member(item: Json) -> ListedMember:
    return ListedMember(int(item["ID"]), item["peerURLs"][0], item.get("isLearner", False))


def field(value: str | bytes) -> str:
    """A key or a value, as the gateway takes it."""
    return b64encode(value.encode() if isinstance(value, str) else value).decode()


def pairs(response: Json) -> dict[str, bytes]:
    """The keys and values in the answer to a range request, in key order."""
    return {
        b64decode(pair["key"]).decode(): b64decode(pair.get("value", ""))
        for pair in response.get("kvs", [])
    }
