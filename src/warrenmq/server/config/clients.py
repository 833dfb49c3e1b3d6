"""The keys of rabbitmq.conf that concern client connections."""

from typing import Final

from warrenmq.core.broker.settings import CERTIFICATE_LOGINS, MECHANISMS, ClientSettings
from warrenmq.server.config import values
from warrenmq.server.config.file import ConfigFile
from warrenmq.server.config.logins.chain import TOKEN_CARRIER_MAX_BYTES

_RELAXED_CHECKS: Final = "quorum_queue.property_equivalence.relaxed_checks_on_redeclaration"
_ANONYMOUS: Final = "ANONYMOUS"
# RabbitMQ's own ceiling.
_MESSAGE_SIZE_MAX_BYTES: Final = 512 * 1024 * 1024


def client_settings(file: ConfigFile, takes_tokens: bool) -> ClientSettings:
    default = ClientSettings()
    short, long = values.integer(0, 2**16 - 1), values.integer(1, 2**53)
    initial_frame_max = TOKEN_CARRIER_MAX_BYTES if takes_tokens else default.initial_frame_max
    mechanisms = _mechanisms(file)
    anonymous_user = file.take("anonymous_login_user", values.text, "guest")
    anonymous_password = file.take("anonymous_login_pass", values.text, "guest")
    return ClientSettings(
        heartbeat=file.take("heartbeat", short, default.heartbeat),
        frame_max=file.take("frame_max", _frame_max, default.frame_max),
        initial_frame_max=file.take(
            "initial_frame_max", values.integer(4096, 2**20), initial_frame_max
        ),
        channel_max=file.take("channel_max", short, default.channel_max),
        max_message_size=file.take(
            "max_message_size", values.integer(1, _MESSAGE_SIZE_MAX_BYTES), default.max_message_size
        ),
        client_memory_limits=file.take(
            "client_memory_limits", values.boolean, default.client_memory_limits
        ),
        consumer_timeout=file.take("consumer_timeout", long, default.consumer_timeout),
        handshake_timeout=file.take("handshake_timeout", long, default.handshake_timeout),
        proxy_protocol=file.take("proxy_protocol", values.boolean, default.proxy_protocol),
        relaxed_redeclaration=file.take(_RELAXED_CHECKS, values.boolean, False),
        loopback_users=_loopback_users(file, default.loopback_users),
        auth_mechanisms=_named(mechanisms) or default.auth_mechanisms,
        offers_anonymous=not mechanisms or _ANONYMOUS in mechanisms,
        anonymous_login=None if anonymous_user == "none" else (anonymous_user, anonymous_password),
        sessions_max=file.take(
            "session_max_per_connection", values.integer(1, 2**16), default.sessions_max
        ),
        links_max=file.take("link_max_per_session", values.integer(1, 2**32), default.links_max),
        amqp10_product=file.take("amqp1_0.product", values.text, default.amqp10_product),
        ssl_cert_login_from=file.take(
            "ssl_cert_login_from", values.one_of(*CERTIFICATE_LOGINS), default.ssl_cert_login_from
        ),
        ssl_cert_login_san_type=file.take(
            "ssl_cert_login_san_type",
            values.one_of("dns", "ip", "email", "uri"),
            default.ssl_cert_login_san_type,
        ),
        ssl_cert_login_san_index=file.take(
            "ssl_cert_login_san_index", short, default.ssl_cert_login_san_index
        ),
    )


def _mechanisms(file: ConfigFile) -> tuple[str, ...]:
    given = file.take_all("auth_mechanisms", values.one_of(*MECHANISMS, _ANONYMOUS))
    if set(given.values()) == {_ANONYMOUS}:
        problem = "only AMQP 1.0 offers ANONYMOUS, so the other protocols need another mechanism"
        raise file.error(f"auth_mechanisms.{next(iter(given))}", problem)
    return tuple(dict.fromkeys(given.values()))


def _named(mechanisms: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name for name in mechanisms if name != _ANONYMOUS)


def _frame_max(value: str) -> int:
    return 0 if value == "0" else values.integer(4096, 2**32 - 1)(value)


def _loopback_users(file: ConfigFile, default: tuple[str, ...]) -> tuple[str, ...]:
    none = file.take("loopback_users", values.one_of("none"), None)
    users = dict.fromkeys(() if none else default, True)
    users |= file.take_all("loopback_users", values.boolean)
    return tuple(user for user, restricted in users.items() if restricted)
