"""Starts STOMP on a node. Nothing of it outlives a connection, or crosses a link."""

from functools import partial

from warrenmq.core.broker.broker import Broker
from warrenmq.core.broker.statistics import LoginCounts
from warrenmq.protocols.stomp.connection.connection import StompConnection
from warrenmq.protocols.stomp.settings import StompSettings
from warrenmq.server.config.protocols import ProtocolSettings
from warrenmq.server.protocols import StartedProtocol


def start(broker: Broker, settings: ProtocolSettings) -> StartedProtocol:
    assert isinstance(settings.own, StompSettings)
    broker.statistics.logins["stomp"] = LoginCounts()
    return StartedProtocol(partial(StompConnection, settings.own), lambda: None)
