"""The keys of rabbitmq.conf for the event exchange and the audit log."""

import logging
from typing import Final, NamedTuple

from warrenmq.core.message.message import NAME_MAX_BYTES
from warrenmq.server.config import values
from warrenmq.server.config.file import ConfigFile
from warrenmq.server.config.logs import LEVELS

PLUGIN: Final = "rabbitmq_event_exchange"


class EventSettings(NamedTuple):
    # Of the event exchange. None if the plugin is not enabled.
    vhost: str | None
    audit_level: int


def event_settings(file: ConfigFile, default_vhost: str) -> EventSettings:
    level = file.take("log.audit.level", values.one_of(*LEVELS), None)
    audit_level = LEVELS[level] if level else logging.NOTSET
    if not file.plugin_enabled(PLUGIN):
        file.dismiss("event_exchange", f"the plugin {PLUGIN} is not enabled")
        return EventSettings(None, audit_level)
    return EventSettings(file.take("event_exchange.vhost", _vhost, default_vhost), audit_level)


def _vhost(value: str) -> str:
    if not 0 < len(value.encode()) <= NAME_MAX_BYTES:
        raise ValueError(f"expected a name of 1 to {NAME_MAX_BYTES} bytes")
    return value
