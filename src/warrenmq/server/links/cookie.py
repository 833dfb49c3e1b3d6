"""Finding the cookie, the one secret that a cluster's nodes and `warrenctl` share."""

import hashlib
import os
import secrets
import string
import tempfile
from contextlib import suppress
from functools import cache
from ipaddress import ip_address
from pathlib import Path
from typing import Final, NamedTuple

from warrenmq.server.text_files import decode_text

COOKIE_VARIABLE: Final = "RABBITMQ_ERLANG_COOKIE"
_SYSTEM_COOKIE: Final = Path("/var/lib/rabbitmq/.erlang.cookie")
# Capital letters, as Erlang makes them; this many carry 150 bits.
_NEW_COOKIE_LETTERS: Final = 32
# The length of Erlang's own cookies, and fewer different letters than chance would give those.
_STRONG_LETTERS: Final = 20
_STRONG_VARIETY: Final = 7
# Changing the salt or the cost changes the key, and cuts a node off from its cluster. The cost
# slows down the guessing of a weak cookie, and takes about 40 ms at each start.
_SALT: Final = b"WarrenMQ cluster authority 1"
_SCRYPT_COST: Final = 2**14


class CookieError(Exception):
    """There is no usable cookie."""


class Cookie(NamedTuple):
    secret: bytes
    source: str

    def warnings(self, interface: str | None) -> list[str]:
        """For a node whose cluster port is on `interface`, or on all of them."""
        is_strong = len(self.secret) >= _STRONG_LETTERS and len(set(self.secret)) >= _STRONG_VARIETY
        if is_strong or (interface and ip_address(interface).is_loopback):
            return []
        return [
            f"the cookie in {self.source} is easy to guess, and whoever guesses it on the cluster "
            f"port is an administrator: use {_STRONG_LETTERS} or more random letters"
        ]

    def __repr__(self) -> str:
        return f"Cookie(from {self.source})"


def find_cookie(path: Path | None, create: bool = True) -> Cookie:
    """Look where RabbitMQ does. Only the last resort, `~/.erlang.cookie`, is ever created."""
    if path is not None:
        return _read(path)
    if secret := os.environ.get(COOKIE_VARIABLE, "").strip():
        return Cookie(os.fsencode(secret), COOKIE_VARIABLE)
    if os.access(_SYSTEM_COOKIE, os.R_OK):
        return _read(_SYSTEM_COOKIE)
    path = Path(os.path.expanduser("~/.erlang.cookie"))
    if create and not os.path.exists(path):
        create_cookie(path)
    return _read(path)


def create_cookie(path: Path) -> None:
    """Write a random cookie, unless a node that starts at the same moment is first."""
    letters = "".join(secrets.choice(string.ascii_uppercase) for _ in range(_NEW_COOKIE_LETTERS))
    try:
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix=path.name) as draft:
            draft.write(letters.encode())
            draft.flush()
            os.fchmod(draft.fileno(), 0o400)
            os.fsync(draft.fileno())
            with suppress(FileExistsError):
                os.link(draft.name, path)
    except OSError as error:
        raise CookieError(
            f"cannot create the cookie file {path}: {error.strerror}; "
            f"use --cookie-file or {COOKIE_VARIABLE}"
        ) from error


def _read(path: Path) -> Cookie:
    try:
        secret = decode_text(path.read_bytes()).strip()
    except OSError as error:
        raise CookieError(f"cannot read the cookie file {path}: {error.strerror}") from error
    except UnicodeError as error:
        raise CookieError(f"the cookie file {path} is not UTF-8 or UTF-16 text") from error
    if not secret:
        raise CookieError(f"the cookie file {path} is empty")
    return Cookie(secret.encode("utf-8", "surrogateescape"), str(path))


@cache
def stretched(secret: bytes) -> bytes:
    """The seed of every key that is derived from the cookie."""
    return hashlib.scrypt(secret, salt=_SALT, n=_SCRYPT_COST, r=8, p=1, dklen=48)
