"""Where WarrenMQ differs on purpose. Each test holds RabbitMQ to its side of the difference too."""

from tests.support.brokers import VHOST
from tests.support.messaging import eventually
from tests.support.stream_wire import FRAME_MAX, Code, Key, entry


def test_a_stored_offset_leaves_no_gap(broker, wire, stream):
    wire.fill(stream, b"before")
    wire.store_offset("reader", stream, 0)
    eventually(lambda: wire.offset("reader", stream) == (Code.OK, 0), "the offset")
    wire.fill(stream, b"after")
    assert wire.subscribe(0, stream) == Code.OK
    offsets = [wire.chunk().first_offset for _ in range(2)]
    assert offsets == ([0, 2] if broker.is_rabbitmq else [0, 1])


def test_a_frame_must_keep_to_the_agreed_size(broker, wire, stream):
    assert wire.declare_publisher(0, stream) == Code.OK
    wire.send_entries(0, {1: entry(bytes(FRAME_MAX))})
    if broker.is_rabbitmq:
        assert wire.confirmed(0, 1) == [1]
    else:
        assert wire.expect(Key.CLOSE).rest[4:6] == Code.FRAME_TOO_LARGE.to_bytes(2)


def test_a_users_connection_limit_holds(broker, dial, new_user):
    user = new_user()
    broker.api.put(f"user-limits/{user}/max-connections", value=0)
    wire = dial().greet()
    assert wire.authenticate(user, "secret") == Code.OK
    assert wire.enter(VHOST) == (Code.OK if broker.is_rabbitmq else Code.VHOST_REFUSED)


def test_a_permission_that_is_withdrawn_ends_a_subscription(broker, dial, wire, new_user, stream):
    user = new_user()
    reader = dial().open(VHOST, user, "secret")
    assert reader.subscribe(0, stream) == Code.OK
    broker.api.put(f"permissions/{VHOST}/{user}", configure="^$", write="^$", read="^$")
    if broker.is_rabbitmq:
        wire.fill(stream, b"still read")
        assert reader.bodies(1) == [b"still read"]
    else:
        assert reader.metadata_update() == (Code.NOT_AVAILABLE, stream)
