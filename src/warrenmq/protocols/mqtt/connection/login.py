"""Who a client claims to be, in which vhost, and under which id."""

# Interpreted: it is not on a message's path.

import json
from dataclasses import replace
from typing import Final

from warrenmq.core.broker.broker import Broker
from warrenmq.core.broker.errors import LoginRefusedError
from warrenmq.core.broker.principal import Credentials
from warrenmq.core.broker.sockets import Endpoints
from warrenmq.protocols.amqp091.codec.sasl import name_in
from warrenmq.protocols.mqtt.codec.packets import ConnectPacket
from warrenmq.protocols.mqtt.codec.reasons import CLIENT_ID_NOT_VALID, MqttError
from warrenmq.protocols.mqtt.codec.wire import MQTT_5
from warrenmq.protocols.mqtt.settings import MqttSettings

# So that the names of its queues fit.
CLIENT_ID_MAX_BYTES: Final = 233
# Global parameters, each a JSON object whose values are vhosts.
_BY_CERTIFICATE: Final = "mqtt_default_vhosts"
_BY_PORT: Final = "mqtt_port_to_vhost_mapping"


class MqttLogins:
    """RabbitMQ's rules."""

    def __init__(self, broker: Broker, settings: MqttSettings) -> None:
        self._broker = broker
        self._settings = settings
        self._id_in_certificate = replace(
            broker.settings,
            ssl_cert_login_from=settings.ssl_cert_client_id_from,
            ssl_cert_login_san_type=settings.ssl_cert_login_san_type,
            ssl_cert_login_san_index=settings.ssl_cert_login_san_index,
        )
        # By parameter: its JSON, and what that says.
        self._mappings: dict[str, tuple[bytes, object]] = {}

    def client_id_of(self, packet: ConnectPacket, version: int, endpoints: Endpoints) -> str:
        """Empty if the client is to be given one."""
        client_id, certificate = packet.client_id, endpoints.certificate
        if not client_id and not packet.clean_start and version < MQTT_5:
            problem = "an empty client id needs a clean session"
        elif (
            len(client_id.encode()) > CLIENT_ID_MAX_BYTES or "\n" in client_id or "\r" in client_id
        ):
            problem = f"a client id may be {CLIENT_ID_MAX_BYTES} bytes at most, on one line"
        elif (
            certificate is not None
            and self._settings.ssl_cert_client_id_from
            and name_in(certificate, self._id_in_certificate, ()) != client_id
        ):
            problem = "the client id is not the one in the certificate"
        else:
            return client_id
        raise MqttError(CLIENT_ID_NOT_VALID, problem)

    def credentials_of(
        self, packet: ConnectPacket, endpoints: Endpoints
    ) -> tuple[Credentials, str]:
        """With the vhost."""
        broker, settings, certificate = self._broker, self._settings, endpoints.certificate
        password, vhost = packet.password, None
        if packet.user is not None or password is not None:
            if packet.user is None or not password:
                raise LoginRefusedError("a user needs a password, and a password a user")
            name = packet.user
        elif certificate is not None and settings.ssl_cert_login:
            name = name_in(certificate, broker.settings, broker.catalog.users)
            vhost = self._mapped(_BY_CERTIFICATE, name) or self._mapped(_BY_PORT, endpoints.port)
        elif settings.allow_anonymous and broker.settings.anonymous_login is not None:
            name, secret = broker.settings.anonymous_login
            password = secret.encode()
        else:
            raise LoginRefusedError("it gave no user, and anonymous logins are off")
        if vhost is None and ":" in name:
            vhost, _, name = name.rpartition(":")
        elif vhost is None:
            vhost = self._mapped(_BY_PORT, endpoints.port) or settings.vhost
        return Credentials(name, password, endpoints.peer_host), vhost

    def _mapped(self, parameter: str, key: str | int) -> str | None:
        record = self._broker.catalog.global_parameters.get(parameter)
        if record is None:
            return None
        known = self._mappings.get(parameter)
        if known is None or known[0] is not record.json:
            known = self._mappings[parameter] = (record.json, json.loads(record.json))
        vhost = known[1].get(str(key)) if isinstance(known[1], dict) else None
        return vhost if isinstance(vhost, str) else None
