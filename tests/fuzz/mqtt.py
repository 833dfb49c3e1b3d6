"""A damaged MQTT conversation, beside a subscriber that must come to no harm."""

from tests.fuzz.damage import damaged, in_pieces
from tests.support.mqtt_bench import MqttBench, subscribe_packet
from tests.support.mqtt_clients import (
    PUBACK,
    PUBCOMP,
    PUBREC,
    PUBREL,
    connect_packet,
    packet,
    publish_packet,
    string,
)
from warrenmq.protocols.mqtt.codec.properties import IN_PUBLISH, SUBSCRIPTION_ID, read_properties
from warrenmq.protocols.mqtt.codec.wire import PacketCursor

PROPERTIES = {
    "ContentType": "text/plain",
    "CorrelationData": b"\0\1",
    "MessageExpiryInterval": 5,
    "ResponseTopic": "answers/a",
    "UserProperty": [("name", "value")],
}
CONNECTS = [
    connect_packet("fuzzed", will="wills/a", TopicAliasMaximum=2, MaximumPacketSize=500),
    connect_packet("fuzzed", False, 5, "wills/a", SessionExpiryInterval=9, ReceiveMaximum=2),
    packet(
        0x10, string("MQTT") + b"\4\xc0\0\5" + b"".join(map(string, ("fuzzed", *["guest"] * 2)))
    ),
]
PACKETS = [
    *(subscribe_packet(text, qos) for text in ("a/#", "+/b", "$share/g/a/b") for qos in range(3)),
    *(publish_packet("a/b", b"plain", qos, 1 + qos) for qos in range(3)),
    *(publish_packet("a/b.c", b"full", qos, retain=True, **PROPERTIES) for qos in range(3)),
    publish_packet("a/b", b"", retain=True, TopicAlias=1),
    publish_packet("", b"by alias", TopicAlias=1),
    *(
        packet(first, packet_id.to_bytes(2))
        for first in (PUBACK, PUBREC, PUBREL, PUBCOMP)
        for packet_id in (1, 3, 32_768)
    ),
    packet(0xA2, b"\0\2\0" + string("a/#") + string("$share/g/a/b")),
    packet(0xC0),
    packet(0xE0, b"\4\5\x11\0\0\0\0"),
]


def mqtt(random):
    """Whatever a client sends, it is answered or closed, and others get well-formed packets."""
    bench = MqttBench()
    bystander = bench.device("bystander", "#")
    for _ in range(2):
        device = bench.dial_mqtt()
        sent = [random.choice(CONNECTS), *random.choices(PACKETS, k=random.randint(1, 20))]
        spoilt = random.randrange(2 * len(sent))
        for at, data in enumerate(sent):
            device.feed(*in_pieces(damaged(data, random) if at == spoilt else data, random))
            bench.clock.run(random.choice([0, 0, 20]))
        if random.random() < 0.7:
            device.close()
    bench.clock.run(1_000)
    bench.device("last").ask(publish_packet("last", b"unharmed"))
    received = bystander.ask()
    assert any(content.endswith(b"unharmed") for _, content in received)
    for _, content in received:
        cursor = PacketCursor(content, 0, len(content))
        assert not set(cursor.string()) & set(b"+#")
        read_properties(cursor, IN_PUBLISH | 1 << SUBSCRIPTION_ID)
