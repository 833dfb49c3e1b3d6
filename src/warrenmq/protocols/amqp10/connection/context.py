"""What the sessions of one connection share."""

from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.broker.consuming.paced_output import PacedOutput
from warrenmq.core.broker.events.clients import ClientEvents
from warrenmq.core.broker.intake import Intake
from warrenmq.core.broker.session import VhostSession
from warrenmq.core.broker.throttle import BLOCKED, HOLDING, Throttle
from warrenmq.core.broker.work import WorkQueue
from warrenmq.core.runtime import Runtime
from warrenmq.protocols.amqp10.service import Amqp10Service

# Frames that wait behind a request to the cluster. Beyond this the client is not read.
HELD_MAX_BYTES: Final = 256 * 1024
# The same over all of a node's connections.
NODE_HELD_MAX_BYTES: Final = 32 * 1024 * 1024
# Transfers that were on their way when an alarm closed the windows. Likewise.
DURING_ALARM_MAX_BYTES: Final = 256 * 1024
# Settlements and frames, other than transfers, after which other connections have a turn.
COST_PER_TURN: Final = 8192


@final
class ConnectionContext:
    def __init__(
        self,
        service: Amqp10Service,
        session: VhostSession,
        runtime: Runtime,
        paced: PacedOutput,
        throttle: Throttle,
        intake: Intake,
        events: ClientEvents,
        frame_max: i64,
    ) -> None:
        self.service = service
        self.broker = service.broker
        self.session = session
        # The connection's own scope: a fault in what runs under it closes only the connection.
        self.runtime = runtime
        self.paced = paced
        self.output = paced.output
        self.throttle = throttle
        self.intake = intake
        self.events = events
        self.work = WorkQueue(runtime)
        # Of the frames that we send.
        self.frame_max = frame_max
        self.bytes_during_alarm: i64 = 0
        self._held_bytes: i64 = 0
        self._spent: i64 = 0

    def spend(self, cost: i64) -> None:
        self._spent += cost
        if self._spent >= COST_PER_TURN:
            self._spent = 0
            self.throttle.skip_turn()

    def count_held(self, size: i64) -> None:
        """`size` is negative once a frame's turn has come."""
        budgets = self.broker.intake
        self._held_bytes += size
        budgets.held_request_bytes += size
        if self._held_bytes == 0:
            self.throttle.release(HOLDING)
        elif self._held_bytes > HELD_MAX_BYTES or budgets.held_request_bytes > NODE_HELD_MAX_BYTES:
            self.throttle.hold(HOLDING)

    def count_during_alarm(self, size: i64) -> None:
        self.bytes_during_alarm += size
        if self.bytes_during_alarm > DURING_ALARM_MAX_BYTES:
            self.throttle.hold(BLOCKED)
