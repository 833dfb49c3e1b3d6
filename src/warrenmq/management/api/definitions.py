"""Export and import of definitions."""

import logging
from typing import Final
from urllib.parse import quote

from aiohttp import hdrs, web

from warrenmq.admin.definitions import transfer
from warrenmq.admin.reach import Row
from warrenmq.management.call import Call, json_response
from warrenmq.management.routes import LARGE_BODY_MAX_BYTES, HttpRoutes
from warrenmq.management.rules import ADMINISTRATOR

log = logging.getLogger(__name__)

routes: Final = HttpRoutes()

_PATHS: Final = ("definitions", "definitions/{vhost}", "all-configuration")


@routes(ADMINISTRATOR, "GET", *_PATHS)
async def export_definitions(call: Call) -> web.Response:
    reply = json_response(await transfer.export_definitions(call.node, call.path.get("vhost")))
    if name := quote(call.query.get("download", ""), safe="@"):
        reply.headers[hdrs.CONTENT_DISPOSITION] = f'attachment; filename="{name}"'
    return reply


@routes(ADMINISTRATOR, "POST", *_PATHS, body_max_bytes=LARGE_BODY_MAX_BYTES)
async def import_definitions(call: Call) -> Row | None:
    """RabbitMQ's tools expect no body, so the report must be asked for."""
    result = await transfer.import_definitions(call.node, call.content, call.path.get("vhost"))
    for warning in result["warnings"]:
        log.warning("definitions imported by %s: %s", call.user.name, warning)
    return result if call.flag("report") else None
