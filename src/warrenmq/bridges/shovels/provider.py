"""Keeps one bridge for each `shovel` parameter."""

# Interpreted: it is not on a message's path.

import logging
from collections.abc import Iterator

from msgspec import json

from warrenmq.bridges.bridge import BridgeKey
from warrenmq.bridges.service import BridgeService
from warrenmq.bridges.shovels.definition import parse_shovel
from warrenmq.bridges.shovels.shovel import Shovel
from warrenmq.bridges.uris import BridgeUri
from warrenmq.core.catalog.commands.bridges import SHOVEL
from warrenmq.core.catalog.records import Parameter
from warrenmq.core.catalog.state import Change
from warrenmq.core.errors import BrokerError

log = logging.getLogger(__name__)


def check(parameter: Parameter) -> list[BridgeUri]:
    definition = parse_shovel(json.decode(parameter.json))
    return [*definition.source.uris, *definition.destination.uris]


def provide(service: BridgeService) -> None:
    broker = service.broker

    def follow(names: list[tuple[str, str]]) -> Iterator[None]:
        for vhost, name in names:
            _follow(service, BridgeKey(SHOVEL, vhost, name))
            yield

    def catalog_changed(changes: list[Change]) -> None:
        names = [
            (record.vhost, record.name)
            for old, new in changes
            if isinstance(record := new or old, Parameter) and record.component == SHOVEL
        ]
        if names:
            broker.runtime.in_slices(follow(names))

    broker.catalog.watch(catalog_changed)
    broker.runtime.in_slices(follow(list(broker.catalog.parameters.get(SHOVEL, {}))))


def _follow(service: BridgeService, key: BridgeKey) -> None:
    parameter = service.broker.catalog.parameters.get(SHOVEL, {}).get((key.vhost, key.name))
    if parameter is None:
        service.drop(key)
        return
    try:
        definition = parse_shovel(json.decode(parameter.json), service.is_predeclared)
    except BrokerError as error:
        # A node of a later release may have accepted it.
        log.warning("this node cannot run %s: %s", key, error)
        service.drop(key)
    else:
        service.want(Shovel(service.broker, parameter, definition).spec())
