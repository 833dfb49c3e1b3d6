"""From CONNECT to CONNACK."""

# Interpreted: it is not on a message's path.

from dataclasses import replace
from typing import TYPE_CHECKING

from warrenmq.core.broker.errors import LoginRefusedError, NotAllowedError
from warrenmq.core.broker.events.audit import without_tokens
from warrenmq.core.broker.events.clients import ClientEvents
from warrenmq.core.broker.principal import Principal, rights_of_client
from warrenmq.core.broker.session import VhostSession
from warrenmq.core.catalog.levels import LEVEL_0_2, NEEDS_UPGRADE
from warrenmq.core.errors import UnavailableError
from warrenmq.protocols.mqtt.codec import packets, reasons
from warrenmq.protocols.mqtt.codec import properties as named
from warrenmq.protocols.mqtt.codec.packets import ConnectPacket
from warrenmq.protocols.mqtt.codec.properties import number_property, string_property
from warrenmq.protocols.mqtt.codec.reasons import MqttError
from warrenmq.protocols.mqtt.codec.wire import MQTT_5, PACKET_MAX_BYTES
from warrenmq.protocols.mqtt.connection.client import MqttClient
from warrenmq.protocols.mqtt.connection.deliveries import QOS_1_IDS
from warrenmq.protocols.mqtt.connection.exactly_once import RECEIVE_MAXIMUM
from warrenmq.protocols.mqtt.connection.session import MqttSession
from warrenmq.protocols.mqtt.tasks import Steps, authorized, until

if TYPE_CHECKING:
    from warrenmq.protocols.mqtt.connection.connection import MqttConnection
    from warrenmq.protocols.mqtt.service import MqttService


def handshake(
    service: "MqttService", connection: "MqttConnection", packet: ConnectPacket
) -> Steps[None]:
    if service.broker.catalog.level < LEVEL_0_2:
        raise UnavailableError(f"MQTT needs {NEEDS_UPGRADE}")
    if named.AUTHENTICATION_METHOD in packet.properties.strings:
        raise MqttError(reasons.BAD_AUTHENTICATION_METHOD, "AUTH packets are not supported")
    will = None if packet.will is None else service.wills.accept(packet.will)
    client = yield from _log_in(service, connection, packet)
    _negotiate(service, client, packet)
    session = MqttSession(service, client)
    if packet.will is not None:
        session.will = will
        session.will_delay = packet.will.properties.numbers.get(named.WILL_DELAY, 0)
    connection.enter(client, session)
    vhost = client.session.vhost
    claim = service.claim(vhost, client.id, not packet.clean_start, connection)
    client.stamp = claim.stamp
    if not service.mesh.is_settled():
        yield from until(service.mesh.when_settled)
    if service.is_leaving(vhost, client.id):
        yield from until(lambda action: service.when_left(vhost, client.id, action))
    is_present, unreleased = yield from session.open(claim)
    properties = _connack_properties(service, client, packet) if client.version == MQTT_5 else b""
    answer = packets.connack(client.version, is_present, properties)
    if len(answer) > client.packet_max:
        raise MqttError(
            reasons.PACKET_TOO_LARGE, "its Maximum Packet Size is too small for CONNACK"
        )
    client.output.answer(answer)
    connection.open(packet.keep_alive)
    session.start(unreleased)


def _log_in(
    service: "MqttService", connection: "MqttConnection", packet: ConnectPacket
) -> Steps[MqttClient]:
    broker, endpoints, events = service.broker, connection.endpoints, connection.events()
    user = packet.user or ""
    try:
        client_id = service.logins.client_id_of(packet, connection.version, endpoints)
        credentials, vhost = service.logins.credentials_of(packet, endpoints)
        user = credentials.name
        principal: Principal = yield lambda done: broker.log_in(
            credentials, endpoints.loopback, done
        )
        if vhost not in broker.catalog.vhosts:
            raise LoginRefusedError(f"vhost {vhost} not found")
    except LoginRefusedError as error:
        reason = without_tokens(str(error))
        service.login_counts.count(False)
        events.login_refused(user, "MQTT", reason)
        raise LoginRefusedError(f"login refused: {reason}") from None
    service.login_counts.count(True)
    events.logged_in(principal.name, "MQTT")
    client_id = client_id or connection.runtime.random.randbytes(12).hex()
    rights = rights_of_client(principal.rights, vhost, service.settings.exchange, client_id)
    if rights is not principal.rights:
        principal = replace(principal, rights=rights)
    actor = events.actor(principal.name)
    session = VhostSession(broker, principal, vhost, connection.runtime, connection.owner, actor)
    yield from _enter(session, connection, events)
    return MqttClient(
        connection.runtime,
        connection.output,
        connection.throttle,
        session,
        service.converter,
        connection.version,
        client_id,
        connection.fail,
    )


def _enter(
    session: VhostSession, connection: "MqttConnection", events: ClientEvents
) -> Steps[None]:
    try:
        yield from authorized(lambda: session.open(connection.expire))
    except NotAllowedError as error:
        events.access_refused(session.principal.name, str(error))
        if "limit" in str(error).rpartition("': ")[2]:
            raise MqttError(reasons.QUOTA_EXCEEDED, str(error)) from None
        raise


def _negotiate(service: "MqttService", client: MqttClient, packet: ConnectPacket) -> None:
    settings, numbers = service.settings, packet.properties.numbers
    longest = settings.max_session_expiry_interval_seconds
    if client.version == MQTT_5:
        client.expiry = min(numbers.get(named.SESSION_EXPIRY, 0), longest)
    elif not packet.clean_start:
        client.expiry = longest
    client.receive_max = min(
        numbers.get(named.RECEIVE_MAXIMUM, QOS_1_IDS), settings.prefetch, QOS_1_IDS
    )
    client.alias_max = min(numbers.get(named.TOPIC_ALIAS_MAXIMUM, 0), settings.topic_alias_maximum)
    client.packet_max = min(
        numbers.get(named.MAXIMUM_PACKET_SIZE, PACKET_MAX_BYTES), PACKET_MAX_BYTES
    )


def _connack_properties(service: "MqttService", client: MqttClient, packet: ConnectPacket) -> bytes:
    """What is left out has its default, which for each feature is that it is available."""
    settings = service.settings
    properties = number_property(named.TOPIC_ALIAS_MAXIMUM, settings.topic_alias_maximum)
    properties += number_property(named.MAXIMUM_PACKET_SIZE, settings.max_packet_size_authenticated)
    properties += number_property(named.RECEIVE_MAXIMUM, RECEIVE_MAXIMUM)
    properties += number_property(named.SESSION_EXPIRY, client.expiry)
    if not packet.client_id:
        properties += string_property(named.ASSIGNED_CLIENT_ID, client.id.encode())
    return properties
