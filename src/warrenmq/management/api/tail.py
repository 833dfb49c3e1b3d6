"""Tailing a queue or an exchange."""

from typing import Final

from msgspec import Struct

from warrenmq.admin.tail.cursor import BODY_BYTES, COUNT, SECONDS
from warrenmq.admin.tail.reading import TailPage, TailReader
from warrenmq.core.routing.taps import EXCHANGE, QUEUE
from warrenmq.management.call import Call
from warrenmq.management.routes import HttpRoutes
from warrenmq.management.rules import MANAGEMENT

routes: Final = HttpRoutes()

_PATHS: Final = ("queues/{vhost}/{name}/tail", "exchanges/{vhost}/{exchange}/tail")


class _TailLimits(Struct, forbid_unknown_fields=True):
    seconds: int = SECONDS
    count: int = COUNT
    truncate: int = BODY_BYTES


@routes(MANAGEMENT, "POST", *_PATHS)
async def start_tail(call: Call) -> TailPage:
    given = call.body(_TailLimits)
    return await _reader(call).start(given.seconds, given.count, given.truncate)


@routes(MANAGEMENT, "GET", *_PATHS)
async def read_tail(call: Call) -> TailPage:
    return await _reader(call).read(call.query.get("cursor", ""))


@routes(MANAGEMENT, "DELETE", *_PATHS)
async def stop_tail(call: Call) -> None:
    await _reader(call).stop(call.query.get("cursor", ""))


def _reader(call: Call) -> TailReader:
    kind, name = (EXCHANGE, call.exchange) if "exchange" in call.path else (QUEUE, call.name)
    return TailReader(call.node, call.vhost, kind, name, call.session)
