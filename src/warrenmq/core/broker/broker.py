"""The services and budgets that all the clients of one node share, whatever their protocol."""

from typing import final

from warrenmq.core.broker.errors import LoginRefusedError
from warrenmq.core.broker.events.reporter import EventReporter, EventSink
from warrenmq.core.broker.exclusive import ExclusiveQueues
from warrenmq.core.broker.firehose import Firehose
from warrenmq.core.broker.intake import IntakeBudgets
from warrenmq.core.broker.output import UnsentBudgets
from warrenmq.core.broker.principal import Authenticator, Credentials, LoginCallback, Principal
from warrenmq.core.broker.quotas import Quotas
from warrenmq.core.broker.replies.direct import DirectReplies
from warrenmq.core.broker.routes import RouteCache
from warrenmq.core.broker.settings import ClientSettings
from warrenmq.core.broker.statistics import Statistics
from warrenmq.core.broker.tails import Tails
from warrenmq.core.broker.windows import Windows
from warrenmq.core.catalog.draft import Changes
from warrenmq.core.catalog.records import Owner, Queue
from warrenmq.core.catalog.state import Catalog, Change
from warrenmq.core.forwarding.service import QueueService
from warrenmq.core.members.peers import Peers
from warrenmq.core.message.scan import PropertyScan
from warrenmq.core.routing.router import Router
from warrenmq.core.runtime import Runtime


@final
class Broker:
    """Where a client starts: it logs in here, and then opens a `VhostSession`."""

    def __init__(
        self,
        runtime: Runtime,
        peers: Peers,
        catalog: Catalog,
        changes: Changes,
        router: Router,
        queues: QueueService,
        settings: ClientSettings,
        authenticator: Authenticator,
        event_exchange: EventSink | None = None,
    ) -> None:
        self.runtime = runtime
        self.peers = peers
        self.catalog = catalog
        self.changes = changes
        self.router = router
        self.queues = queues
        self.settings = settings
        self.authenticator = authenticator
        self.events = EventReporter(runtime, catalog, event_exchange)
        self.statistics = Statistics(catalog, peers.name)
        self.quotas = Quotas(runtime, peers, catalog)
        self.routes = RouteCache(catalog, router)
        self.firehose = Firehose(runtime, catalog, router, queues, peers.name, settings.frame_max)
        self.tails = Tails(runtime, router.taps)
        self.replies = DirectReplies(runtime, peers, catalog)
        self.scan = PropertyScan()
        self.intake = IntakeBudgets(
            runtime, settings.max_message_size, settings.client_memory_limits
        )
        self.unsent = UnsentBudgets(runtime, settings.client_memory_limits)
        self.windows = Windows(runtime)
        # Why publishers are blocked, while they are.
        self.alarm: str | None = None
        # How many offsets this node's clients have stored in streams since the alarm began.
        self.offsets_in_alarm = 0
        # By the number of their connection.
        self.exclusive_queues: dict[int, ExclusiveQueues] = {}
        self._last_connection = 0
        catalog.watch(self._catalog_changed)

    def new_connection(self) -> Owner:
        """Its identity in the cluster."""
        self._last_connection += 1
        return Owner(self.peers.name, self.peers.boot, self._last_connection)

    def log_in(self, credentials: Credentials, is_loopback: bool, done: LoginCallback) -> None:
        def answered(answer: Principal | LoginRefusedError) -> None:
            local_only = () if is_loopback else self.settings.loopback_users
            if isinstance(answer, Principal) and answer.name in local_only:
                answer = LoginRefusedError(f"user '{answer.name}' can only connect via localhost")
            done(answer)

        self.authenticator.authenticate(credentials, answered)

    def renew(self, principal: Principal, secret: bytes, done: LoginCallback) -> None:
        """As in RabbitMQ, a login that never expires takes any secret, and stays as it is."""

        def answered(answer: Principal | LoginRefusedError) -> None:
            if isinstance(answer, Principal) and answer.name != principal.name:
                answer = LoginRefusedError(f"it belongs to another user, '{answer.name}'")
            done(answer)

        if principal.expires_at_ms is None:
            done(principal)
        else:
            self.authenticator.renew(principal, secret, answered)

    def _catalog_changed(self, changes: list[Change]) -> None:
        for old, new in changes:
            if isinstance(old, Queue) and old.owner is not None and new is None:
                owned = self.exclusive_queues.get(old.owner.connection)
                if owned is not None:
                    owned.discard(old.id)
