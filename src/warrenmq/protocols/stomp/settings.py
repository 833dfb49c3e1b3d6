"""What an operator may set about STOMP, named as in rabbitmq.conf."""

# Interpreted: it is not on a message's path.

from dataclasses import dataclass, field


@dataclass(frozen=True)
class StompSettings:
    # For a CONNECT frame that lacks the header.
    default_user: str = "guest"
    default_pass: str = field(default="guest", repr=False)
    default_vhost: str = "/"
    # What `/topic/` stands for.
    default_topic_exchange: str = "amq.topic"
    default_nack_requeue: bool = True
    # Whether a client with a certificate and no `login` header is the user that it names.
    ssl_cert_login: bool = False
    # Whether a TCP client may leave out CONNECT.
    implicit_connect: bool = False
    hide_server_info: bool = False
    # Milliseconds from accepting a socket to CONNECTED; the socket is then dropped.
    login_timeout: int = 10_000
    # Bytes, with the command and the headers. A larger frame ends its connection.
    max_frame_size: int = 4 * 1024 * 1024
    # Whether a WebSocket client logs in by its upgrade request, and not by its CONNECT frame.
    use_http_auth: bool = False
