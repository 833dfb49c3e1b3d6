"""`warrenctl` against real nodes. Layouts and exit codes are those of rabbitmqctl 3.13.7."""

import json
import pty
import subprocess
import sys
from contextlib import closing

import amqp
import pytest

from tests.support.messaging import eventually
from tests.support.operating import Clients, declare, run_ctl_in_process
from warrenmq.testing.nodes import LocalCluster, LocalNode


@pytest.fixture(scope="module")
def trio(watched, tmp_path_factory):
    """Shared by the tests that leave its nodes running."""
    with watched(LocalCluster(tmp_path_factory.mktemp("trio"), ["disc", "ram", "ram"])) as cluster:
        yield cluster


@pytest.fixture
def vhost(trio, request):
    name = request.node.name
    trio[0].ctl("add_vhost", name)
    trio[0].ctl("set_permissions", "-p", name, "guest", ".*", ".*", ".*")
    yield name
    trio[0].ctl("delete_vhost", name)


@pytest.fixture(autouse=True)
def quick_ctl(monkeypatch):
    monkeypatch.setattr(LocalNode, "run_ctl", run_ctl_in_process)


@pytest.fixture
def connect():
    with closing(Clients()) as clients:
        yield clients


def test_status_gives_the_versions_that_tools_look_for(trio):
    node = trio[1]
    assert "\nRabbitMQ version: 3.13.7\n" in node.ctl("status")
    status = node.ctl_json("status")
    assert (status["pid"], status["rabbitmq_version"]) == (node.pid, "3.13.7")
    assert {each["protocol"]: each["port"] for each in status["listeners"]}["amqp"] == node.port


def test_any_node_describes_the_cluster(trio):
    names = [node.name for node in trio]
    status = trio[2].ctl_json("cluster_status")
    assert (status["disk_nodes"], sorted(status["ram_nodes"])) == (names[:1], names[1:])
    assert sorted(status["running_nodes"]) == list(status["listeners"]) == names
    assert (status["partitions"], status["alarms"]) == ({}, [])
    assert f"Disk Nodes\n\n{names[0]}\n\nRAM Nodes\n" in trio[0].ctl("cluster_status")


def test_a_users_life_across_nodes(trio, vhost, connect):
    first, second, third = trio
    first.ctl("add_user", "--", "ann", "-secret")
    second.ctl("set_user_tags", "ann", "a", "b")
    third.ctl("set_permissions", "ann", "^ann", "w", "r", "-p", vhost)
    third.ctl("set_topic_permissions", "-p", vhost, "ann", "amq.topic", "tw", "tr")
    assert (
        first.ctl("list_users")
        == "Listing users ...\nuser\ttags\nann\t[a, b]\nguest\t[administrator]\n"
    )
    assert first.ctl("list_user_permissions", "ann", "-s") == f"{vhost}\t^ann\tw\tr\n"
    assert second.ctl_json("list_topic_permissions", "-p", vhost) == [
        {"user": "ann", "exchange": "amq.topic", "write": "tw", "read": "tr"}
    ]
    connection = connect(second, vhost, "ann", "-secret")
    with pytest.raises(amqp.AccessRefused):
        connection.channel().queue_declare("bob")

    subprocess.run(
        [sys.executable, "-m", "warrenmq.cli.ctl", "-n", first.name, "change_password", "ann"],
        env=first.environment,
        input=b"from stdin\n",
        check=True,
    )
    assert third.ctl("-q", "authenticate_user", "ann", "from stdin") == "Success\n"
    first.ctl("clear_password", "ann")
    assert third.run_ctl("authenticate_user", "ann", "from stdin").returncode == 65
    first.ctl("clear_topic_permissions", "-p", vhost, "ann")
    assert first.ctl_json("list_user_topic_permissions", "ann") == []
    first.ctl("clear_permissions", "-p", vhost, "ann")
    assert [row["user"] for row in first.ctl_json("list_permissions", "-p", vhost)] == ["guest"]
    first.ctl("delete_user", "ann")
    with pytest.raises(amqp.ConnectionForced, match="user 'ann' is deleted"):
        connection.drain_events(timeout=10)


@pytest.mark.parametrize(
    ("arguments", "status", "text"),
    [
        (["add_user", "guest", "x"], 70, 'User "guest" already exists'),
        (["set_user_tags", "nobody"], 67, 'User "nobody" does not exist'),
        (["delete_user", "nobody"], 0, ""),
        (["add_vhost", "/"], 0, ""),
        (["add_vhost", "s", "--default-queue-type", "stream"], 69, "classic or quorum"),
        (["list_queues", "-p", "nope"], 65, "Virtual host 'nope' does not exist"),
        (["set_permissions", "guest", "(", "", ""], 69, "not a valid regular expression"),
        (["set_policy", "p", ".", "{bad"], 69, "Could not parse JSON"),
        (["set_policy", "p", ".", '{"max-length":-5}'], 69, "-5 is not a valid maximum length"),
        (["set_policy", "p", ".", '{"expires":1' + "0" * 30 + "}"], 69, "Could not parse JSON"),
        (["clear_policy", "nope"], 69, "does not exist"),
        (["purge_queue", "nope"], 65, "Queue not found"),
        (["delete_queue", "nope"], 64, "Queue not found"),
        (["close_connection", "nope", "why"], 69, "no connection"),
        (["set_disk_free_limit", "lots"], 69, "not a size"),
        (["set_vhost_limits", '{"max-hats":1}'], 69, "'max-hats' is not a limit"),
        (["set_user_limits", "guest", '{"max-channels":"1"}'], 69, "must be an integer"),
        (["set_parameter", "spade", "s", "{}"], 69, "component spade not found"),
        (["update_vhost_metadata", "nope", "--tags", "a"], 65, "does not exist"),
        (["rebalance", "--queue-pattern", "("], 69, "not a valid regular expression"),
        (["check_running"], 0, ""),
        (["check_alarms"], 0, ""),
        (["check_port_connectivity"], 0, ""),
        (["check_protocol_listener", "AMQP"], 0, ""),
        (["check_protocol_listener", "mqtt"], 69, "No listener for protocol mqtt"),
        (["check_port_listener", "1"], 69, "No listener for port 1"),
        (["wait", "--pid", "999999999"], 69, "is not running"),
        (["await_online_nodes", "3"], 0, ""),
        (["await_online_nodes", "4", "-t", "0.5"], 69, "3 are running"),
        (["reset"], 64, "run stop_app first"),
        (["ping", "--erlang-cookie", "wrong"], 69, "cookie"),
    ],
)
def test_exit_codes(trio, arguments, status, text):
    result = trio[1].run_ctl(*arguments)
    assert result.returncode == status, result.stderr
    assert text in result.stderr


def test_queues_show_their_policies_replicas_and_counts_on_any_node(trio, vhost, connect):
    first, second, third = trio
    definition = '{"ha-mode":"all","max-length":9}'
    first.ctl("set_policy", "-p", vhost, "--priority", "-2", "ha", "^ha", definition)
    first.ctl("set_operator_policy", "-p", vhost, "cap", "^ha", '{"max-length":5}')
    channel = connect(second, vhost).channel()
    declare(channel, "ha.orders", 3)
    declare(channel, "plain", 1, **{"x-max-priority": 5})
    channel.basic_get("ha.orders")

    assert (
        third.ctl("list_policies", "-s", "-p", vhost)
        == f"{vhost}\tha\t^ha\tall\t{definition}\t-2\n"
    )
    assert (
        third.ctl_json("list_operator_policies", "-p", vhost)[0]["definition"] == '{"max-length":5}'
    )
    listing = third.ctl(
        "list_queues", "-q", "-p", vhost, "name", "messages,messages_ready", "arguments"
    )
    assert listing.splitlines() == [
        "name\tmessages\tmessages_ready\targuments",
        "ha.orders\t3\t2\t[]",
        'plain\t1\t1\t[{"x-max-priority",5}]',
    ]

    def rows():
        columns = (
            "leader synchronised_mirrors pid synchronised_slave_pids effective_policy_definition"
        )
        return first.ctl_json("list_queues", "-p", vhost, columns)

    eventually(lambda: rows()[0]["synchronised_mirrors"] == [first.name, third.name], "mirrors")
    mirrored, plain = rows()
    assert mirrored["leader"] == second.name
    assert mirrored["pid"].startswith(f"<{second.name}.")
    assert len(mirrored["synchronised_slave_pids"]) == 2
    assert mirrored["effective_policy_definition"] == [["ha-mode", "all"], ["max-length", 5]]
    assert plain["synchronised_slave_pids"] == ""
    assert first.ctl_json("list_queues", "-p", vhost, "--local") == []


def test_purging_and_deleting_a_queue_on_another_node(trio, vhost, connect):
    channel = connect(trio[1], vhost).channel()
    declare(channel, "q", 2)
    assert "not empty" in trio[0].ctl("delete_queue", "-p", vhost, "q", "--if-empty", check=False)
    trio[2].ctl("purge_queue", "-p", vhost, "q")
    declare(channel, "q", 1)
    assert "deleted with 1 ready messages" in trio[0].ctl("delete_queue", "-p", vhost, "q")
    assert trio[1].ctl_json("list_queues", "-p", vhost) == []


def test_exchanges_and_bindings(trio, vhost, connect):
    channel = connect(trio[0], vhost).channel()
    declare(channel, "q")
    channel.exchange_declare("x", "headers", auto_delete=False)
    channel.queue_bind("q", "x", "key\tand\x1b", arguments={"x-match": "any"})
    channel.exchange_bind("x", "amq.topic", "#")
    exchanges = trio[1].ctl("list_exchanges", "-s", "-p", vhost).splitlines()
    assert (exchanges[0], exchanges[-1], len(exchanges)) == ("\tdirect", "x\theaders", 8)
    assert trio[2].ctl("list_bindings", "-s", "-p", vhost).splitlines() == [
        "\texchange\tq\tqueue\tq\t[]",
        "amq.topic\texchange\tx\texchange\t#\t[]",
        'x\texchange\tq\tqueue\tkey\\011and\\033\t[{"x-match","any"}]',
    ]
    rows = trio[2].ctl_json("list_bindings", "-p", vhost, "arguments")
    assert rows[-1] == {"arguments": [["x-match", "longstr", "any"]]}


def test_one_node_lists_and_closes_the_clients_of_another(trio, vhost, connect):
    def mine(verb, *columns):
        return [row for row in trio[0].ctl_json(verb, "vhost", *columns) if row["vhost"] == vhost]

    bystander, connection = connect(trio[1], vhost), connect(trio[2], vhost)
    channel = connection.channel()
    channel.queue_declare("q", exclusive=True)
    channel.basic_qos(0, 7, False)
    channel.basic_consume("q", consumer_tag="tag")

    connections = mine("list_connections", "node", "pid", "client_properties")
    assert [row["node"] for row in connections] == [trio[1].name, trio[2].name]
    pid = connections[1]["pid"]
    assert ["product", "longstr", "py-amqp"] in connections[1]["client_properties"]
    assert trio[1].ctl_json("list_queues", "-p", vhost, "owner_pid") == [{"owner_pid": pid}]
    [listed] = mine("list_channels", "pid", "connection", "consumer_count")
    assert (listed["connection"], listed["consumer_count"]) == (pid, 1)
    consumers = trio[1].ctl("list_consumers", "-s", "-p", vhost)
    assert consumers == f"q\t{listed['pid']}\ttag\ttrue\t7\ttrue\t[]\n"

    trio[0].ctl("close_connection", pid, "maintenance")
    with pytest.raises(amqp.ConnectionForced, match="maintenance"):
        connection.drain_events(timeout=10)
    declare(bystander.channel(), "still-served")


def test_what_is_down_is_marked(start_cluster, connect):
    alive, doomed = start_cluster(["disc", "ram"])
    declare(connect(alive).channel(), "here", 1)
    declare(connect(doomed).channel(), "there", 1)
    doomed.kill()
    eventually(lambda: alive.ctl_json("cluster_status")["down_nodes"] == [doomed.name], "the loss")

    result = alive.run_ctl("list_queues", "-s", "name", "state", "messages")
    assert result.stdout == "here\trunning\t1\nthere\tdown\t\n"
    assert "cannot be reached" in result.stderr
    assert alive.ctl("list_queues", "-s", "--offline", "name") == "there\n"
    result = alive.run_ctl("list_connections", "--formatter", "json", "node")
    assert json.loads(result.stdout) == [{"node": alive.name}]
    assert doomed.name in result.stderr
    assert alive.run_ctl("delete_queue", "there", "--if-empty").returncode == 69
    alive.ctl("delete_queue", "there")
    alive.ctl("forget_cluster_node", doomed.name)
    assert alive.ctl_json("cluster_status")["ram_nodes"] == []


def test_a_node_joins_changes_its_type_leaves_and_stops(start_cluster):
    cluster = start_cluster(1)
    first, second = cluster[0], cluster.add_node(join=False)
    first.ctl("add_vhost", "shop", "--description", "the shop", "--tags", "a,b")

    second.ctl("stop_app")
    assert second.ctl("ping") == "Ping succeeded\n"
    assert second.run_ctl("list_users").returncode == 64
    for probe in ("check_running", "check_local_alarms", "check_port_connectivity"):
        assert second.run_ctl(probe).returncode == 69
    assert second.run_ctl("await_startup", "-t", "1").returncode == 69
    second.ctl("join_cluster", "--ram", first.name)
    second.ctl("start_app")
    second.ctl("wait", "--pid", str(second.pid))
    assert first.ctl_json("cluster_status")["ram_nodes"] == [second.name]
    assert "shop\tthe shop\t[a, b]\n" in second.ctl("list_vhosts", "name", "description", "tags")

    second.ctl("stop_app")
    second.ctl("change_cluster_node_type", "disc")
    assert first.ctl_json("cluster_status")["ram_nodes"] == []
    second.ctl("reset")
    second.ctl("start_app")
    assert second.ctl_json("list_vhosts") == [{"name": "/"}]
    assert first.ctl_json("cluster_status")["disk_nodes"] == [first.name]

    second.ctl("stop")
    eventually(lambda: not second.running, "the process to end")
    assert first.run_ctl("ping", "-n", f"{second.name}:{second.cluster_port}").returncode == 69


def test_an_alarm_on_one_node_fails_the_probes_that_look_at_it(trio):
    first, second, _ = trio
    second.ctl("set_vm_memory_high_watermark", "0")
    try:
        eventually(lambda: first.run_ctl("check_alarms").returncode == 69, "an alarm")
        assert first.ctl("alarms", "-q") == f"Memory alarm on node {second.name}\n"
        assert first.run_ctl("check_local_alarms").returncode == 0
        assert second.run_ctl("check_local_alarms").returncode == 69
        assert second.run_ctl("ping").returncode == 0
    finally:
        second.ctl("set_vm_memory_high_watermark", "absolute", "10GB")
    eventually(lambda: first.ctl_json("cluster_status")["alarms"] == [], "the alarm to clear")


def test_limits_and_parameters(trio, vhost, connect):
    first, second, _ = trio
    first.ctl("set_vhost_limits", "-p", vhost, '{"max-queues":1,"max-connections":9}')
    first.ctl("set_vhost_limits", "-p", vhost, '{"max-connections":-1}')
    limits = '{"max-connections":-1,"max-queues":1}\n'
    assert second.ctl("list_vhost_limits", "-q", "-p", vhost) == limits
    assert second.ctl("list_parameters", "-s", "-p", vhost) == f"vhost-limits\tlimits\t{limits}"
    declare(connect(first, vhost).channel(), "only")
    with pytest.raises(amqp.PreconditionFailed, match=r"queue limit in vhost .* \(1\) is reached"):
        declare(connect(second, vhost).channel(), "another")
    first.ctl("clear_vhost_limits", "-p", vhost)
    assert second.ctl_json("list_vhost_limits", "--global") == []
    assert second.ctl("-q", "-p", vhost, "list_vhost_limits") == "\n"

    first.ctl("set_user_limits", "guest", '{"max-channels":500}')
    assert second.ctl("list_user_limits", "-s", "--global") == 'guest\t{"max-channels":500}\n'
    first.ctl("clear_user_limits", "guest", "all")
    assert second.ctl_json("list_user_limits") == []
    assert second.ctl("-q", "list_user_limits") == "{}\n"

    first.ctl("set_cluster_name", "burrow")
    first.ctl("set_global_parameter", "owners", '["ann"]')
    assert second.ctl("list_global_parameters", "-s") == 'cluster_name\t"burrow"\nowners\t["ann"]\n'
    first.ctl("clear_global_parameter", "owners")
    assert connect(second).server_properties["cluster_name"] == "burrow"


def test_a_drained_node_hands_its_queues_over_and_gets_some_back(trio, vhost, connect):
    first, second, third = trio

    def leaders():
        return [row["leader"] for row in first.ctl_json("list_queues", "-p", vhost, "leader")]

    first.ctl("set_policy", "-p", vhost, "ha", "^ha", '{"ha-mode":"all"}')
    connection = connect(second, vhost)
    for name in ("ha.1", "ha.2", "ha.3", "plain"):
        declare(connection.channel(), name, 2)
    second.ctl("await_online_synchronized_mirror")

    assert "still leads 1 queues" in second.run_ctl("drain").stderr
    try:
        assert [leader == second.name for leader in leaders()] == [False, False, False, True]
        assert (
            first.ctl_json("cluster_status")["maintenance_status"][second.name]
            == "under maintenance"
        )
        with pytest.raises(amqp.ConnectionForced, match="maintenance mode"):
            connection.drain_events(timeout=10)
        with pytest.raises(ConnectionRefusedError):
            connect(second, vhost)
        assert f"{second.name}\t0\n" in third.ctl("rebalance")
    finally:
        second.ctl("revive")

    assert [row["queues"] for row in third.ctl_json("rebalance", "classic")] == [1, 1, 1]
    assert sorted(leaders()[:3]) == [node.name for node in trio]
    channel = connect(second, vhost).channel()
    for name in ("ha.1", "ha.2", "ha.3"):
        assert channel.queue_declare(name, passive=True).message_count == 2


def test_new_mirrors_can_be_awaited_and_make_a_node_dispensable(trio, vhost, connect):
    first, second, _ = trio
    channel = connect(second, vhost).channel()
    declare(channel, "q", 50)
    declare(channel, "pair", **{"x-queue-type": "quorum", "x-quorum-initial-group-size": 2})
    first.ctl("set_policy", "-p", vhost, "ha", "^q", '{"ha-mode":"all"}')
    eventually(lambda: len(first.ctl_json("quorum_status", "-p", vhost, "q")) == 3, "mirrors")
    first.ctl("sync_queue", "-p", vhost, "q")
    replicas = first.ctl_json("quorum_status", "-p", vhost, "q")
    assert [(row["role"], row["in_sync"]) for row in replicas] == [
        ("leader", True),
        ("mirror", True),
        ("mirror", True),
    ]
    assert second.run_ctl("check_if_node_is_mirror_sync_critical").returncode == 0
    result = second.run_ctl("check_if_node_is_quorum_critical")
    assert (result.returncode, "'pair'" in result.stderr) == (69, True)


def test_under_another_name_and_on_a_terminal(trio, vhost, connect, tmp_path):
    declare(connect(trio[0], vhost).channel(), "[bold]q\x1b", 1)
    script = tmp_path / "warrenctl"
    script.write_text(f"#!{sys.executable}\nfrom warrenmq.cli.ctl.main import main\nmain()\n")
    script.chmod(0o755)
    link = tmp_path / "rabbitmqctl"
    link.symlink_to(script)
    assert subprocess.check_output([link, "help"]).startswith(b"Usage: rabbitmqctl ")

    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb") as output:
        command = [link, "-n", trio[0].name, "list_queues", "-q", "-p", vhost]
        subprocess.run(
            command, env=trio[0].environment | {"LC_ALL": "C.UTF-8"}, stdout=output, check=True
        )
        text = shown.read(4096).decode()
    assert "[bold]q\\033" in text
    assert "\u2500" in text and "\t" not in text
