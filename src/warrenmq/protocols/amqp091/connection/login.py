"""The SASL mechanisms: who a client is."""

from warrenmq.core.broker.broker import Broker
from warrenmq.core.broker.settings import ClientSettings
from warrenmq.core.broker.sockets import Certificate, Endpoints
from warrenmq.core.message.tables import decode_fields, decode_text
from warrenmq.protocols.amqp091.codec.errors import (
    CommandInvalidError,
    FrameError,
    LoginRefusedError,
)


def mechanisms_for(settings: ClientSettings, endpoints: Endpoints) -> list[str]:
    return [
        mechanism
        for mechanism in settings.auth_mechanisms
        if mechanism != "EXTERNAL" or endpoints.certificate is not None
    ]


def log_in(broker: Broker, endpoints: Endpoints, mechanism: str, response: bytes) -> str:
    """The user's name. The text of a refusal is for the log: it tells which users exist."""
    if mechanism not in mechanisms_for(broker.settings, endpoints):
        raise CommandInvalidError(f"unknown authentication mechanism '{mechanism}'")
    if mechanism == "EXTERNAL":
        assert endpoints.certificate is not None
        name = _name_in(endpoints.certificate, broker.settings)
        user = broker.catalog.users.get(name)
    else:
        name, password = _plain(response) if mechanism == "PLAIN" else _amqplain(response)
        user = broker.access.authenticate(name, password)
    if user is None:
        raise LoginRefusedError(f"user '{name}' - invalid credentials")
    if name in broker.settings.loopback_users and not endpoints.loopback:
        raise LoginRefusedError(f"user '{name}' can only connect via localhost")
    return name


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


def _name_in(certificate: Certificate, settings: ClientSettings) -> str:
    if settings.ssl_cert_login_from == "distinguished_name":
        return certificate.subject
    if settings.ssl_cert_login_from == "common_name":
        if not certificate.common_names:
            raise LoginRefusedError("the certificate has no common name")
        return ",".join(certificate.common_names)
    wanted, index = settings.ssl_cert_login_san_type, settings.ssl_cert_login_san_index
    names = [name for kind, name in certificate.alternative_names if kind == wanted]
    if index >= len(names):
        raise LoginRefusedError(f"the certificate has no alternative name {index} of type {wanted}")
    return names[index]
