"""What holds a queue up."""

from typing import Final

from warrenmq.admin.reach import Row
from warrenmq.admin.why.report import why
from warrenmq.management.call import Call, existing
from warrenmq.management.listing import with_columns
from warrenmq.management.routes import HttpRoutes
from warrenmq.management.rules import MANAGEMENT, MONITORING

routes: Final = HttpRoutes()


@routes(MANAGEMENT, "GET", "queues/{vhost}/{name}/why")
async def explain_queue(call: Call) -> Row:
    existing(call.catalog.queues, (call.vhost, call.name))
    user = None if MONITORING.admits(call.user) else call.user.name
    report = await why(call.node, call.vhost, call.name, user)
    call.unreachable.update(report["unreachable"])
    return with_columns(call, report)
