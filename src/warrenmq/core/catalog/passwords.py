"""RabbitMQ's password hashes, so that users move over with their passwords unchanged.

A hash is base64 of a four-byte salt and the digest of that salt followed by the password.
"""

import hashlib
import hmac
from base64 import b64decode, b64encode
from random import Random
from typing import Final

from warrenmq.core.catalog.records import User
from warrenmq.core.errors import PreconditionFailedError

ALGORITHMS: Final = {
    "rabbit_password_hashing_sha256": "sha256",
    "rabbit_password_hashing_sha512": "sha512",
    "rabbit_password_hashing_md5": "md5",
}
DEFAULT_ALGORITHM: Final = "rabbit_password_hashing_sha256"

_SALT_BYTES: Final = 4


def hash_password(password: bytes, random: Random) -> str:
    return b64encode(_salted(DEFAULT_ALGORITHM, random.randbytes(_SALT_BYTES), password)).decode()


def password_matches(user: User, password: bytes) -> bool:
    """A blank password never matches, and nothing matches a user without one."""
    if not password or not user.password_hash:
        return False
    stored = b64decode(user.password_hash)
    given = _salted(user.hashing_algorithm, stored[:_SALT_BYTES], password)
    return hmac.compare_digest(given, stored)


def check_hash(password_hash: str, algorithm: str) -> None:
    """Refuse a hash that no password could match. The empty one stands for no password."""
    if algorithm not in ALGORITHMS:
        raise PreconditionFailedError(f"unknown password hashing algorithm '{algorithm}'")
    if password_hash and algorithm_of(password_hash) != algorithm:
        raise PreconditionFailedError(f"the password hash has the wrong length for {algorithm}")


def algorithm_of(password_hash: str) -> str | None:
    """The algorithm whose hashes have that length, if any."""
    try:
        size = len(b64decode(password_hash, validate=True)) - _SALT_BYTES
    except ValueError:
        raise PreconditionFailedError("the password hash is not valid Base64") from None
    fitting = (name for name, kind in ALGORITHMS.items() if hashlib.new(kind).digest_size == size)
    return next(fitting, None)


def _salted(algorithm: str, salt: bytes, password: bytes) -> bytes:
    return salt + hashlib.new(ALGORITHMS[algorithm], salt + password).digest()
