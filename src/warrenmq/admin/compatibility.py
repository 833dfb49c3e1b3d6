"""RabbitMQ's version, units and protocol names, as tools expect them."""

from typing import Final

from warrenmq import RABBITMQ_VERSION as RABBITMQ_VERSION

# The units of a certificate check.
DAYS_IN: Final = {"days": 1, "weeks": 7, "months": 30, "years": 365}

_PROTOCOL_ALIASES: Final = {
    **dict.fromkeys(("amqp091", "amqp0.9.1", "amqp0-9-1", "amqp-0-9-1"), "amqp"),
    **dict.fromkeys(("amqps", "amqp+ssl"), "amqp/ssl"),
    "management": "http",
    "prometheus": "http/prometheus",
    "distribution": "clustering",
}


def listener_protocol(alias: str) -> str:
    return _PROTOCOL_ALIASES.get(alias.lower(), alias.lower())
