"""The kinds of value in rabbitmq.conf. Each reader raises `ValueError` with what it expected."""

import ipaddress
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Final

from warrenmq.server.links.names import full_name, parse_port

_SIZE: Final = re.compile(r"([0-9]{1,20}) ?(?:([kmgt])(i?)b?|b)?", re.IGNORECASE | re.ASCII)


def text(value: str) -> str:
    if not value or not value.isprintable():
        raise ValueError("expected some printable text, in UTF-8")
    return value


def one_of(*choices: str) -> Callable[[str], str]:
    def read(value: str) -> str:
        for choice in choices:
            if value.lower() == choice.lower():
                return choice
        raise ValueError(f"{value!r} is not one of {', '.join(choices)}")

    return read


def boolean(value: str) -> bool:
    return one_of("true", "false")(value) == "true"


def integer(lowest: int, highest: int) -> Callable[[str], int]:
    def read(value: str) -> int:
        if not re.fullmatch(r"[0-9]{1,20}", value) or not lowest <= int(value) <= highest:
            raise ValueError(f"{value!r} is not a whole number from {lowest} to {highest}")
        return int(value)

    return read


def number(highest: int) -> Callable[[str], float]:
    def read(value: str) -> float:
        if not re.fullmatch(r"[0-9]*\.?[0-9]+", value) or float(value) > highest:
            raise ValueError(f"{value!r} is not a number from 0 to {highest}, such as 0.4")
        return float(value)

    return read


def size(value: str) -> int:
    match = _SIZE.fullmatch(value)
    if not match:
        raise ValueError(f"{value!r} is not a size, such as 50000, 200MB or 2GiB")
    digits, unit, binary = match.groups()
    power = "kmgt".index(unit.lower()) + 1 if unit else 0
    return int(int(digits) * (1024 if binary else 1000) ** power)


def ip_address(value: str) -> str:
    if value == "localhost":
        return "127.0.0.1"
    try:
        return str(ipaddress.ip_address(value.removeprefix("[").removesuffix("]")))
    except ValueError:
        raise ValueError(f"{value!r} is not an IP address") from None


def endpoint(value: str) -> tuple[str | None, int]:
    """A port on every interface, or `ip:port`."""
    host, colon, port = value.rpartition(":")
    return ip_address(host) if colon else None, parse_port(port)


def pattern(value: str) -> str:
    try:
        re.compile(value)
    except (re.error, OverflowError) as error:
        raise ValueError(f"{value!r} is not a regular expression: {error}") from None
    return value


def node_name(value: str) -> str:
    """`prefix@host`, perhaps with a port."""
    name, colon, port = value.partition(":")
    return f"{full_name(name)}:{parse_port(port)}" if colon else full_name(name)


def existing_path(value: str) -> Path:
    """A folder or a file."""
    return Path(value) if value and os.path.isdir(value) else existing_file(value)


def existing_file(value: str) -> Path:
    try:
        Path(value).open("rb").close()
    except OSError as error:
        raise ValueError(f"cannot read {value!r}: {error.strerror}") from None
    return Path(value)
