"""The names and values in error texts. Clients match on these, so they are RabbitMQ's."""

from warrenmq.core.message.tables import TYPE_NAMES, Field, split_array, split_table


def queue_name(vhost: str, name: str) -> str:
    return f"queue '{name}' in vhost '{vhost}'"


def exchange_name(vhost: str, name: str) -> str:
    return f"exchange '{name}' in vhost '{vhost}'"


def pid(node: str, *numbers: int) -> str:
    """Shaped like an Erlang process id, since scripts cut the node's name out of those."""
    return f"<{node}.{'.'.join(map(str, numbers))}>"


def type_name(field: Field) -> str:
    return TYPE_NAMES[field.tag]


def value_text(field: Field) -> str:
    return field.data.decode(errors="replace") if field.tag in "Sx" else _erlang_term(field)


def erlang_entries(table: bytes) -> list[str]:
    """Each like `{<<"x-max-length">>,signedint,3}`."""
    return [f"{{{erlang_binary(name)},{_typed_term(item)}}}" for name, item in split_table(table)]


def _erlang_term(field: Field) -> str:
    if field.tag in "Sx":
        return erlang_binary(field.data)
    if field.tag == "A":
        items = [f"{{{_typed_term(item)}}}" for item in split_array(field.data)]
    elif field.tag == "F":
        items = erlang_entries(field.data)
    else:
        return "undefined" if field.tag == "V" else str(field.value()).lower()
    return f"[{','.join(items)}]"


def _typed_term(field: Field) -> str:
    return f"{type_name(field)},{_erlang_term(field)}"


def erlang_binary(data: bytes) -> str:
    if data and data.isascii() and data.decode().isprintable():
        return f'<<"{data.decode()}">>'
    return f"<<{','.join(map(str, data))}>>"
