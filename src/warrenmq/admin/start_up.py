"""The changes that a broker makes at each start, before any client gets in."""

import asyncio
import logging
from functools import partial
from pathlib import Path
from typing import Final

from msgspec import json

from warrenmq.admin.audit import current_actor
from warrenmq.admin.definitions.transfer import (
    apply_definitions,
    digest_of_definitions,
    read_definitions,
)
from warrenmq.admin.reach import outcome
from warrenmq.core.catalog.actors import INTERNAL
from warrenmq.core.catalog.commands.parameters import SetClusterName, SetGlobalParameter
from warrenmq.core.catalog.commands.topology import EVENT_EXCHANGE, DeclareEventExchange, SetDrained
from warrenmq.core.catalog.commands.vhosts import AddVhost
from warrenmq.core.catalog.draft import Command
from warrenmq.core.catalog.levels import LEVEL_0_2
from warrenmq.core.catalog.records import GlobalParameter, Vhost
from warrenmq.core.errors import BrokerError, UnavailableError
from warrenmq.server.broker import RunningBroker
from warrenmq.server.config.events import PLUGIN
from warrenmq.server.config.settings import Config

log = logging.getLogger(__name__)

_RETRY_SECONDS: Final = 1.0
# RabbitMQ's name for it. An import leaves it out.
_DIGEST_PARAMETER: Final = "imported_definition_hash_value"


async def apply_config(config: Config, broker: RunningBroker) -> None:
    """Waits out a cluster that cannot commit, as when its nodes start together."""
    current_actor.set(INTERNAL._replace(via="configuration"))
    while True:
        try:
            return await _apply(config, broker)
        except BrokerError as error:
            if not any(isinstance(each, UnavailableError) for each in (error, error.__cause__)):
                raise
            log.warning("waiting to apply the configuration: %s", error)
        await asyncio.sleep(_RETRY_SECONDS)


async def _apply(config: Config, broker: RunningBroker) -> None:
    # As in RabbitMQ, a restart ends maintenance.
    if broker.catalog.members[broker.peers.name].drained:
        await _change(broker, SetDrained(broker.peers.name, False))
    # Before the definitions, which may bind to it.
    await _declare_event_exchange(broker, config.events.vhost)
    if config.definitions is not None:
        await _load_definitions(broker, config.definitions, config.skips_unchanged_definitions)
    if config.cluster_name is not None:
        await _change(broker, SetClusterName(config.cluster_name))


async def _change(broker: RunningBroker, command: Command) -> None:
    await outcome(partial(broker.changes.submit, command, actor=current_actor.get()))


async def _declare_event_exchange(broker: RunningBroker, vhost: str | None) -> None:
    catalog = broker.catalog
    if vhost is None or broker.event_exchange is None:
        if any(catalog.is_source(name, EVENT_EXCHANGE) for name in catalog.vhosts):
            log.warning("%s gets no events from this node: enable %s", EVENT_EXCHANGE, PLUGIN)
        return
    if vhost not in catalog.vhosts:
        await _change(broker, AddVhost(Vhost(vhost)))
    if catalog.level < LEVEL_0_2:
        log.warning("%s is not declared until all feature flags are enabled", EVENT_EXCHANGE)
    elif (vhost, EVENT_EXCHANGE) not in catalog.exchanges and not catalog.is_being_deleted(vhost):
        await _change(broker, DeclareEventExchange(vhost))
    broker.event_exchange.keep_declared()


async def _load_definitions(broker: RunningBroker, path: Path, skips_unchanged: bool) -> None:
    if not skips_unchanged:
        await apply_definitions(broker, read_definitions(path))
        return
    # In the catalog, so that a node which joins later does not import the same file again.
    imported = GlobalParameter(_DIGEST_PARAMETER, json.encode(digest_of_definitions(path)))
    if broker.catalog.global_parameters.get(_DIGEST_PARAMETER) == imported:
        log.info("load_definitions: %s has not changed since it was imported", path)
        return
    await apply_definitions(broker, read_definitions(path))
    await _change(broker, SetGlobalParameter(imported))
