"""What the channels of one connection share."""

from typing import final

from warrenmq.core.broker.intake import Intake
from warrenmq.core.broker.session import VhostSession
from warrenmq.core.broker.throttle import Throttle
from warrenmq.core.broker.work import WorkQueue
from warrenmq.core.runtime import Runtime
from warrenmq.protocols.amqp091.connection.outbox import Outbox
from warrenmq.protocols.amqp091.connection.terms import Terms


@final
class ConnectionContext:
    def __init__(
        self,
        session: VhostSession,
        runtime: Runtime,
        terms: Terms,
        outbox: Outbox,
        throttle: Throttle,
        work: WorkQueue,
        intake: Intake,
    ) -> None:
        self.session = session
        # The connection's own scope: a fault in what runs under it closes only the connection.
        self.runtime = runtime
        self.terms = terms
        self.outbox = outbox
        self.throttle = throttle
        self.work = work
        self.intake = intake
