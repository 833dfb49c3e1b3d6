"""What the parts of one connection share, once its client has logged in."""

from collections.abc import Callable
from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.broker.client_output import ClientOutput
from warrenmq.core.broker.session import VhostSession
from warrenmq.core.broker.statistics import Traffic
from warrenmq.core.broker.throttle import Throttle
from warrenmq.core.errors import BrokerError
from warrenmq.core.runtime import Runtime
from warrenmq.protocols.mqtt.codec.wire import MQTT_3_1, MQTT_3_1_1, MQTT_5, PACKET_MAX_BYTES
from warrenmq.protocols.mqtt.messages import MqttConverter

_METRICS_LABELS: Final = {MQTT_3_1: "mqtt310", MQTT_3_1_1: "mqtt311", MQTT_5: "mqtt50"}


@final
class MqttClient:
    def __init__(
        self,
        runtime: Runtime,
        output: ClientOutput,
        throttle: Throttle,
        session: VhostSession,
        converter: MqttConverter,
        version: i64,
        client_id: str,
        fail: Callable[[BrokerError], None],
    ) -> None:
        self.runtime = runtime
        self.output = output
        self.throttle = throttle
        self.session = session
        self.broker = session.broker
        self.converter = converter
        self.version = version
        self.id = client_id
        # Ends the connection.
        self.fail = fail
        self.traffic = Traffic()
        # MQTT has no channels, so this one counts towards no limit on those.
        session.traffic.channels.add(self.traffic)
        session.traffic.protocol = _METRICS_LABELS[version]
        # Seconds for which the session outlives the connection.
        self.expiry: i64 = 0
        # Of two connections with one client id, the one with the higher stamp is the later.
        self.stamp = 0
        # What the client can take.
        self.packet_max: i64 = PACKET_MAX_BYTES
        self.alias_max: i64 = 0
        self.receive_max: i64 = 1
        # Whether it has ever subscribed with No Local, so that its messages must bear its id.
        self.marks_own = False
