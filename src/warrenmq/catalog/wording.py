"""How errors name things. Clients match on these texts, so they are RabbitMQ's."""

from warrenmq.amqp.tables import TYPE_NAMES, Field


def queue_name(vhost: str, name: str) -> str:
    return f"queue '{name}' in vhost '{vhost}'"


def exchange_name(vhost: str, name: str) -> str:
    return f"exchange '{name}' in vhost '{vhost}'"


def type_name(field: Field) -> str:
    return TYPE_NAMES[field.tag]


def value_text(field: Field) -> str:
    value = field.value()
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return field.data.decode(errors="replace")
    return "undefined" if value is None else str(value)


def erlang_binary(data: bytes) -> str:
    if data and data.isascii() and data.decode().isprintable():
        return f'<<"{data.decode()}">>'
    return f"<<{','.join(map(str, data))}>>"
