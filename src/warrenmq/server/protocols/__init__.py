"""The protocols that a plugin switches on: a module for each, whose `start` wires it to a node."""

from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple

from warrenmq.core.broker.broker import Broker
from warrenmq.core.broker.clients import ConnectionFactory
from warrenmq.server.config.protocols import ProtocolSettings


class StartedProtocol(NamedTuple):
    connect: ConnectionFactory
    # Called once its connections are closed.
    stop: Callable[[], None]


def start_protocol(broker: Broker, settings: ProtocolSettings) -> StartedProtocol:
    started: StartedProtocol = import_module(f"{__name__}.{settings.name}").start(broker, settings)
    return started
