"""Decrypts the values that `rabbitmqctl encrypt_conf_value` and `encode` make."""

import base64
import hashlib
from pathlib import Path
from typing import Final

from warrenmq.server.config.erlang import Atom, Term, properties

PREFIX: Final = "encrypted:"

_KEY_BYTES: Final[dict[str, int]] = {"aes_128_cbc": 16, "aes_192_cbc": 24, "aes_256_cbc": 32}
_HASHES: Final = ("sha224", "sha256", "sha384", "sha512")
# The salt, the initialisation vector and a block are all this long.
_BLOCK_BYTES: Final = 16
# How Erlang's external format begins a binary and a string, and the size of the length after it.
_LENGTH_BYTES: Final = {b"\x83m": 4, b"\x83k": 2}


def decrypt(value: str, decoder: Term) -> str:
    """`decoder` is advanced.config's `config_entry_decoder`. Raises `ValueError`."""
    from cryptography.hazmat.primitives import ciphers, padding

    options = properties(decoder) or {}
    passphrase = _passphrase(options.get("passphrase"))
    cipher, digest = str(options.get("cipher", "aes_128_cbc")), str(options.get("hash", "sha256"))
    rounds = options.get("iterations", 1)
    if cipher not in _KEY_BYTES or digest not in _HASHES or not isinstance(rounds, int):
        raise ValueError(
            f"config_entry_decoder may use {', '.join(_KEY_BYTES)} with {', '.join(_HASHES)}"
        )
    try:
        sealed = base64.b64decode(value.removeprefix(PREFIX))
        salt, vector = sealed[:_BLOCK_BYTES], sealed[_BLOCK_BYTES : 2 * _BLOCK_BYTES]
        key = hashlib.pbkdf2_hmac(digest, passphrase, salt, rounds, _KEY_BYTES[cipher])
        aes = ciphers.Cipher(ciphers.algorithms.AES(key), ciphers.modes.CBC(vector)).decryptor()
        unpadder = padding.PKCS7(8 * _BLOCK_BYTES).unpadder()
        padded = aes.update(sealed[2 * _BLOCK_BYTES :]) + aes.finalize()
        term = unpadder.update(padded) + unpadder.finalize()
        return term[2 + _LENGTH_BYTES[term[:2]] :].decode()
    except (ValueError, KeyError, OverflowError):
        raise ValueError("config_entry_decoder does not decrypt this value to text") from None


def _passphrase(given: Term | None) -> bytes:
    match given:
        case bytes():
            return given
        case str() if not isinstance(given, Atom):
            return given.encode()
        case (Atom("file"), str(path)):
            try:
                return b"".join(Path(path).read_bytes().splitlines()[:1])
            except OSError as error:
                raise ValueError(f"cannot read the passphrase {path}: {error.strerror}") from None
    raise ValueError(
        "the value is encrypted, and advanced.config's config_entry_decoder has no passphrase, "
        "as text or as {file, Path}"
    )
