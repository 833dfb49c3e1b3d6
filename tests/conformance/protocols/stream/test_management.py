import json

from tests.support.brokers import VHOST
from tests.support.http_api import quoted
from tests.support.messaging import eventually, numbered, unique
from tests.support.stream_wire import Code, Key, entry


def only(rows):
    return len(rows) == 1 and rows[0]


def listed(broker, *arguments):
    return json.loads(broker.streams_ctl(*arguments, "--formatter", "json"))


def test_a_connection_and_what_it_does_are_in_the_api(broker, dial, stream):
    api, wire = broker.api, dial().open(VHOST, connection_name="billing", product="bare")
    assert wire.declare_publisher(2, stream, "writer") == Code.OK
    for number in range(3):
        wire.publish(2, {number: entry(b"x")})
    assert wire.subscribe(5, stream, credit=2, properties={"name": "reader"}) == Code.OK
    wire.bodies(2)
    path = f"stream/connections/{VHOST}/{quoted(wire.name)}"
    eventually(lambda: api.send("GET", path).ok, "the connection")

    connection = api.get(path)
    expected = {"protocol": "stream", "user": "guest", "vhost": VHOST, "auth_mechanism": "PLAIN"}
    assert connection.items() >= (expected | {"user_provided_name": "billing"}).items()
    assert connection["client_properties"]["product"] == "bare"
    for listing in ("connections", "stream/connections", f"stream/connections/{VHOST}"):
        assert wire.name in [row["name"] for row in api.get(listing)]

    def row_with(kind, **figures):
        row = only(api.get(f"{path}/{kind}"))
        return row and row.items() >= figures.items() and row

    publisher = eventually(lambda: row_with("publishers", confirmed=3), "the publisher")
    expected = {"publisher_id": 2, "reference": "writer", "published": 3, "errored": 0}
    assert publisher.items() >= expected.items()
    assert only(api.get(f"stream/publishers/{VHOST}/{stream}"))["publisher_id"] == 2
    consumer = eventually(lambda: row_with("consumers", consumed=2, offset_lag=1), "the consumer")
    expected = {"subscription_id": 5, "credits": 0, "offset": 1, "activity_status": "up"}
    assert consumer.items() >= (expected | {"properties": {"name": "reader"}}).items()
    for kind, row in (("publishers", publisher), ("consumers", consumer)):
        assert row["queue"] == {"name": stream, "vhost": VHOST}
        assert row["connection_details"].items() >= {"name": wire.name, "user": "guest"}.items()
        for listing in (f"stream/{kind}", f"stream/{kind}/{VHOST}"):
            assert stream in [each["queue"]["name"] for each in api.get(listing)]

    api.call("DELETE", path)
    assert wire.is_closed_by_broker()


def test_a_user_sees_only_their_own(broker, wire, stream, new_user):
    assert wire.declare_publisher(0, stream) == wire.subscribe(0, stream) == Code.OK
    path = f"stream/connections/{VHOST}/{quoted(wire.name)}"
    eventually(lambda: broker.api.send("GET", path).ok, "the connection")
    api = type(broker.api)(broker.ports, (new_user(tags="management"), "secret"))
    for kind in ("connections", "publishers", "consumers"):
        assert api.get(f"stream/{kind}") == []
    for method, tail in (("GET", ""), ("GET", "/consumers"), ("DELETE", "")):
        assert api.send(method, path + tail).status_code == 401


def test_tracking_is_listed_and_reset(broker, wire, stream):
    assert wire.declare_publisher(0, stream, "writer") == Code.OK
    wire.publish(0, {41: entry(b"x")})
    wire.store_offset("reader", stream, 7)
    eventually(lambda: wire.offset("reader", stream) == (Code.OK, 7), "the offset")
    tracking = broker.api.get(f"stream/{VHOST}/{stream}/tracking")
    assert tracking == {"offsets": {"reader": 7}, "writers": {"writer": 41}}

    broker.streams_ctl("reset_offset", "-p", VHOST, "--stream", stream, "--reference", "reader")
    eventually(lambda: wire.offset("reader", stream) == (Code.OK, 0), "the reset")
    rows = listed(broker, "list_stream_tracking", stream, "-p", VHOST, "--offset")
    assert rows == [{"type": "offset", "name": "reader", "tracking_value": 0}]


def test_super_streams_are_made_by_the_api_and_the_command(broker, wire):
    by_api, by_command = unique("super"), unique("super")
    path = f"stream/super-streams/{VHOST}/{by_api}"
    assert broker.api.send("PUT", path, {}).status_code == 400
    broker.api.put(path, partitions=2)
    assert wire.partitions(by_api) == (Code.OK, [f"{by_api}-0", f"{by_api}-1"])
    assert broker.api.send("PUT", path, {"partitions": 2}).status_code == 400

    options = ["--binding-keys", "eu, us", "--max-age", "PT10M30S", "--max-length-bytes", "20mb"]
    broker.streams_ctl("add_super_stream", by_command, "-p", VHOST, *options)
    assert wire.route("us", by_command) == (Code.OK, [f"{by_command}-us"])
    arguments = broker.api.get(f"queues/{VHOST}/{by_command}-eu")["arguments"]
    assert (arguments["x-max-age"], arguments["x-max-length-bytes"]) == ("630s", 20_000_000)
    broker.streams_ctl("delete_super_stream", by_command, "-p", VHOST)
    assert wire.partitions(by_command)[0] == Code.NO_STREAM


def test_groups_and_their_consumers_are_listed(broker, wire, home_wire, stream):
    wire.fill(stream, *numbered(2))
    assert wire.join(1, stream, "group") == home_wire.join(2, stream, "group") == Code.OK
    assert wire.consumer_update() == (1, True)
    wire.bodies(2)
    group = {"stream": stream, "reference": "group", "partition_index": -1, "consumers": 2}
    assert group in listed(broker, "list_stream_consumer_groups", "-p", VHOST)
    naming = ("-p", VHOST, "--stream", stream, "--reference", "group")
    assert listed(broker, "list_stream_group_consumers", *naming) == [
        {"subscription_id": 1, "connection_name": wire.name, "state": "active (connected)"},
        {"subscription_id": 2, "connection_name": home_wire.name, "state": "waiting (connected)"},
    ]
    columns = ("stream", "subscription_id", "messages_consumed", "activity_status")
    rows = listed(broker, "list_stream_consumers", "-p", VHOST, *columns)
    seen = {tuple(row[name] for name in columns) for row in rows}
    assert seen >= {(stream, 1, 2, "single_active"), (stream, 2, 0, "waiting")}
    broker.streams_ctl("activate_stream_consumer", *naming)
    assert not home_wire.has_got(Key.CONSUMER_UPDATE)


def test_connections_and_publishers_are_listed(broker, wire, stream):
    assert wire.declare_publisher(3, stream, "writer") == Code.OK
    wire.publish(3, {1: entry(b"x")})
    rows = listed(broker, "list_stream_connections", "conn_name", "connection_state", "heartbeat")
    assert {"conn_name": wire.name, "connection_state": "running", "heartbeat": 0} in rows
    counts = {"messages_published": 1, "messages_confirmed": 1, "messages_errored": 0}
    expected = {"publisher_id": 3, "stream": stream, "reference": "writer"} | counts
    assert expected in listed(broker, "list_stream_publishers", "-p", VHOST)
