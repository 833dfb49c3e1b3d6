"""Feature flags."""

from typing import Final

from warrenmq.admin import feature_flags
from warrenmq.management.call import Call
from warrenmq.management.listing import listing
from warrenmq.management.routes import HttpRoutes
from warrenmq.management.rules import ADMINISTRATOR, MANAGEMENT

routes: Final = HttpRoutes()


@routes(MANAGEMENT, "GET", "feature-flags")
async def list_feature_flags(call: Call) -> object:
    return await listing(call, await feature_flags.list_feature_flags(call.node))


@routes(ADMINISTRATOR, "PUT", "feature-flags/{name}/enable")
async def enable_feature_flag(call: Call) -> None:
    await feature_flags.enable_feature_flag(call.node, call.name)
