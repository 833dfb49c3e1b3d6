"""The SASL mechanisms: who a client claims to be."""

from collections.abc import Container

from warrenmq.core.broker.errors import LoginRefusedError
from warrenmq.core.broker.principal import Credentials
from warrenmq.core.broker.settings import ClientSettings
from warrenmq.core.broker.sockets import Certificate, Endpoints
from warrenmq.core.message.tables import decode_fields, decode_text
from warrenmq.protocols.amqp091.codec.errors import CommandInvalidError, FrameError


def mechanisms_for(settings: ClientSettings, endpoints: Endpoints) -> list[str]:
    return [
        mechanism
        for mechanism in settings.auth_mechanisms
        if mechanism != "EXTERNAL" or endpoints.certificate is not None
    ]


def credentials_in(
    settings: ClientSettings,
    endpoints: Endpoints,
    users: Container[str],
    mechanism: str,
    response: bytes,
) -> Credentials:
    if mechanism not in mechanisms_for(settings, endpoints):
        raise CommandInvalidError(f"unknown authentication mechanism '{mechanism}'")
    if mechanism == "EXTERNAL":
        assert endpoints.certificate is not None
        name = name_in(endpoints.certificate, settings, users)
        return Credentials(name, None, endpoints.peer_host)
    name, password = _plain(response) if mechanism == "PLAIN" else _amqplain(response)
    return Credentials(name, password, endpoints.peer_host)


def _plain(response: bytes) -> tuple[str, bytes]:
    parts = response.split(b"\0")
    if len(parts) != 3:
        raise FrameError("the PLAIN response is not a user and a password")
    if parts[0] not in (b"", parts[1]):
        raise LoginRefusedError("one user may not log in as another")
    return decode_text(parts[1]), parts[2]


def _amqplain(response: bytes) -> tuple[str, bytes]:
    try:
        fields = decode_fields(response)
    except ValueError as error:
        raise FrameError(f"the AMQPLAIN response is malformed: {error}") from None
    if "LOGIN" not in fields or "PASSWORD" not in fields:
        raise FrameError("the AMQPLAIN response lacks LOGIN or PASSWORD")
    return fields["LOGIN"].text(), fields["PASSWORD"].data


def name_in(certificate: Certificate, settings: ClientSettings, users: Container[str]) -> str:
    if settings.ssl_cert_login_from == "distinguished_name":
        # A certificate keeps the user that release 0.1.0 gave it.
        former = certificate.former_subject
        return former if former in users else certificate.subject
    if settings.ssl_cert_login_from == "common_name":
        if not certificate.common_names:
            raise LoginRefusedError("the certificate has no common name")
        return ",".join(certificate.common_names)
    wanted, index = settings.ssl_cert_login_san_type, settings.ssl_cert_login_san_index
    names = [name for kind, name in certificate.alternative_names if kind == wanted]
    if index >= len(names):
        raise LoginRefusedError(f"the certificate has no alternative name {index} of type {wanted}")
    return names[index]
