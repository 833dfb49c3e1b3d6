"""`warrenmq perf` against a real node."""

import json
import os
import pty
import signal
import subprocess
import sys

import pika
import pytest
from click.testing import CliRunner

from tests.support.certificates import Authority
from warrenmq.cli.main import main
from warrenmq.testing.nodes import LocalCluster
from warrenmq.testing.ports import free_port

QUEUE = "warrenmq-perf-0"


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="module")
def tls_port():
    return free_port()


@pytest.fixture(scope="module")
def node(watched, tmp_path_factory, authority, tls_port):
    certificate, key = authority.issue("server")
    settings = (
        f"listeners.ssl.default = 127.0.0.1:{tls_port}\n"
        f"ssl_options.certfile = {certificate}\nssl_options.keyfile = {key}"
    )
    with watched(LocalCluster(tmp_path_factory.mktemp("perf"), 1, settings)) as cluster:
        yield cluster[0]


@pytest.fixture
def channel(node):
    with pika.BlockingConnection(pika.URLParameters(node.url)) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        yield channel
        connection.channel().queue_delete(QUEUE)


@pytest.fixture
def perf(node):
    def run(options, broker=node.port):
        return CliRunner().invoke(main, ["perf", "--url", str(broker), *options.split()])

    handler = signal.getsignal(signal.SIGTERM)
    yield run
    signal.signal(signal.SIGTERM, handler)


def figures(result):
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def complaint(result):
    assert result.exit_code == 1, result.output
    assert result.stdout == ""
    (line,) = result.stderr.splitlines()
    return line


def exists(channel, queue):
    try:
        channel.connection.channel().queue_declare(queue, passive=True)
    except pika.exceptions.ChannelClosedByBroker:
        return False
    return True


@pytest.mark.parametrize(
    ("options", "messages"),
    [
        ("--count 2000 --backlog 300", 2000),
        ("--count 300 --topic --size 256 --ack 1 --keys 7", 300),
        ("--count 300 --size 1024 --persistent --confirm 50 --ack 7", 300),
        ("--count 100 --queues 3 --type quorum --confirm 10 --ack 10", 300),
        ("--count 100 --queues 3 --fanout", 300),
        ("--count 3 --size 400000", 3),
        ("--count 300 --priorities 5 --ack 1 --prefetch 10", 300),
        ("--count 100 --dead-letter --topic", 100),
        ("--count 20 --rate 2000 --argument x-message-ttl=60000", 20),
    ],
)
def test_every_message_is_counted_and_the_queues_are_deleted(perf, channel, options, messages):
    result = figures(perf(f"{options} --json"))
    assert result["messages"] == messages
    assert 0 < result["p50_us"] <= result["p99_us"] <= result["max_us"]
    assert not exists(channel, QUEUE)


def test_drain_takes_what_fill_left(perf, channel):
    assert figures(perf("--mode fill --count 500 --size 100 --json"))["messages"] == 500
    assert figures(perf("--mode drain --size 100 --ack 30 --keep --json"))["messages"] == 500
    assert channel.queue_declare(QUEUE, passive=True).method.message_count == 0


def test_messages_carry_the_properties_asked_for(perf, channel):
    figures(perf("--mode fill --count 3 --topic --keys 2 --persistent --json"))
    got = [channel.basic_get(QUEUE, auto_ack=True) for _ in range(3)]
    keys = [method.routing_key for method, _, _ in got]
    assert keys[0] == keys[2] != keys[1]
    assert len({properties.message_id for _, properties, _ in got}) == 3
    for _, properties, _ in got:
        assert properties.delivery_mode == 2
        assert properties.headers == {"trace-id": properties.message_id}


@pytest.mark.parametrize(
    ("tamper", "fault"),
    [
        (lambda b: b[:2] + b[3:], "message 2 is lost or late, as 3 came in its place"),
        (lambda b: b[:3] + b[2:], "message 2 came twice"),
        (lambda b: [b[1], b[0], *b[2:]], "message 0 is lost or late, as 1 came in its place"),
        (lambda b: [*b[:4], b[4][:-1]], "a message has 99 bytes, not 100"),
        (lambda b: [*b[:4], b[4][:-4] + b"oops"], "a body is damaged, after 4 good ones"),
    ],
    ids=["lost", "repeated", "reordered", "short", "damaged"],
)
def test_a_fault_in_what_arrives_fails_the_run(perf, channel, tamper, fault):
    figures(perf("--mode fill --count 5 --size 100 --json"))
    for body in tamper([channel.basic_get(QUEUE, auto_ack=True)[2] for _ in range(5)]):
        channel.basic_publish("", QUEUE, body)
    assert complaint(perf("--mode drain --size 100")) == f"Error: queue '{QUEUE}': {fault}"


def test_drain_notices_that_the_last_message_is_missing(perf, channel):
    figures(perf("--mode fill --count 4 --json"))
    assert "holds 4 messages, not 5" in complaint(perf("--mode drain --count 5"))


def test_messages_that_never_arrive_fail_the_run(perf, channel):
    dropping = "--argument x-max-length=0 --argument x-overflow=reject-publish"
    line = complaint(perf(f"--count 5 {dropping} --timeout 1"))
    assert "5 published, 0 confirmed, 0 received" in line
    assert not exists(channel, QUEUE)
    assert "nack" in complaint(perf(f"--count 5 {dropping} --confirm 5"))


def test_a_queue_that_is_in_use_is_left_alone(perf, channel):
    channel.queue_declare(QUEUE, durable=True)
    channel.basic_publish("", QUEUE, b"precious")
    assert f"queue '{QUEUE}' is in use" in complaint(perf("--count 5"))
    assert channel.basic_get(QUEUE)[2] == b"precious"


def test_a_url_gives_the_user_and_the_vhost(perf, node):
    node.ctl("add_vhost", "a/b")
    node.ctl("add_user", "ann", "p@ss")
    url = f"amqp://ann:p%40ss@127.0.0.1:{node.port}/a%2Fb"
    assert "530 NOT_ALLOWED" in complaint(perf("--count 5", url))
    node.ctl("set_permissions", "-p", "a/b", "ann", ".*", ".*", ".*")
    assert "Every message arrived" in perf("--count 5", url).stdout
    line = complaint(perf("--count 5", url.replace("p%40ss", "secret")))
    assert "403 ACCESS_REFUSED" in line
    assert "secret" not in line


@pytest.mark.parametrize(
    ("options", "messages"),
    [("--count 2000 --confirm 100 --ack 10", 2000), ("--count 3 --size 8000000", 3)],
)
def test_messages_travel_over_tls(perf, authority, tls_port, options, messages):
    result = perf(f"{options} --ca-file {authority.file} --json", f"amqps://localhost:{tls_port}")
    assert figures(result)["messages"] == messages


def test_tls_checks_the_authority_and_the_name(perf, node, authority, tls_port):
    trusting = f"--count 5 --ca-file {authority.file}"
    assert "certificate verify failed" in complaint(perf("", f"amqps://localhost:{tls_port}"))
    assert "mismatch" in complaint(perf(trusting, f"amqps://127.0.0.1:{tls_port}"))
    assert "403 ACCESS_REFUSED" in complaint(perf(trusting, f"amqps://a:b@localhost:{tls_port}"))
    assert "cannot connect" in complaint(perf(trusting, f"amqps://localhost:{node.port}"))


def test_mistakes_get_one_line(perf):
    assert "Connection refused" in complaint(perf("", free_port()))
    assert "as a CA file" in complaint(perf("--ca-file missing.pem"))
    assert "not valid" in complaint(perf("", "127.0.0.1:port"))
    assert "would wait for ever" in complaint(perf("--ack 20 --prefetch 10"))


def test_a_terminal_gets_live_rates_and_an_interrupted_run_cleans_up(node, channel):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "warrenmq", "perf", "--url", node.url, "--rate", "100"]
    with subprocess.Popen(command, stdout=theirs, stderr=theirs) as process, open(ours) as screen:
        os.close(theirs)
        heading = next(line for line in screen if "published/s" in line)
        row = next(screen)
        process.terminate()
        assert process.wait() == 1
    assert "p99" in heading
    assert int(row.split()[2]) > 0
    assert not exists(channel, QUEUE)
