"""What an operator may set about MQTT, named as in rabbitmq.conf."""

# Interpreted: the configuration makes one before anything else of MQTT is needed.

from dataclasses import dataclass
from typing import Final

# As a session's expiry.
NEVER: Final = 0xFFFF_FFFF


@dataclass(frozen=True)
class MqttSettings:
    vhost: str = "/"
    exchange: str = "amq.topic"
    # Whether a client that gives no user logs in as `anonymous_login_user`.
    allow_anonymous: bool = True
    # Whether a client with a certificate and no password is the user that the certificate names.
    ssl_cert_login: bool = False
    # The part of a certificate that the client id must equal, if any.
    ssl_cert_client_id_from: str = ""
    ssl_cert_login_san_type: str = "dns"
    ssl_cert_login_san_index: int = 0
    disconnect_on_unauthorized: bool = True
    max_session_expiry_interval_seconds: int = 86_400
    # QoS 1 and 2 messages that a client may have been sent and not have acknowledged.
    prefetch: int = 10
    # Of the queue that holds a persistent session's QoS 1 and 2 messages.
    durable_queue_type: str = "classic"
    # Whether the dot in `spBv1.0/` is kept out of routing keys.
    sparkplug: bool = False
    topic_alias_maximum: int = 16
    # Milliseconds from accepting a socket to CONNACK.
    login_timeout: int = 10_000
    max_packet_size_unauthenticated: int = 65_536
    max_packet_size_authenticated: int = 16 * 1024 * 1024
