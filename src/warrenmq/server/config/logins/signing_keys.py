"""The keys that verify tokens, read from PEM or from a JSON Web Key. Raises `ValueError`."""

from base64 import urlsafe_b64encode
from pathlib import Path
from typing import Any, Final, NamedTuple

import jwt
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa
from msgspec import json

from warrenmq.server.config import values
from warrenmq.server.config.logins import terms
from warrenmq.server.text_files import decode_text

_HMAC: Final = ("HS256", "HS384", "HS512")
_RSA: Final = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512")
_CURVES: Final = {
    "secp256r1": "ES256",
    "secp256k1": "ES256K",
    "secp384r1": "ES384",
    "secp521r1": "ES512",
}
ALGORITHMS: Final = (*_HMAC, *_RSA, *_CURVES.values(), "EdDSA")
# As Cloud Foundry's UAA spells them.
_UAA_NAMES: Final = {
    "HMACSHA256": "HS256",
    "HMACSHA384": "HS384",
    "HMACSHA512": "HS512",
    "SHA256withRSA": "RS256",
    "SHA512withRSA": "RS512",
}


class SigningKey(NamedTuple):
    # A public key, or the bytes of a shared secret.
    material: Any
    algorithms: tuple[str, ...]


def key_from_file(path: str) -> SigningKey:
    return key_from_pem(decode_text(Path(values.existing_file(path)).read_bytes()))


def key_from_pem(text: str) -> SigningKey:
    pem = "\n".join(line.strip() for line in text.splitlines()).encode()
    try:
        if b"CERTIFICATE-----" in pem:
            return _usable(x509.load_pem_x509_certificate(pem).public_key())
        return _usable(serialization.load_pem_public_key(pem))
    except (ValueError, UnsupportedAlgorithm):
        raise ValueError("expected a public key or a certificate, in PEM") from None


def key_from_jwk(jwk: object) -> SigningKey:
    if not isinstance(jwk, dict) or jwk.get("use", "sig") != "sig":
        raise ValueError("expected a JSON Web Key for signatures")
    fields = {name: jwk[name] for name in ("kty", "n", "e", "crv", "x", "y", "k") if name in jwk}
    if jwk.get("kty") == "MAC" and isinstance(jwk.get("value"), str):
        fields = {"kty": "oct", "k": urlsafe_b64encode(jwk["value"].encode()).decode()}
    try:
        key = _usable(jwt.PyJWK(fields).key)
    except (jwt.PyJWTError, ValueError, TypeError, KeyError):
        raise ValueError("the JSON Web Key is incomplete, or of an unknown type") from None
    named = _UAA_NAMES.get(str(jwk.get("alg")), jwk.get("alg"))
    if named is not None and named not in key.algorithms:
        raise ValueError(f"the key cannot be used with its algorithm {named!r}")
    return key if named is None else SigningKey(key.material, (named,))


def key_from_term(term: object) -> SigningKey:
    match term:
        case ("pem", pem):
            return key_from_pem(terms.text(pem))
        case ("pem_file", path):
            return key_from_file(terms.text(path))
        case ("json", text):
            return key_from_jwk(json.decode(terms.text(text)))
        case ("map", fields):
            return key_from_jwk({k: terms.text(v) for k, v in terms.table(fields).items()})
    raise ValueError(
        "expected a signing key as {pem, ...}, {pem_file, ...}, {json, ...} or {map, ...}"
    )


def _usable(material: object) -> SigningKey:
    match material:
        case bytes() if material:
            return SigningKey(material, _HMAC)
        case rsa.RSAPublicKey():
            return SigningKey(material, _RSA)
        case ec.EllipticCurvePublicKey() if material.curve.name in _CURVES:
            return SigningKey(material, (_CURVES[material.curve.name],))
        case ed25519.Ed25519PublicKey() | ed448.Ed448PublicKey():
            return SigningKey(material, ("EdDSA",))
    raise ValueError("no token can be signed with such a key")
