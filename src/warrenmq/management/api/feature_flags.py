"""Feature flags and deprecated features."""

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


@routes(MANAGEMENT, "GET", "deprecated-features", "deprecated-features/used")
async def list_deprecated_features(call: Call) -> object:
    """What RabbitMQ deprecates, such as mirrored queues and RAM nodes, is fully supported here."""
    return await listing(call, [])
