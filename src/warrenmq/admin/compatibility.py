"""RabbitMQ's version, units and protocol names, as tools expect them."""

from typing import Final

# Tools choose their parsers by it, so it is the version that we are compatible with.
RABBITMQ_VERSION: Final = "3.13.7"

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
