"""Settings as the clients and tools of a real node meet them."""

import json
from pathlib import Path

import amqp
import pytest
import requests

from tests.support.configured import logs_in, node_from, write_files
from tests.support.operating import declare, run_ctl_in_process
from warrenmq.server.links.cookie import Cookie
from warrenmq.testing.nodes import LocalCluster
from warrenmq.testing.ports import free_port

GUEST = ("guest", "guest")


@pytest.fixture(scope="module")
def ports():
    return {"management": free_port(), "prometheus": free_port()}


@pytest.fixture(scope="module")
def node(watched, tmp_path_factory, ports):
    folder = tmp_path_factory.mktemp("configured")
    write_files(folder, {"fragments/a.conf": "heartbeat = 17"})
    files = {
        "rabbitmq.conf": f"""
            management.listener.port = {ports["management"]}
            management.path_prefix = /mq
            management.hsts.policy = max-age=60
            prometheus.tcp.port = {ports["prometheus"]}
            prometheus.return_per_object_metrics = true
            definitions.merge_vhosts = true
            replay.refuse_when_full = false
        """,
        "advanced.config": "[{rabbit, [{frame_max, 65536}]}].",
        "enabled_plugins": "[rabbitmq_management,rabbitmq_tracing].",
        "rabbitmq-env.conf": f"PID_FILE={folder}/run/pid",
    }
    with watched(LocalCluster(folder, 0)) as cluster:
        node = node_from(
            cluster,
            files,
            RABBITMQ_CONFIG_FILES=f"{folder}/fragments",
            RABBITMQ_SERVER_START_ARGS="-rabbit max_message_size 1024",
        )
        node.start()
        yield node
    assert not (folder / "run/pid").exists()


@pytest.fixture
def connection(node):
    with amqp.Connection(f"127.0.0.1:{node.port}", confirm_publish=True) as connection:
        yield connection


def test_clients_are_offered_what_a_fragment_and_advanced_config_say(connection):
    assert (connection.server_heartbeat, connection.frame_max) == (17, 65536)


def test_an_erlang_argument_limits_messages(connection):
    with pytest.raises(amqp.PreconditionFailed):
        connection.channel().basic_publish(amqp.Message(bytes(2000)))


def test_the_api_is_on_the_older_keys_port_below_the_prefix(node, ports):
    url = f"http://127.0.0.1:{ports['management']}"
    reply = requests.get(f"{url}/mq/api/whoami", auth=GUEST, timeout=30)
    assert reply.json()["name"] == "guest"
    assert reply.headers["Strict-Transport-Security"] == "max-age=60"
    assert requests.get(f"{url}/mq/api/vhosts/%2F", auth=GUEST, timeout=30).json()["name"] == "/"
    assert requests.get(f"{url}/mq/api/whoami", timeout=30).status_code == 401
    assert requests.get(f"{url}/api/whoami", auth=GUEST, timeout=30).status_code == 404
    assert requests.get(f"{url}/mq", timeout=30).url == f"{url}/mq/"


def test_metrics_have_a_row_for_each_queue(connection, ports):
    declare(connection.channel(), "orders")
    metrics = requests.get(f"http://127.0.0.1:{ports['prometheus']}/metrics", timeout=30)
    assert 'queue="orders"' in metrics.text


def test_a_file_of_several_vhosts_may_be_merged_into_one(node, tmp_path):
    queues = [{"vhost": vhost, "name": f"of-{vhost}", "durable": True} for vhost in "ab"]
    (tmp_path / "two.json").write_text(json.dumps({"queues": queues}))
    node.ctl("add_vhost", "merged")
    command = ("import_definitions", "-p", "merged", str(tmp_path / "two.json"))
    assert "merged its 2 vhosts into 'merged'" in node.ctl(*command, "--preview")
    node.ctl(*command)
    assert sorted(node.ctl("list_queues", "-p", "merged", "-s", "name").split()) == ["of-a", "of-b"]


@pytest.mark.parametrize("arguments", [{}, {"x-max-priority": 1}], ids=["searched", "got"])
def test_a_replay_may_push_messages_out_of_a_full_queue(connection, ports, arguments):
    channel = connection.channel()
    full = channel.queue_declare(arguments={"x-max-length": 1}).queue
    dead = channel.queue_declare(arguments=arguments).queue
    death = {"x-death": [{"queue": full, "exchange": "", "routing-keys": [full]}]}
    channel.basic_publish(amqp.Message("dropped"), routing_key=full)
    channel.basic_publish(amqp.Message("replayed", application_headers=death), routing_key=dead)
    url = f"http://127.0.0.1:{ports['management']}/mq/api/queues/%2F/{dead}/replay"
    assert requests.post(url, json={"count": 1}, auth=GUEST, timeout=30).json()["moved"] == 1
    assert channel.basic_get(full, no_ack=True).body == "replayed"


def test_the_pid_file_holds_the_process_id(node):
    assert (node.data_dir.parent / "run/pid").read_text() == str(node.pid)


def test_a_plugin_that_is_lacking_is_named(node):
    assert "WarrenMQ lacks the plugin rabbitmq_tracing" in node.log()


@pytest.mark.parametrize(
    ("secret", "interface", "is_warned_of"),
    [
        ("secret", None, True),
        ("ab" * 20, "192.0.2.1", True),
        ("secret", "127.0.0.1", False),
        ("QXKVNBZJWLPMRTYDHGFS", None, False),
    ],
)
def test_a_weak_cookie_is_warned_of_off_loopback(secret, interface, is_warned_of):
    assert bool(Cookie(secret.encode(), "a file").warnings(interface)) == is_warned_of


def test_plugins_are_listed_enabled_and_disabled(node):
    def plugins(*arguments):
        return run_ctl_in_process(node, *arguments)

    file = Path(node.environment["SYS_PREFIX"], "etc/rabbitmq/enabled_plugins")
    listing = plugins("list", "-E", "-m")
    assert listing.stdout == "rabbitmq_management\n"
    assert "rabbitmq_tracing is enabled, but WarrenMQ lacks it" in listing.stderr

    assert "restart" in plugins("enable", "rabbitmq_prometheus").stderr
    assert plugins("disable", "--offline", "rabbitmq_tracing").returncode == 0
    refusal = plugins("enable", "rabbitmq_top")
    assert (refusal.returncode, "plugins_not_found" in refusal.stderr) == (70, True)
    assert file.read_text() == "[rabbitmq_management,rabbitmq_prometheus].\n"
    assert "[E ] rabbitmq_prometheus" in plugins("list").stdout
    assert plugins("is_enabled", "rabbitmq_management").returncode == 0
    assert plugins("is_enabled", "rabbitmq_prometheus").returncode != 0


def test_unchanged_definitions_are_imported_once_for_the_whole_cluster(start_cluster, tmp_path):
    def define(*queues):
        definitions = {
            "vhosts": [{"name": "/"}],
            "users": [{"name": "ann", "password": "revoked", "tags": []}],
            "permissions": [
                {"user": "ann", "vhost": "/", "configure": "", "write": "", "read": ""}
            ],
            "queues": [{"name": name, "vhost": "/", "durable": True} for name in queues],
        }
        (tmp_path / "definitions.json").write_text(json.dumps(definitions))

    def ctl(*arguments):
        result = run_ctl_in_process(cluster[0], *arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout.split()

    def queues_after_a_restart():
        ctl("stop_app")
        ctl("start_app")
        return sorted(ctl("-s", "list_queues", "name"))

    define("first")
    config = f"load_definitions = {tmp_path}/definitions.json\ndefinitions.skip_if_unchanged = true"
    cluster = start_cluster(1, config)
    ctl("delete_queue", "first")
    ctl("change_password", "ann", "new")
    assert queues_after_a_restart() == []
    assert not logs_in(cluster.add_node(ram=True), "ann", "revoked")

    define("first", "second")
    assert queues_after_a_restart() == ["first", "second"]
