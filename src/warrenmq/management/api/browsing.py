"""Browsing a queue, and moving, copying, deleting or replaying chosen messages."""

from collections.abc import AsyncIterator
from typing import Annotated, Final

from aiohttp import hdrs, web
from msgspec import Meta, Struct

from warrenmq.admin import replay
from warrenmq.admin.browsing import listing, transfers
from warrenmq.admin.browsing.report import TransferReport
from warrenmq.admin.browsing.transfers import MessageChoice
from warrenmq.admin.reach import Row
from warrenmq.admin.requests import authorized
from warrenmq.core.forwarding.browsing.records import Criteria
from warrenmq.management.call import Call
from warrenmq.management.routes import HttpRoutes
from warrenmq.management.rules import MANAGEMENT

routes: Final = HttpRoutes()


class _Counted(Struct):
    count: Annotated[int, Meta(ge=0)] | None = None


class _Sending(MessageChoice, frozen=True):
    to: str

    def choice(self) -> MessageChoice:
        return MessageChoice(**{key: getattr(self, key) for key in MessageChoice.__struct_fields__})


@routes(MANAGEMENT, "GET", "queues/{vhost}/{name}/messages", "exchanges/{vhost}/{name}/messages")
async def browse(call: Call) -> Row:
    await _check_reading(call)
    return await listing.browse(
        call.node,
        call.vhost,
        call.name,
        Criteria(**{name: call.query.get(name, "") for name in Criteria.__struct_fields__}),
        call.query.get("after", ""),
        call.number("limit", listing.PAGE_MESSAGES),
        call.number("truncate", listing.PREVIEW_BYTES),
        _is_of_exchange(call),
    )


@routes(
    MANAGEMENT,
    "GET",
    "queues/{vhost}/{name}/messages/{id}/body",
    "exchanges/{vhost}/{name}/messages/{id}/body",
)
async def download(call: Call) -> web.Response:
    await _check_reading(call)
    # All are read first, so that a message that leaves meanwhile is an error and no short file.
    pieces: list[bytes] = []
    has_more = True
    while has_more:
        piece, has_more = await listing.body_piece(
            call.node, call.vhost, call.name, call.path["id"], len(pieces), _is_of_exchange(call)
        )
        pieces.append(piece)

    async def body() -> AsyncIterator[bytes]:
        for piece in pieces:
            yield piece

    # Never the message's own content type, which a browser might run.
    headers = {
        hdrs.CONTENT_TYPE: "application/octet-stream",
        hdrs.CONTENT_DISPOSITION: "attachment",
    }
    return web.Response(body=body(), headers=headers)


@routes(MANAGEMENT, "GET", "queues/{vhost}/{name}/dead-letters")
async def dead_letter_groups(call: Call) -> Row:
    await _check_reading(call)
    after = call.query.get("after", "")
    return await listing.dead_letter_groups(call.node, call.vhost, call.name, after)


@routes(MANAGEMENT, "POST", "queues/{vhost}/{name}/messages/move")
async def move(call: Call) -> TransferReport:
    await _check_sending(call)
    given = call.body(_Sending)
    return await transfers.move_messages(call.node, call.vhost, call.name, given.to, given.choice())


@routes(MANAGEMENT, "POST", "queues/{vhost}/{name}/messages/copy")
async def copy(call: Call) -> TransferReport:
    await _check_sending(call)
    given = call.body(_Sending)
    return await transfers.copy_messages(call.node, call.vhost, call.name, given.to, given.choice())


@routes(
    MANAGEMENT,
    "POST",
    "queues/{vhost}/{name}/messages/delete",
    "exchanges/{vhost}/{name}/messages/delete",
)
async def delete(call: Call) -> TransferReport:
    await _check_reading(call)
    if delayed := _is_of_exchange(call):
        # Reading an exchange takes nothing from others. Deleting it would, as this does.
        await authorized(lambda: call.session.check("configure", "exchange", call.name))
    choice = call.body(MessageChoice)
    return await transfers.delete_messages(call.node, call.vhost, call.name, choice, delayed)


@routes(MANAGEMENT, "POST", "queues/{vhost}/{name}/replay")
async def replay_dead_letters(call: Call) -> TransferReport:
    await _check_sending(call)
    given = call.body(dict[str, object])
    if given.keys() & MessageChoice.__struct_fields__ <= {"count"}:
        # Release 0.1.0 knew only `count`, and passed over any other field.
        choice = MessageChoice(count=call.body(_Counted).count)
    else:
        choice = call.body(MessageChoice)
    return await replay.replay(call.node, call.vhost, call.name, choice)


def _is_of_exchange(call: Call) -> bool:
    return call.pattern.startswith("exchanges/")


async def _check_reading(call: Call) -> None:
    if _is_of_exchange(call):
        await authorized(lambda: call.session.check("read", "exchange", call.name))
        # It shows what a binding for every key would get.
        await authorized(lambda: call.session.check_topic("read", call.name, b"#"))
    else:
        await authorized(lambda: call.session.open_queue(call.name))


async def _check_sending(call: Call) -> None:
    await _check_reading(call)
    # Putting a message straight into a queue is what the default exchange does.
    await authorized(lambda: call.session.check("write", "exchange", ""))
