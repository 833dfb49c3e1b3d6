"""The keys `stomp.*` and `web_stomp.*`."""

from typing import Final

from warrenmq.protocols.stomp.settings import StompSettings
from warrenmq.server.config import values
from warrenmq.server.config.file import ConfigFile
from warrenmq.server.config.ports import ListenerSettings
from warrenmq.server.config.protocols import (
    ProtocolSettings,
    WebSocketSettings,
    tcp_listeners,
    websocket_listeners,
)

PORT: Final = 61613
WEBSOCKET_PORT: Final = 15674
_SUBPROTOCOLS: Final = ("v12.stomp", "v11.stomp", "v10.stomp")
# The ceiling of `max_message_size`.
_FRAME_MAX_BYTES: Final = 512 * 1024 * 1024


def read_settings(file: ConfigFile, amqp: tuple[ListenerSettings, ...]) -> ProtocolSettings:
    default, is_web = StompSettings(), file.plugin_enabled("rabbitmq_web_stomp")

    def text(key: str) -> str:
        return str(file.take(f"stomp.{key}", values.text, getattr(default, key)))

    def flag(key: str) -> bool:
        return bool(file.take(f"stomp.{key}", values.boolean, getattr(default, key)))

    own = StompSettings(
        default_user=text("default_user"),
        default_pass=text("default_pass"),
        default_vhost=text("default_vhost"),
        default_topic_exchange=text("default_topic_exchange"),
        default_nack_requeue=flag("default_nack_requeue"),
        ssl_cert_login=flag("ssl_cert_login"),
        implicit_connect=flag("implicit_connect"),
        hide_server_info=flag("hide_server_info"),
        login_timeout=file.take(
            "stomp.login_timeout", values.integer(1, 2**31), default.login_timeout
        ),
        max_frame_size=file.take(
            "stomp.max_frame_size", values.integer(1, _FRAME_MAX_BYTES), default.max_frame_size
        ),
        use_http_auth=is_web and file.take("web_stomp.use_http_auth", values.boolean, False),
    )
    frames = is_web and file.take("web_stomp.ws_frame", values.one_of("text", "binary"), "text")
    websocket = WebSocketSettings("/ws", _SUBPROTOCOLS, sends_text=frames == "text")
    listeners = tcp_listeners(file, amqp, "stomp", PORT)
    listeners += websocket_listeners(file, amqp, "stomp", WEBSOCKET_PORT, websocket)
    return ProtocolSettings("stomp", listeners, own)
