import pytest

from tests.support.brokers import VHOST
from tests.support.messaging import eventually, unique
from tests.support.stream_wire import Code, entry


def test_create_and_delete(wire):
    name = unique("stream")
    assert wire.create(name) == Code.OK
    assert wire.create(name) == Code.STREAM_EXISTS
    assert wire.create(name, {"max-age": "1h"}) == Code.PRECONDITION_FAILED
    assert wire.delete(name) == Code.OK
    assert wire.delete(name) == Code.NO_STREAM


def test_arguments_become_those_of_the_queue(broker, new_stream):
    given = {
        "max-age": "7D",
        "max-length-bytes": 5_000_000,
        "stream-max-segment-size-bytes": 100_000,
        "stream-filter-size-bytes": 32,
        "initial-cluster-size": 1,
        "queue-leader-locator": "client-local",
    }
    queue = broker.api.get(f"queues/{VHOST}/{new_stream(given | {'unheard-of': 'ignored'})}")
    assert queue["type"] == "stream"
    expected = {f"x-{key}": value for key, value in given.items()}
    assert queue["arguments"] == expected | {"x-queue-type": "stream"}


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("", {}),
        ("amq.reserved", {}),
        ("bad", {"initial-cluster-size": 0}),
        ("bad", {"queue-leader-locator": "anywhere"}),
        ("bad", {"stream-filter-size-bytes": 15}),
    ],
)
def test_a_bad_name_or_argument_is_refused(wire, name, arguments):
    assert wire.create(name, arguments) == Code.PRECONDITION_FAILED


def test_a_queue_is_no_stream(wire, queue):
    assert wire.create(queue) == Code.PRECONDITION_FAILED
    for name in (queue, unique("missing")):
        codes = {
            wire.delete(name),
            wire.declare_publisher(0, name),
            wire.subscribe(0, name),
            wire.sequence("writer", name)[0],
            wire.offset("reader", name)[0],
            wire.stats(name)[0],
        }
        assert codes == {Code.NO_STREAM}
        assert wire.metadata(name)[name] == (Code.NO_STREAM, None, [])


def test_metadata_leads_to_the_leader_and_each_replica(broker, dial, wire, stream):
    def located():
        location = wire.metadata(stream)[stream]
        return len(location.replicas) == len(broker.all_ports) - 1 and location

    location = eventually(located, "the replicas")
    assert location.code == Code.OK
    dial(location.leader[1]).open(VHOST).fill(stream, b"everywhere")
    addresses = {location.leader, *location.replicas}
    assert len(addresses) == len(broker.all_ports)
    for host, port in addresses:
        reader = dial(port).open(VHOST)
        assert reader.advertised == {"advertised_host": host, "advertised_port": str(port)}
        assert reader.subscribe(0, stream) == Code.OK
        assert reader.bodies(1) == [b"everywhere"]


def test_those_who_use_a_stream_hear_of_its_deletion(dial, wire, home_wire, stream):
    reader = dial().open(VHOST)
    assert reader.subscribe(3, stream) == Code.OK
    assert wire.declare_publisher(4, stream) == Code.OK
    assert home_wire.delete(stream) == Code.OK
    assert reader.metadata_update() == (Code.NOT_AVAILABLE, stream)
    assert wire.metadata_update() == (Code.NOT_AVAILABLE, stream)
    assert reader.unsubscribe(3) == Code.NO_SUBSCRIPTION
    wire.send_entries(4, {1: entry(b"late")})
    assert wire.publish_errors() == (4, {1: Code.NO_PUBLISHER})


def test_stats(home_wire, stream):
    empty = {"first_chunk_id": -1, "committed_chunk_id": -1, "last_chunk_id": -1}
    assert home_wire.stats(stream)[1].items() >= empty.items()
    home_wire.fill(stream, b"0", b"1", b"2")
    code, stats = home_wire.stats(stream)
    assert code == Code.OK
    assert [stats[name] for name in empty] == [0, 2, 2]


def test_amqp_and_the_stream_protocol_share_a_stream(wire, channel, stream):
    channel.basic_publish("", stream, b"from 0-9-1")
    wire.fill(stream, b"from the stream protocol")
    assert wire.subscribe(0, stream) == Code.OK
    expected = [b"from 0-9-1", b"from the stream protocol"]
    assert wire.bodies(2) == expected
    channel.basic_qos(prefetch_count=10)
    deliveries = channel.consume(stream, arguments={"x-stream-offset": "first"})
    assert [next(deliveries)[2] for _ in expected] == expected


def test_a_super_stream(broker, wire):
    name = unique("super")
    partitions, keys = [f"{name}-{key}" for key in ("z", "a", "m")], ["z", "a", "m"]
    assert wire.create_super_stream(name, partitions, keys, {"max-age": "1h"}) == Code.OK
    assert wire.create_super_stream(name, [unique("other")], ["0"]) == Code.STREAM_EXISTS
    assert wire.partitions(name) == (Code.OK, partitions)
    assert wire.route("a", name) == (Code.OK, [partitions[1]])
    assert wire.route("elsewhere", name) == (Code.OK, [])
    exchange = broker.api.get(f"exchanges/{VHOST}/{name}")
    assert (exchange["type"], exchange["arguments"]) == ("direct", {"x-super-stream": True})
    assert broker.api.get(f"queues/{VHOST}/{partitions[0]}")["arguments"] == {
        "x-queue-type": "stream",
        "x-max-age": "1h",
        "x-queue-leader-locator": "balanced",
    }

    assert wire.subscribe(0, partitions[2]) == Code.OK
    assert wire.delete_super_stream(name) == Code.OK
    assert wire.metadata_update() == (Code.NOT_AVAILABLE, partitions[2])
    assert {each.code for each in wire.metadata(*partitions).values()} == {Code.NO_STREAM}
    assert wire.partitions(name) == wire.route("a", name) == (Code.NO_STREAM, [])
    assert wire.delete_super_stream(name) == Code.NO_STREAM


def test_a_refused_super_stream_leaves_nothing(wire, stream):
    name, new = unique("super"), unique("part")
    assert wire.create_super_stream(name, [new, stream], ["0", "1"]) == Code.STREAM_EXISTS
    assert wire.create_super_stream(name, [new, new], ["0", "1"]) == Code.PRECONDITION_FAILED
    assert wire.create_super_stream(name, [new], ["0", "1"]) == Code.PRECONDITION_FAILED
    assert wire.create_super_stream(name, ["amq.0"], ["0"]) == Code.PRECONDITION_FAILED
    assert wire.create_super_stream(name, [new], ["0"], {"initial-cluster-size": 0}) != Code.OK
    assert wire.partitions(name)[0] == wire.metadata(new)[new].code == Code.NO_STREAM
