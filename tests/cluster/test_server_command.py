"""`warrenmq server` and `warrenmq cluster`, run as an operator runs them."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import urllib.request
from contextlib import ExitStack

import pika
import pytest

from tests.support.messaging import connection_error, eventually, get, listen, publish
from warrenmq.server.build import build_kind
from warrenmq.server.links.names import short_hostname
from warrenmq.testing.ports import free_port

READY = "is ready for clients"


class Command:
    def __init__(self, process, output_file):
        self.process = process
        self.output_file = output_file

    @property
    def output(self):
        return self.output_file.read_text()

    def await_output(self, text):
        eventually(lambda: text in self.output or self.process.poll() is not None, text, 60)
        assert text in self.output, self.output
        return self

    def finish(self, stop_signal=None):
        if stop_signal:
            self.process.send_signal(stop_signal)
        status = self.process.wait(60)
        assert "Traceback" not in self.output, self.output
        return status

    def refusal(self):
        """The one line with which the command failed."""
        assert self.finish() == 1, self.output
        (line,) = [line for line in self.output.splitlines() if line.startswith("Error: ")]
        assert self.output.endswith(f"{line}\n")
        return line.removeprefix("Error: ")


@pytest.fixture
def run(tmp_path):
    """Runs a module as a user whose home is empty, and whose nodes listen on loopback."""
    (tmp_path / "loopback.conf").write_text("distribution.listener.interface = 127.0.0.1\n")
    usual = {
        "PATH": os.environ["PATH"],
        "HOME": str(tmp_path),
        "WARRENMQ_RUNTIME_DIR": str(tmp_path / "names"),
        "RABBITMQ_CONFIG_FILE": str(tmp_path / "loopback.conf"),
        "RABBITMQ_NODE_IP_ADDRESS": "127.0.0.1",
    }
    commands = []

    def run(module, *arguments, **environment):
        output_file = tmp_path / f"output-{len(commands)}"
        with output_file.open("wb") as output:
            process = subprocess.Popen(
                [sys.executable, "-m", module, *map(str, arguments)],
                env=usual | {name: str(value) for name, value in environment.items()},
                stdout=output,
                stderr=subprocess.STDOUT,
            )
        commands.append(Command(process, output_file))
        return commands[-1]

    yield run
    for command in commands:
        command.process.terminate()
    for command in commands:
        command.finish()


@pytest.fixture
def server(run):
    def server(name, *arguments, port=None, **environment):
        options = ["--name", name, "--port", port or free_port()]
        return run("warrenmq", "server", *options, *arguments, **environment)

    return server


@pytest.fixture
def ctl(run):
    return lambda *arguments, **environment: run("warrenmq.cli.ctl", *arguments, **environment)


def connect(port, **options):
    return pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", port, **options))


@pytest.mark.parametrize("stop_signal", [signal.SIGTERM, signal.SIGINT])
def test_a_node_needs_no_settings_and_stops_cleanly(run, ctl, tmp_path, stop_signal):
    port, name = free_port(), f"rabbit@{short_hostname()}"
    node = run("warrenmq", "server", RABBITMQ_NODE_PORT=port).await_output(READY)
    assert re.match(rf"WarrenMQ \S+ \({build_kind()}", node.output)
    assert re.search(r"cookie +\S+/\.erlang\.cookie\n", node.output)
    assert (tmp_path / ".local/share/warrenmq" / name / "node.json").exists()
    status = ctl("status")
    assert status.finish() == 0
    assert name in status.output

    connection = connect(port)
    assert node.finish(stop_signal) == 0
    reason = "CONNECTION_FORCED - broker forced connection closure with reason 'shutdown'"
    with connection_error(320, reason):
        listen(connection)
    assert list((tmp_path / "names").iterdir()) == []


def test_rabbitmqs_variables_and_config_file_are_honoured(run, ctl, tmp_path):
    port, cluster_port = free_port(), free_port()
    config = tmp_path / "rabbitmq.conf"
    config.write_text(f"listeners.tcp.default = 127.0.0.1:{port}\ncolour = green\n")
    node = run(
        "warrenmq",
        "server",
        RABBITMQ_NODENAME="hare@localhost",
        RABBITMQ_DIST_PORT=cluster_port,
        RABBITMQ_MNESIA_BASE=tmp_path / "base",
        RABBITMQ_CONFIG_FILE=config,
    ).await_output(READY)
    assert f"[warning] {config}:2: colour is not used\n" in node.output
    assert (tmp_path / "base/hare@localhost/node.json").exists()
    assert ctl("-n", f"hare@localhost:{cluster_port}", "status").finish() == 0
    connect(port).close()


def test_a_node_boots_from_definitions_and_logs_json(server, tmp_path):
    port, metrics_port = free_port(), free_port()
    everything = dict.fromkeys(("configure", "write", "read"), ".*")
    definitions = {
        "vhosts": [{"name": "/"}],
        "users": [{"name": "shop", "password": "secret", "tags": ["monitoring"]}],
        "permissions": [{"user": "shop", "vhost": "/", **everything}],
        "queues": [{"name": "orders", "vhost": "/", "durable": True}],
    }
    (tmp_path / "definitions.json").write_text(json.dumps(definitions), encoding="utf-16")
    config = tmp_path / "rabbitmq.conf"
    config.write_text(
        f"load_definitions = {tmp_path}/definitions.json\ncluster_name = production\n"
        f"prometheus.tcp.port = {metrics_port}\nlog.console.formatter = json\n"
        f"log.dir = {tmp_path}/logs\n"
    )
    node = server("a@localhost", "--config", config, port=port).await_output(READY)

    with pytest.raises(pika.exceptions.ProbableAuthenticationError):
        connect(port)
    with connect(port, credentials=pika.PlainCredentials("shop", "secret")) as connection:
        assert get(connection.channel(), "orders") is None
    with urllib.request.urlopen(f"http://127.0.0.1:{metrics_port}/metrics") as response:
        assert b'rabbitmq_cluster="production"' in response.read()

    assert node.finish(signal.SIGTERM) == 0
    events = [json.loads(line) for line in node.output.splitlines()]
    assert events[0]["msg"].startswith("WarrenMQ ")
    assert READY in (tmp_path / "logs/a@localhost.log").read_text()


def test_check_config_reports_without_starting_anything(run, tmp_path):
    config = tmp_path / "rabbitmq.conf"
    config.write_text("hartbeat = 30\nlisteners.tcp.default = 5700\n")
    check = run("warrenmq", "check-config", config)
    assert check.finish() == 0
    assert f"{config}:1: hartbeat is not used: did you mean heartbeat?" in check.output
    assert re.search(r"management +127.0.0.1:15700", check.output)
    assert run("warrenmq", "check-config", "--strict", config).finish() == 1

    config.write_text(f"load_definitions = {config}\n")
    assert "the definitions cannot be read" in run("warrenmq", "check-config", config).refusal()
    assert not (tmp_path / ".erlang.cookie").exists()


def test_nodes_on_one_machine_find_each_other_by_name(server):
    ports = free_port(), free_port()
    second = server("rabbit2@localhost", "--join", "rabbit1@localhost", "--ram", port=ports[1])
    second.await_output("joining")
    server("rabbit1@localhost", "--join", "rabbit1@localhost", port=ports[0])
    second.await_output(READY)
    with connect(ports[0]) as one, connect(ports[1]) as other:
        channel = one.channel()
        channel.queue_declare("shared")
        publish(channel, "shared", b"hello")
        elsewhere = other.channel()
        assert eventually(lambda: get(elsewhere, "shared"), "the message").body == b"hello"


def test_a_name_is_used_once_in_a_cluster(server, tmp_path):
    port = free_port()
    server("a@localhost", port=port).await_output(READY)
    server("b@localhost", "--join", "a@localhost").await_output(READY)
    twin = server("b@localhost", "--data-dir", tmp_path / "twin")
    assert twin.refusal().startswith("a node named b@localhost is already running")
    afar = server(
        "b@localhost",
        *("--data-dir", tmp_path / "afar", "--join", f"a@localhost:{port + 20000}"),
        WARRENMQ_RUNTIME_DIR=tmp_path / "another machine",
    )
    assert "b@localhost" in afar.refusal()


def test_a_wrong_cookie_is_named_by_both_sides(server, ctl, tmp_path):
    (tmp_path / "wrong").write_text("NOT THE COOKIE")
    node = server("a@localhost").await_output(READY)
    refused = "refused a connection from 127.0.0.1: its cookie is not the same as ours"

    stranger = server("b@localhost", "--join", "a@localhost", "--cookie-file", tmp_path / "wrong")
    assert "its cookie is not the same as ours" in stranger.refusal()
    node.await_output(refused)

    status = ctl("-n", "a@localhost", "status", RABBITMQ_ERLANG_COOKIE="NOR THIS")
    assert status.finish() != 0
    assert "cookie" in status.output
    eventually(lambda: node.output.count(refused) == 2, "the second refusal")


@pytest.mark.parametrize(
    ("offset", "purpose"), [(0, "AMQP"), (10000, "management"), (20000, "the cluster")]
)
def test_a_port_in_use_is_one_line(server, offset, purpose):
    port = free_port()
    with socket.create_server(("127.0.0.1", port + offset)):
        node = server("a@localhost", port=port)
        assert node.refusal() == (
            f"cannot listen for {purpose} on 127.0.0.1:{port + offset}: the port is already in use"
        )
    assert node.output.count("\n") == 1


def test_a_locked_folder_is_one_line(server, tmp_path):
    folder = tmp_path / "data"
    server("a@localhost", "--data-dir", folder).await_output(READY)
    second = server("a@localhost", "--data-dir", folder)
    assert second.refusal() == f"the data folder {folder} is locked by a running node"
    assert second.output.count("\n") == 1


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (["--name", "a/b"], "'a/b' is not a node name"),
        (["--ram"], "a RAM node cannot start a cluster"),
        (["--join", "b@localhost:x"], "'x' is not a port"),
        (["--config", "missing\n.conf"], "cannot read the config file missing\\n.conf"),
        (["--cookie-file", os.devnull], f"the cookie file {os.devnull} is empty"),
        (["--data-dir", __file__], f"cannot use the data folder {__file__}: it is a file"),
    ],
)
def test_a_bad_option_is_one_line(server, arguments, problem):
    assert server("a@localhost", *arguments).refusal().startswith(problem)


def test_a_failing_disk_stops_the_node_and_confirms_nothing(server, tmp_path):
    resource = pytest.importorskip("resource")
    if not hasattr(resource, "prlimit"):
        pytest.skip("only Linux can limit the files of another process")
    port = free_port()
    node = server("a@localhost", "--data-dir", tmp_path / "data", port=port).await_output(READY)
    channel = connect(port).channel()
    channel.queue_declare("orders", durable=True)
    channel.confirm_delivery()
    resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))
    with pytest.raises(pika.exceptions.AMQPError):
        publish(channel, "orders", bytes(2_000_000), delivery_mode=2)
    assert "File too large" in node.refusal()


def consecutive_ports(count):
    """Each is reserved in the way that `free_port` does it, for as long as the stack is open."""
    while True:
        first = free_port()
        with ExitStack() as attempt:
            try:
                for port in range(first + 1, first + count):
                    reservation = attempt.enter_context(socket.socket(type=socket.SOCK_DGRAM))
                    reservation.bind(("127.0.0.1", port))
            except OSError:
                continue
            if first // 100 == (first + count) // 100:
                return first, attempt.pop_all()


@pytest.fixture
def first_port():
    port, reservations = consecutive_ports(3)
    with reservations:
        yield port


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


def start_local_cluster(run, port, *arguments):
    command = run("warrenmq", "cluster", "--port", port, *arguments)
    command.await_output("The cluster is ready")
    nodes = re.findall(r"(amqp://\S+) +pid (\d+)", command.output)
    return command, [url for url, _ in nodes], [int(pid) for _, pid in nodes]


def test_a_local_cluster_outlives_one_node_and_keeps_its_data(run, first_port):
    command, urls, pids = start_local_cluster(run, first_port, "--nodes", 3)
    assert len(urls) == 3
    os.kill(pids[0], signal.SIGKILL)
    command.await_output("rabbit1@localhost was killed by signal 9 (2 still running)")
    with pika.BlockingConnection(pika.URLParameters(urls[1])) as connection:
        channel = connection.channel()
        channel.queue_declare("kept", durable=True)
        channel.confirm_delivery()
        publish(channel, "kept", b"still here", delivery_mode=2)
    assert command.finish(signal.SIGINT) == 0
    assert not any(map(is_running, pids))

    fewer = run("warrenmq", "cluster", "--port", first_port, "--nodes", 1)
    assert "holds a cluster of more than 1" in fewer.refusal()
    moved = run("warrenmq", "cluster", "--port", free_port())
    assert f"holds a cluster on port {first_port}" in moved.refusal()
    command, urls, pids = start_local_cluster(run, first_port, "--nodes", 3)
    with pika.BlockingConnection(pika.URLParameters(urls[0])) as connection:
        assert get(connection.channel(), "kept").body == b"still here"


def test_no_node_outlives_a_local_cluster_that_is_killed(run, first_port):
    command, _, pids = start_local_cluster(run, first_port, "--nodes", 2, "--ram-nodes", 1)
    command.finish(signal.SIGKILL)
    eventually(lambda: not any(map(is_running, pids)), "the nodes to stop")


def test_a_missing_etcd_is_one_line(run, first_port, tmp_path):
    command = run("warrenmq", "cluster", "--port", first_port, PATH=tmp_path / "nothing")
    assert re.search(r"etcd.*install", command.refusal(), re.IGNORECASE)
