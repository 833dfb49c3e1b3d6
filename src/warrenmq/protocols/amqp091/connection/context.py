"""What the channels of one connection share."""

from dataclasses import dataclass
from typing import final

from warrenmq.core.broker.events.clients import ClientEvents
from warrenmq.core.broker.intake import Intake
from warrenmq.core.broker.session import VhostSession
from warrenmq.core.broker.throttle import Throttle
from warrenmq.core.broker.work import WorkQueue
from warrenmq.core.runtime import Runtime
from warrenmq.protocols.amqp091.connection.outbox import Outbox
from warrenmq.protocols.amqp091.connection.terms import Terms


@final
@dataclass(eq=False)
class ConnectionContext:
    session: VhostSession
    # The connection's own scope: a fault in what runs under it closes only the connection.
    runtime: Runtime
    terms: Terms
    outbox: Outbox
    throttle: Throttle
    work: WorkQueue
    intake: Intake
    events: ClientEvents
