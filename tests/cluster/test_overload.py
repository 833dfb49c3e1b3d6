"""Clients that ask too much are held back or refused, and everyone else carries on."""

import resource
import socket
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pika
import pytest
from pika.exceptions import AMQPConnectionError
from pika.spec import Basic, Channel, Confirm, Connection, Queue

from tests.conformance.wire import PROTOCOL_HEADER, Wire
from tests.support.http_api import Api
from tests.support.messaging import (
    Consumer,
    bodies,
    depth,
    drain,
    eventually,
    numbered,
    publish,
    unique,
)
from warrenmq.testing.nodes import LocalCluster

MEBIBYTE = 1024 * 1024

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="looks at another process")


@pytest.fixture(scope="module")
def nodes(watched, tmp_path_factory):
    with watched(LocalCluster(tmp_path_factory.mktemp("cluster"), 2)) as cluster:
        yield cluster


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def channel_on(stack):
    def channel_on(node):
        connection = stack.enter_context(pika.BlockingConnection(pika.URLParameters(node.url)))
        channel = connection.channel()
        channel.confirm_delivery()
        return channel

    return channel_on


@pytest.fixture
def dial(stack):
    def dial(node, user="guest", vhost="/", **options):
        credentials = pika.PlainCredentials(user, user)
        wire = Wire(
            pika.ConnectionParameters("127.0.0.1", node.port, vhost, credentials), **options
        )
        stack.enter_context(wire.socket)
        return wire

    return dial


def resident_bytes(node):
    return int(Path(f"/proc/{node.pid}/statm").read_text().split()[1]) * resource.getpagesize()


@pytest.mark.parametrize(
    ("verb", "too_strict", "usual", "reason"),
    [
        ("set_vm_memory_high_watermark", "0", "0.4", "low on memory"),
        ("set_disk_free_limit", "1000000GB", "50MB", "low on disk"),
    ],
    ids=["memory", "disk"],
)
def test_an_alarm_on_one_node_blocks_publishers_on_another(
    nodes, channel_on, dial, verb, too_strict, usual, reason
):
    short, other = nodes
    queue = channel_on(short).queue_declare("", durable=True).method.queue
    publish(channel_on(other), queue, *numbered(20))
    publisher = dial(other).open()
    publisher.call(Confirm.Select())

    short.ctl(verb, too_strict)
    try:
        eventually(lambda: f"is {reason}" in other.log(), "the alarm to spread")
        publisher.publish(queue, b"held back")
        assert publisher.expect(Connection.Blocked).reason == reason
        consumer = Consumer(channel_on(other), queue, prefetch=1)
        for body in numbered(20):
            delivery = consumer.next()
            assert delivery.body == body
            consumer.channel.basic_ack(delivery.tag)
        consumer.expect_nothing()
    finally:
        short.ctl(verb, usual)
    publisher.expect(Connection.Unblocked)
    publisher.expect(Basic.Ack)
    assert consumer.next().body == b"held back"


@linux_only
def test_a_consumer_that_never_reads_costs_little_and_holds_up_no_one(nodes, channel_on, dial):
    home, front = nodes
    channel, count = channel_on(home), 200
    queue = channel.queue_declare("").method.queue
    stuck = dial(front, receive_buffer=4096).open()
    stuck.call(Basic.Consume(queue=queue, no_ack=True))
    before = resident_bytes(front)

    publish(channel, queue, *[bytes(MEBIBYTE)] * count)
    assert resident_bytes(front) - before < 30 * MEBIBYTE
    waiting = depth(channel, queue)
    assert waiting > count - 20

    neighbour = channel_on(front)
    assert neighbour.queue_purge(queue).method.message_count == waiting
    consumer = Consumer(neighbour, queue)
    publish(neighbour, queue, *numbered(10))
    assert bodies(consumer.take(10)) == numbered(10)
    for _ in range(count - waiting):
        assert len(stuck.expect(Basic.Deliver).content.body) == MEBIBYTE


@linux_only
def test_running_out_of_files_refuses_clients_and_harms_no_data(warrenmq_node, stack):
    connection = pika.BlockingConnection(pika.URLParameters(warrenmq_node.url))
    channel = connection.channel()
    channel.confirm_delivery()
    resource.prlimit(warrenmq_node.pid, resource.RLIMIT_NOFILE, (200, 200))

    def is_greeted(client):
        with suppress(ConnectionError):
            client.sendall(PROTOCOL_HEADER)
            return client.recv(1) != b""
        return False

    with ExitStack() as flood:
        address = ("127.0.0.1", warrenmq_node.port)
        clients = [flood.enter_context(socket.create_connection(address)) for _ in range(300)]
        assert 0 < sum(map(is_greeted, clients)) < 100
        assert warrenmq_node.log().count("refusing new connections") == 1
        eventually(lambda: "low on file descriptors" in warrenmq_node.log(), "the alarm")
        check = warrenmq_node.run_ctl("check_local_alarms")
        assert check.returncode == 69
        assert f"File descriptor limit alarm on node {warrenmq_node.name}" in check.stderr
        assert Api(warrenmq_node).send("GET", "health/checks/alarms").status_code == 503
        # More than a node keeps in memory, so that new files are needed.
        sent = [number + bytes(MEBIBYTE) for number in numbered(40)]
        channel.queue_declare("orders", durable=True)
        publish(channel, "orders", *sent, delivery_mode=2)
        assert warrenmq_node.ctl_json("list_queues", "messages") == [{"messages": len(sent)}]

    def connect():
        with suppress(AMQPConnectionError):
            return pika.BlockingConnection(pika.URLParameters(warrenmq_node.url))

    eventually(connect, "room for a new client").close()
    eventually(lambda: Api(warrenmq_node).send("GET", "health/checks/alarms").ok, "no alarm")
    warrenmq_node.kill()
    warrenmq_node.start()
    assert drain(stack.enter_context(connect()).channel(), "orders") == sent


def refusal(wire):
    """The text with which the broker turns a connection away, or None if it opens."""
    wire.log_in()
    wire.tune()
    wire.send(Connection.Open(wire.parameters.virtual_host), 0)
    answer = wire.next_method()
    return None if isinstance(answer, Connection.OpenOk) else answer.reply_text


def test_limits_on_connections_and_channels_count_every_node(nodes, dial):
    one, other = nodes
    user, vhost = unique("user"), unique("vhost")
    one.ctl("add_user", user, user)
    one.ctl("add_vhost", vhost)
    for where in ("/", vhost):
        one.ctl("set_permissions", "-p", where, user, ".*", ".*", ".*")
    first = dial(one, user, vhost).open()
    one.ctl("set_vhost_limits", "-p", vhost, '{"max-connections": 1}')
    one.ctl("set_user_limits", user, '{"max-connections": 2, "max-channels": 2}')

    assert refusal(dial(other, user, vhost)) == (
        f"NOT_ALLOWED - access to vhost '{vhost}' refused for user '{user}': "
        "connection limit (1) is reached"
    )
    second = dial(other, user).open()
    assert refusal(dial(other, user)) == (
        f"NOT_ALLOWED - connection refused for user '{user}': user connection limit (2) is reached"
    )
    second.send(Channel.Open(), 2)
    assert second.connection_error() == (
        530,
        f"NOT_ALLOWED - number of channels opened for user '{user}' has reached the maximum "
        "allowed user limit of (2)",
    )
    second.send(Connection.CloseOk(), 0)
    first.call(Queue.Declare(exclusive=True))
    first.call(Connection.Close(200, "", 0, 0), 0)
    eventually(lambda: refusal(dial(other, user, vhost)) is None, "the place to be free")
