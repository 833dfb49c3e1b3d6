"""Bindings, with each queue's binding to the default exchange, which is not stored."""

from base64 import urlsafe_b64encode
from functools import partial
from hashlib import blake2b
from typing import Any, Final
from urllib.parse import quote, quote_plus

from aiohttp import hdrs, web
from msgspec import Struct

from warrenmq.admin.descriptions import describe_binding
from warrenmq.admin.reach import Row
from warrenmq.admin.requests import perform
from warrenmq.admin.slices import in_slices
from warrenmq.admin.values import readable, table_of
from warrenmq.core.catalog.checks import normal_binding
from warrenmq.core.catalog.records import Binding
from warrenmq.core.catalog.state import identity_of
from warrenmq.management.call import Call, existing
from warrenmq.management.listing import lazy_listing, with_columns
from warrenmq.management.routes import HttpRoutes
from warrenmq.management.rules import MANAGEMENT

routes: Final = HttpRoutes()

_BETWEEN: Final = (
    "bindings/{vhost}/e/{exchange}/q/{queue}",
    "bindings/{vhost}/e/{exchange}/e/{destination}",
)
_ONE: Final = tuple(f"{path}/{{key}}" for path in _BETWEEN)


class _BindingBody(Struct):
    routing_key: str = ""
    arguments: dict[str, Any] = {}


@routes(MANAGEMENT, "GET", "bindings", "bindings/{vhost}")
async def list_bindings(call: Call) -> object:
    vhosts = set(call.vhosts())
    sources = sorted(key for key in call.catalog.exchanges if key[0] in vhosts)
    bindings: list[Binding] = []
    async for vhost, source in in_slices(sources):
        bindings += _from(call, vhost, source)
    return await _listing(call, bindings)


@routes(MANAGEMENT, "GET", "exchanges/{vhost}/{exchange}/bindings/source")
async def list_bindings_from(call: Call) -> object:
    return await _listing(call, _from(call, call.vhost, call.exchange))


@routes(MANAGEMENT, "GET", "exchanges/{vhost}/{exchange}/bindings/destination")
async def list_bindings_to_exchange(call: Call) -> object:
    return await _listing(call, _to(call, call.exchange, to_queue=False))


@routes(MANAGEMENT, "GET", "queues/{vhost}/{name}/bindings")
async def list_bindings_to_queue(call: Call) -> object:
    return await _listing(call, _to(call, call.name, to_queue=True))


@routes(MANAGEMENT, "GET", *_BETWEEN)
async def list_bindings_between(call: Call) -> object:
    return await _listing(call, _between(call))


@routes(MANAGEMENT, "POST", *_BETWEEN)
async def bind(call: Call) -> web.Response:
    given, (destination, to_queue) = call.body(_BindingBody), _destination_of(call)
    key, arguments = given.routing_key.encode(), table_of(given.arguments)
    binding = Binding(call.vhost, call.exchange, destination, to_queue, key, arguments)
    await perform(partial(call.session.bind, binding))
    steps = (destination, _properties_key(normal_binding(binding)))
    location = "/".join(quote(step, safe="") for step in steps)
    return web.Response(status=201, headers={hdrs.LOCATION: location})


@routes(MANAGEMENT, "GET", *_ONE)
async def get_binding(call: Call) -> Row:
    return with_columns(call, _row(_find(call)))


@routes(MANAGEMENT, "DELETE", *_ONE)
async def unbind(call: Call) -> None:
    await perform(partial(call.session.unbind, _find(call)))


async def _listing(call: Call, bindings: list[Binding]) -> object:
    return await lazy_listing(call, bindings, lambda each: each.destination, _row)


def _from(call: Call, vhost: str, source: str) -> list[Binding]:
    if not source:
        return [_implicit(vhost, name) for name in sorted(call.catalog.queues_in(vhost))]
    return sorted(call.catalog.bindings_from(vhost, source), key=identity_of)


def _to(call: Call, name: str, to_queue: bool) -> list[Binding]:
    bindings = call.catalog.bindings_to(call.vhost, name, to_queue)
    if to_queue and (call.vhost, name) in call.catalog.queues:
        bindings.append(_implicit(call.vhost, name))
    return sorted(bindings, key=identity_of)


def _between(call: Call) -> list[Binding]:
    return [each for each in _to(call, *_destination_of(call)) if each.source == call.exchange]


def _destination_of(call: Call) -> tuple[str, bool]:
    return (call.path["queue"], True) if "queue" in call.path else (call.path["destination"], False)


def _find(call: Call) -> Binding:
    bindings = _between(call)
    # Tools often put the routing key where its encoded form belongs.
    by_key = {readable(each.routing_key): each for each in bindings if not each.arguments}
    by_key |= {_properties_key(each): each for each in bindings}
    return existing(by_key, call.path["key"])


def _implicit(vhost: str, queue: str) -> Binding:
    return Binding(vhost, "", queue, True, queue.encode())


def _row(binding: Binding) -> Row:
    return describe_binding(binding) | {"properties_key": _properties_key(binding)}


def _properties_key(binding: Binding) -> str:
    """The routing key, then a tilde and a hash if there are arguments, as in RabbitMQ."""
    key = quote_plus(binding.routing_key).replace("~", "%7E")
    if not binding.arguments:
        return key or "~"
    digest = blake2b(binding.arguments, digest_size=9).digest()
    return f"{key}~{urlsafe_b64encode(digest).decode()}"
