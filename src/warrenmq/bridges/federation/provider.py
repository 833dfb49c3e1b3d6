"""Works out from the catalog which federation links there should be. Every node does the same."""

# Interpreted: it only follows the catalog.

import logging
from collections.abc import Iterator
from typing import Final

from warrenmq.bridges.bridge import BridgeKey, BridgeSpec
from warrenmq.bridges.federation.bindings import BindingWatchers
from warrenmq.bridges.federation.exchanges import ExchangeLink
from warrenmq.bridges.federation.link import EXCHANGE_LINK, QUEUE_LINK
from warrenmq.bridges.federation.queues import QueueLink
from warrenmq.bridges.federation.upstreams import (
    UPSTREAM,
    UPSTREAM_SET,
    VhostUpstreams,
    read_set,
    read_upstream,
)
from warrenmq.bridges.service import BridgeService
from warrenmq.bridges.uris import BridgeUri
from warrenmq.core.catalog.records import Binding, Exchange, Parameter, Placement, Policy, Queue
from warrenmq.core.catalog.state import Change
from warrenmq.core.errors import PreconditionFailedError
from warrenmq.core.message.tables import find_field

# The kind of its links, its vhost and its name.
_Subject = tuple[str, str, str]
_COMPONENTS: Final = (UPSTREAM, UPSTREAM_SET)

log = logging.getLogger(__name__)


def check(parameter: Parameter) -> list[BridgeUri]:
    if parameter.component == UPSTREAM:
        return list(read_upstream(parameter).uris)
    read_set(parameter)
    return []


def provide(service: BridgeService) -> None:
    FederationPlanner(service).start()


class FederationPlanner:
    def __init__(self, service: BridgeService) -> None:
        self._service = service
        self._catalog = service.broker.catalog
        self._node = service.broker.peers.name
        self._runtime = service.broker.runtime
        self._watchers = BindingWatchers()
        # By vhost, for those that have any.
        self._upstreams: dict[str, VhostUpstreams] = {}
        self._links: dict[_Subject, set[BridgeKey]] = {}
        # What has yet to be looked at.
        self._stale_vhosts: set[str] = set()
        self._stale: set[_Subject] = set()
        self._is_planning = False

    def start(self) -> None:
        self._catalog.watch(self._catalog_changed)
        stored = [self._catalog.parameters.get(component, {}) for component in _COMPONENTS]
        self._catalog_changed([(None, each) for table in stored for each in table.values()])

    def _catalog_changed(self, changes: list[Change]) -> None:
        for old, new in changes:
            match old if new is None else new:
                case Binding() as binding:
                    self._watchers.tell(binding)
                case Parameter() as parameter if parameter.component in _COMPONENTS:
                    self._set_parameter(parameter, present=new is not None)
                case Policy(vhost=vhost) if vhost in self._upstreams:
                    self._stale_vhosts.add(vhost)
                case Exchange(vhost=vhost, name=name) if vhost in self._upstreams:
                    self._stale.add((EXCHANGE_LINK, vhost, name))
                case Queue(vhost=vhost, name=name, owner=None) if vhost in self._upstreams:
                    self._stale.add((QUEUE_LINK, vhost, name))
                case Placement(queue_id=queue_id):
                    queue = self._catalog.queues_by_id.get(queue_id)
                    if queue is not None and queue.vhost in self._upstreams:
                        self._stale.add((QUEUE_LINK, queue.vhost, queue.name))
        if (self._stale or self._stale_vhosts) and not self._is_planning:
            self._is_planning = True
            self._runtime.in_slices(self._plan())

    def _set_parameter(self, parameter: Parameter, present: bool) -> None:
        upstreams = self._upstreams.setdefault(parameter.vhost, VhostUpstreams())
        upstreams.remove(parameter)
        try:
            if present:
                upstreams.add(parameter)
        except PreconditionFailedError as error:
            # It was checked when it was set. Were it bad even so, it must not stop every node.
            log.warning("federation passes over a parameter: %r", str(error))
        if upstreams.is_empty():
            del self._upstreams[parameter.vhost]
        self._stale_vhosts.add(parameter.vhost)

    def _plan(self) -> Iterator[None]:
        while self._stale or self._stale_vhosts:
            if self._stale:
                self._plan_links(self._stale.pop())
            else:
                vhosts, self._stale_vhosts = self._stale_vhosts, set()
                for subject in self._subjects():
                    if subject[1] in vhosts:
                        self._stale.add(subject)
                    yield
            yield
        self._is_planning = False

    def _subjects(self) -> Iterator[_Subject]:
        yield from list(self._links)
        yield from ((EXCHANGE_LINK, *each) for each in list(self._catalog.exchanges))
        yield from ((QUEUE_LINK, *each) for each in list(self._catalog.queues))

    def _plan_links(self, subject: _Subject) -> None:
        specs = {spec.key: spec for spec in self._specs_for(*subject)}
        for key in self._links.pop(subject, set()) - specs.keys():
            self._service.drop(key)
        for spec in specs.values():
            self._service.want(spec)
        if specs:
            self._links[subject] = set(specs)

    def _specs_for(self, kind: str, vhost: str, name: str) -> list[BridgeSpec]:
        catalog, upstreams = self._catalog, self._upstreams.get(vhost)
        if upstreams is None:
            return []
        if kind == EXCHANGE_LINK:
            exchange = catalog.exchanges.get((vhost, name))
            if exchange is None or exchange.internal:
                return []
            named = upstreams.named_by(catalog.policy_of(exchange).definition)
            return [ExchangeLink(exchange, each, self._watchers).spec() for each in named]
        queue = catalog.queues.get((vhost, name))
        if queue is None or not _may_be_federated(queue):
            return []
        if catalog.placements[queue.id].leader != self._node:
            return []
        named = upstreams.named_by(catalog.policy_of(queue).definition)
        return [QueueLink(queue, each, self._node).spec() for each in named]


def _may_be_federated(queue: Queue) -> bool:
    """The queue of a downstream's link is not, nor one that is private to a connection."""
    is_internal = find_field(queue.arguments, b"x-internal-purpose") is not None
    return queue.owner is None and queue.kind.type != "stream" and not is_internal
