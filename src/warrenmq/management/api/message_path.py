"""Where a message would go."""

from typing import Any, Final

from msgspec import Struct

from warrenmq.admin.message_path import MessagePath, message_of, path_of
from warrenmq.admin.requests import authorized
from warrenmq.management.call import Call, existing
from warrenmq.management.routes import HttpRoutes
from warrenmq.management.rules import MANAGEMENT
from warrenmq.management.tables import properties_from

routes: Final = HttpRoutes()


class _Probe(Struct):
    routing_key: str
    properties: dict[str, Any] = {}


@routes(MANAGEMENT, "POST", "exchanges/{vhost}/{exchange}/route")
async def find_path(call: Call) -> MessagePath:
    """For a user who may publish that message."""
    given, session = call.body(_Probe), call.session
    existing(call.catalog.exchanges, (call.vhost, call.exchange))
    properties = properties_from(given.properties)
    message, keys = message_of(call.node, call.exchange, given.routing_key, properties)

    def check() -> None:
        session.check("write", "exchange", call.exchange)
        for key in keys:
            session.check_topic("write", call.exchange, key)

    await authorized(check)
    return await path_of(call.node, call.vhost, call.exchange, message, keys)
