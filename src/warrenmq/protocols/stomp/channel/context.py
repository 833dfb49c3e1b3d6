"""What the parts of a channel share."""

from collections.abc import Callable
from typing import Final, final

from warrenmq.core.broker.consuming.paced_output import PacedOutput
from warrenmq.core.broker.events.clients import ClientEvents
from warrenmq.core.broker.intake import Intake
from warrenmq.core.broker.producer import Producer
from warrenmq.core.broker.routes import RoutedMessage
from warrenmq.core.broker.session import VhostSession
from warrenmq.core.broker.statistics import Traffic
from warrenmq.core.broker.throttle import Throttle
from warrenmq.core.broker.used_queues import UsedQueues
from warrenmq.core.broker.work import ChannelWork, WorkQueue
from warrenmq.core.runtime import Runtime
from warrenmq.protocols.stomp.codec.frames import Frame, receipt_frame
from warrenmq.protocols.stomp.connection.login import Terms
from warrenmq.protocols.stomp.connection.requests import Requests
from warrenmq.protocols.stomp.settings import StompSettings

# Its number in listings and events.
CHANNEL: Final = 1
# How long a close waits for the cluster to take in what the client did. A failover fits in this;
# after it, the client is answered and the work goes on without it.
CLOSE_PATIENCE_MS: Final = 5_000
# How many of the queues that it has declared a connection remembers. One more, and it starts anew.
DECLARED_MAX: Final = 10_000


@final
class ChannelContext:
    def __init__(
        self,
        runtime: Runtime,
        settings: StompSettings,
        terms: Terms,
        session: VhostSession,
        traffic: Traffic,
        events: ClientEvents,
        paced: PacedOutput,
        throttle: Throttle,
        intake: Intake,
        requests: Requests,
        fail: Callable[[Exception, bytes | None], None],
    ) -> None:
        """`fail` ends the connection. It takes the receipt that the cause had asked for."""
        self.runtime = runtime
        self.settings = settings
        self.terms = terms
        self.session = session
        self.traffic = traffic
        self.events = events
        self.paced = paced
        self.output = paced.output
        self.intake = intake
        self.requests = requests
        self.fail = fail
        self.topic_exchange = settings.default_topic_exchange.encode()
        self.used = UsedQueues(session.broker)
        self.work = ChannelWork(WorkQueue(runtime))
        self.producer = Producer(intake, throttle, self.used, self.work)
        # Where direct replies to this channel are sent, if it takes any.
        self.reply_name = b""
        self._declared: set[str] = set()

    def has_declared(self, queue: str) -> bool:
        """As in RabbitMQ, later frames need not repeat the headers that described the queue."""
        session = self.session
        return queue in self._declared and (session.vhost, queue) in session.broker.catalog.queues

    def note_declared(self, queue: str) -> None:
        if len(self._declared) >= DECLARED_MAX:
            self._declared.clear()
        self._declared.add(queue)

    def announce(self, routed: RoutedMessage) -> bool:
        """Show a message to taps, and send its direct replies. False if it must be refused."""
        self.session.show_publish(routed, CHANNEL)
        if self.session.send_replies(routed):
            return True
        self.traffic.drop_unroutable += 1
        # A node that is cut off may not have heard of the binding that would have matched.
        return self.session.broker.changes.is_current()

    def send_receipt(self, frame: Frame) -> None:
        """If the frame has asked for one."""
        receipt = frame.headers.get(b"receipt")
        if receipt is not None:
            self.output.answer(receipt_frame(receipt))

    def release(self) -> None:
        self.intake.congestion_cleared()
        self.session.close_channel(self.traffic)
        self.session.close()
        self.events.channel_closed(CHANNEL)
        self.events.closed({})
