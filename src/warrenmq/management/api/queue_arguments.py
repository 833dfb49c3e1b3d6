"""Changing a live queue's arguments, undoing that, and the previews of both."""

from typing import Any, Final

from msgspec import Struct

from warrenmq.admin import queue_arguments
from warrenmq.admin.previews.report import Preview
from warrenmq.admin.requests import authorized
from warrenmq.management.call import Call
from warrenmq.management.routes import HttpRoutes
from warrenmq.management.rules import MANAGEMENT

routes: Final = HttpRoutes()

_PATH: Final = "queues/{vhost}/{name}/arguments"


class _Changes(Struct, forbid_unknown_fields=True):
    arguments: dict[str, Any]


@routes(MANAGEMENT, "PUT", _PATH, f"previews/{_PATH}")
async def change_arguments(call: Call) -> Preview | None:
    return await _change(call, call.body(_Changes).arguments, reset=False)


@routes(MANAGEMENT, "DELETE", _PATH, f"previews/{_PATH}")
async def reset_arguments(call: Call) -> Preview | None:
    return await _change(call, {}, reset=True)


async def _change(call: Call, arguments: dict[str, Any], reset: bool) -> Preview | None:
    change = (call.name, arguments, reset)
    await authorized(lambda: queue_arguments.check_may_change(call.session, *change))
    if call.pattern != _PATH:
        return await queue_arguments.preview_queue_arguments(call.node, call.vhost, *change)
    await queue_arguments.set_queue_arguments(call.node, call.vhost, *change)
    return None
