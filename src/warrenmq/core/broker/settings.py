"""What an operator may set about client connections, named as in rabbitmq.conf."""

from dataclasses import dataclass, field
from typing import Final

MECHANISMS: Final = ("PLAIN", "AMQPLAIN", "EXTERNAL")
CERTIFICATE_LOGINS: Final = ("distinguished_name", "common_name", "subject_alternative_name")


@dataclass(frozen=True)
class ClientSettings:
    # Seconds, as proposed to clients. The client's answer counts, and 0 turns heartbeats off.
    heartbeat: int = 60
    # Bytes. A client may ask for less, and is refused if it asks for more. 0 is no limit.
    frame_max: int = 131_072
    # The largest frame that a stranger may make us buffer, which bounds a password or a token.
    # Twice what RabbitMQ 3.13 takes.
    initial_frame_max: int = 8192
    # Open channels per connection; one more closes the connection. 0 is no limit.
    channel_max: int = 2047
    # Bytes of body: RabbitMQ 3.13's default. A header that announces more closes the channel.
    max_message_size: int = 128 * 1024 * 1024
    # False lifts the budgets for unread output, unfinished bodies and open transactions.
    client_memory_limits: bool = True
    # Milliseconds that a delivery may stay unacknowledged before its channel is closed.
    consumer_timeout: int | None = None
    # Milliseconds from accepting a socket to connection.open; the socket is then dropped.
    handshake_timeout: int = 10_000
    # Connections that have not finished their handshake. One more drops the oldest, so that
    # sockets which say nothing cannot lock real clients out.
    handshakes_max: int = 4096
    # Each connection begins with a load balancer's PROXY header.
    proxy_protocol: bool = False
    # Whether a client that declares a classic queue is given the quorum queue of that name.
    relaxed_redeclaration: bool = False
    # Users who may log in from this machine only.
    loopback_users: tuple[str, ...] = ("guest",)
    # Any of MECHANISMS. EXTERNAL is offered only to a client with a verified certificate.
    auth_mechanisms: tuple[str, ...] = ("PLAIN", "AMQPLAIN")
    # Whether AMQP 1.0 also offers ANONYMOUS.
    offers_anonymous: bool = True
    # The user and the password of a client that gives none. None refuses such clients.
    anonymous_login: tuple[str, str] | None = field(default=("guest", "guest"), repr=False)
    # AMQP 1.0's sessions in a connection, and links in a session. Both are RabbitMQ's.
    sessions_max: int = 64
    links_max: int = 256
    # What AMQP 1.0 clients are told. RabbitMQ's own refuse any name but "RabbitMQ".
    amqp10_product: str = "WarrenMQ"
    # One of CERTIFICATE_LOGINS: the part of a certificate that names the user for EXTERNAL.
    ssl_cert_login_from: str = "distinguished_name"
    # Which alternative name that is: "dns", "ip", "email" or "uri", and which of that type.
    ssl_cert_login_san_type: str = "dns"
    ssl_cert_login_san_index: int = 0
