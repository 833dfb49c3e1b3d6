"""Exchanges."""

from functools import partial
from typing import Any, Final

from aiohttp import web
from msgspec import Struct

from warrenmq.admin.descriptions import describe_exchange
from warrenmq.admin.reach import Row
from warrenmq.admin.requests import perform
from warrenmq.admin.statistics.observer import ClusterFigures
from warrenmq.admin.values import table_of
from warrenmq.core.catalog.parts import DELAYED, hidden_queue_of
from warrenmq.core.catalog.records import Exchange
from warrenmq.management.api.copies import part_row
from warrenmq.management.api.figures import add_samples, message_stats
from warrenmq.management.call import Call, existing, stored
from warrenmq.management.listing import lazy_listing, with_columns
from warrenmq.management.routes import HttpRoutes
from warrenmq.management.rules import MANAGEMENT

routes: Final = HttpRoutes()


class _ExchangeBody(Struct):
    type: str = "direct"
    durable: bool = False
    auto_delete: bool = False
    internal: bool = False
    arguments: dict[str, Any] = {}


@routes(MANAGEMENT, "GET", "exchanges", "exchanges/{vhost}")
async def list_exchanges(call: Call) -> object:
    snapshot, vhosts = await call.snapshot(), set(call.vhosts())
    exchanges = [each for _, each in sorted(call.catalog.exchanges.items()) if each.vhost in vhosts]
    return await lazy_listing(
        call, exchanges, lambda each: each.name, lambda each: _row(call, snapshot, each)
    )


@routes(MANAGEMENT, "GET", "exchanges/{vhost}/{exchange}")
async def get_exchange(call: Call) -> Row:
    exchange = _find(call)
    row = _row(call, await call.snapshot(), exchange)
    add_samples(call, exchange, {}, row.get("message_stats"))
    return with_columns(call, row | {"incoming": [], "outgoing": []})


@routes(MANAGEMENT, "PUT", "exchanges/{vhost}/{exchange}")
async def declare_exchange(call: Call) -> web.Response:
    given = call.body(_ExchangeBody)
    flags = (given.durable, given.auto_delete, given.internal)
    exchange = Exchange(call.vhost, call.exchange, given.type, *flags, table_of(given.arguments))
    return stored(await perform(partial(call.session.declare_exchange, exchange)))


@routes(MANAGEMENT, "DELETE", "exchanges/{vhost}/{exchange}")
async def delete_exchange(call: Call) -> None:
    await perform(partial(call.session.delete_exchange, _find(call).name, call.flag("if-unused")))


def _row(call: Call, snapshot: ClusterFigures, exchange: Exchange) -> Row:
    policy = call.catalog.policy_of(exchange).policy
    row = {
        **describe_exchange(exchange),
        **({"policy": policy} if policy else {}),
        **message_stats(snapshot, ("exchange", exchange.vhost, exchange.name)),
    }
    if placement := call.catalog.placements.get(exchange.queue_id):
        kept = part_row(call, snapshot, hidden_queue_of(exchange), placement)
        if exchange.kind == DELAYED:
            row |= {"delayed": kept, "messages_delayed": kept.get("messages")}
        else:
            row["history"] = kept
    return row


def _find(call: Call) -> Exchange:
    return existing(call.catalog.exchanges, (call.vhost, call.exchange))
