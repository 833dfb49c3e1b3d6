"""The keys of rabbitmq.conf that concern client connections."""

from typing import Final

from warrenmq.core.broker.settings import CERTIFICATE_LOGINS, MECHANISMS, ClientSettings
from warrenmq.server.config import values
from warrenmq.server.config.file import ConfigFile
from warrenmq.server.config.logins.chain import TOKEN_CARRIER_MAX_BYTES

_RELAXED_CHECKS: Final = "quorum_queue.property_equivalence.relaxed_checks_on_redeclaration"
# RabbitMQ's own ceiling.
_MESSAGE_SIZE_MAX_BYTES: Final = 512 * 1024 * 1024


def client_settings(file: ConfigFile, takes_tokens: bool) -> ClientSettings:
    default = ClientSettings()
    short, long = values.integer(0, 2**16 - 1), values.integer(1, 2**53)
    initial_frame_max = TOKEN_CARRIER_MAX_BYTES if takes_tokens else default.initial_frame_max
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
        auth_mechanisms=_mechanisms(file) or default.auth_mechanisms,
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
    """RabbitMQ 4 lists ANONYMOUS by default. To go without it lets nobody in."""
    given = file.take_all("auth_mechanisms", values.one_of(*MECHANISMS, "ANONYMOUS"))
    offered = tuple(dict.fromkeys(name for name in given.values() if name in MECHANISMS))
    for number, name in given.items():
        if name not in offered:
            key, problem = f"auth_mechanisms.{number}", f"WarrenMQ does not offer {name}"
            if not offered:
                raise file.error(key, problem)
            file.warn(key, problem)
    return offered


def _frame_max(value: str) -> int:
    return 0 if value == "0" else values.integer(4096, 2**32 - 1)(value)


def _loopback_users(file: ConfigFile, default: tuple[str, ...]) -> tuple[str, ...]:
    none = file.take("loopback_users", values.one_of("none"), None)
    users = dict.fromkeys(() if none else default, True)
    users |= file.take_all("loopback_users", values.boolean)
    return tuple(user for user, restricted in users.items() if restricted)
