"""What a connection's handshake has negotiated."""

from typing import final


@final
class Terms:
    """Who the client is, what it supports and its limits, as far as the handshake has come."""

    def __init__(self) -> None:
        self.user = ""
        self.vhost = ""
        self.mechanism = ""
        self.frame_max = 0
        self.channel_max = 0
        self.heartbeat = 0
        # The content of the client's table, and what we act on in it.
        self.client_properties = b""
        self.product = ""
        self.connection_name = ""
        self.supports_login_refusal = False
        self.supports_cancel_notify = False
        self.supports_blocked = False

    def identity(self) -> dict[str, object]:
        """What the client says of itself, under the names of RabbitMQ's events."""
        fields: dict[str, object] = {"client_properties": self.client_properties}
        if self.connection_name:
            fields["user_provided_name"] = self.connection_name
        return fields

    def negotiated(self) -> dict[str, object]:
        return self.identity() | {
            "auth_mechanism": self.mechanism,
            "channel_max": self.channel_max,
            "frame_max": self.frame_max,
            "timeout": self.heartbeat,
        }
