"""`--cores`: a machine of several processes, which clients and operators see as one node."""

import os
import shutil
import signal
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack, contextmanager

import pika
import pytest
import requests
from pika.exceptions import AMQPError, ConnectionClosedByBroker
from prometheus_client.parser import text_string_to_metric_families

from tests.support.brokers import replicas
from tests.support.http_api import Api
from tests.support.messaging import (
    drain,
    eventually,
    get,
    listen,
    numbered,
    publish,
    round_trip,
    unique,
)
from tests.support.metadata import (
    await_changes,
    await_log,
    channel_on,
    declare_exchange,
    has_exchange,
    names,
    status,
    while_stopped,
)
from tests.support.operating import run_ctl_in_process
from warrenmq.core.catalog.machines import core_name, core_number, machine_of
from warrenmq.server.errors import NodeError
from warrenmq.server.process import port_answers
from warrenmq.testing.nodes import LocalCluster, LocalNode
from warrenmq.testing.ports import free_port

MESSAGES = numbered(5)
PROMETHEUS_PORT = free_port()


@pytest.fixture(autouse=True)
def quick_ctl(monkeypatch):
    monkeypatch.setattr(LocalNode, "run_ctl", run_ctl_in_process)


@pytest.fixture(scope="module")
def machine(watched, tmp_path_factory):
    with watched(LocalCluster(tmp_path_factory.mktemp("cores"), 0)) as cluster:
        yield cluster.add_node(cores=3, config=f"prometheus.tcp.port = {PROMETHEUS_PORT}")


def fill(node, count, **arguments):
    """Durable queues with confirmed messages, all through one connection."""
    queues = [unique("queue") for _ in range(count)]
    with channel_on(node) as channel:
        channel.confirm_delivery()
        for queue in queues:
            channel.queue_declare(queue, durable=True, arguments=arguments)
            publish(channel, queue, *MESSAGES, delivery_mode=2)
    return queues


def take_all(node, queues, messages=MESSAGES):
    """Checks that each has its messages, and deletes it."""
    with channel_on(node) as channel:
        assert [drain(channel, queue) for queue in queues] == [messages] * len(queues)
        for queue in queues:
            channel.queue_delete(queue)


def leaders(node):
    return {queue: leader for queue, (leader, _) in replicas(node, "/").items()}


def queues_per_core(node):
    return Counter(map(core_number, leaders(node).values()))


def connection_cores(node):
    rows = node.ctl_json("list_connections", "peer_port", "node")
    return {row["peer_port"]: core_number(row["node"]) for row in rows}


@contextmanager
def connection_to_each_core(node, count=3):
    """By the core's number. The kernel chooses, so it takes some attempts."""
    found = {}

    def try_one():
        connection = pika.BlockingConnection(pika.URLParameters(node.url))
        port = connection._impl._transport._sock.getsockname()[1]
        if found.setdefault(connection_cores(node)[port], connection) is not connection:
            connection.close()
        return len(found) == count

    with ExitStack() as undo:
        undo.callback(lambda: [each.close() for each in found.values() if each.is_open])
        eventually(try_one, "a connection to each core")
        yield found


def kill_core(node, number):
    """Returns when it is back."""
    ready = f"{core_name(node.name, number)} is ready for clients"
    starts = node.log().count(ready)
    os.kill(node.core_pids()[number], signal.SIGKILL)
    eventually(lambda: node.log().count(ready) > starts, f"core {number} to restart")


def restart(node, cores):
    node.stop()
    node.arguments += ["--cores", str(cores)]
    node.start()


def await_cores(node, count):
    def are_running():
        cores = status(node)["cores"].get(node.name, {node.name: True})
        return list(cores.values()) == [True] * count and len(node.core_pids()) == count

    eventually(are_running, f"{count} cores", 30)


def scrape(path=""):
    text = requests.get(f"http://127.0.0.1:{PROMETHEUS_PORT}/metrics{path}", timeout=30).text
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def by_core(samples, name):
    return {each.labels.get("core"): each.value for each in samples if each.name == name}


def test_the_machine_is_one_node_that_needs_no_etcd(machine):
    found = status(machine)
    assert found["running_nodes"] == found["disk_nodes"] == found["voters"] == [machine.name]
    assert (found["store"], found["ram_nodes"], found["notes"]) == ("sqlite", [], [])
    assert f"{machine.name}: 3 of 3 running" in machine.ctl("cluster_status")
    cores = machine.ctl_json("status")["cores"]
    assert {core["number"]: core["pid"] for core in cores} == machine.core_pids()


def test_queues_of_one_connection_spread_and_every_core_serves_them_all(machine):
    queues = fill(machine, 6)
    assert queues_per_core(machine) == {1: 2, 2: 2, 3: 2}
    with connection_to_each_core(machine) as connections:
        for connection in connections.values():
            channel = connection.channel()
            for queue in queues:
                assert channel.queue_declare(queue, passive=True).method.message_count == 5
    take_all(machine, queues)


def test_an_exclusive_queue_stays_with_its_connection(machine):
    with connection_to_each_core(machine) as connections:
        channel = connections[2].channel()
        for _ in range(3):
            channel.queue_declare("", exclusive=True)
        assert queues_per_core(machine) == {2: 3}


def test_a_machine_never_holds_two_copies(machine):
    queues = fill(machine, 2, **{"x-queue-type": "quorum"})
    assert [mirrors for _, mirrors in replicas(machine, "/").values()] == [set(), set()]
    take_all(machine, queues)


def test_a_local_random_exchange_reaches_the_queues_of_other_cores(machine):
    with connection_to_each_core(machine) as connections:
        channel = connections[1].channel()
        channel.exchange_declare("nearby", "x-local-random", auto_delete=True)
        channel.queue_bind(channel.queue_declare("", exclusive=True).method.queue, "nearby", "")
        other = connections[3].channel()
        other.confirm_delivery()
        publish(other, "", b"routed", exchange="nearby", mandatory=True)


@pytest.mark.parametrize("victim", [1, 2])
def test_a_core_that_is_killed_comes_back_while_the_others_carry_on(machine, victim):
    queues, pids = fill(machine, 3), machine.core_pids()
    transient = declare_exchange(machine, durable=False)
    with connection_to_each_core(machine) as connections:
        channel = connections[3].channel()
        channel.confirm_delivery()
        own = channel.queue_declare("", exclusive=True).method.queue
        publish(channel, own, b"before")
        kill_core(machine, victim)
        publish(channel, own, b"after")
        assert drain(channel, own) == [b"before", b"after"]
        with pytest.raises(AMQPError):
            listen(connections[victim])
    assert {n for n, pid in machine.core_pids().items() if pid != pids[n]} == {victim}
    assert has_exchange(machine, transient)
    take_all(machine, queues)


def failing_checks(node):
    api, checks = Api(node), ("is-in-service", "local-alarms", "virtual-hosts")
    paths = ["live", "ready", *(f"checks/{check}" for check in checks)]
    verbs = ("check_running", "check_local_alarms", "check_virtual_hosts")
    return {path for path in paths if api.send("GET", f"health/{path}").status_code != 200} | {
        verb for verb in verbs if node.run_ctl(verb).returncode
    }


def test_a_core_that_is_down_or_hangs_fails_the_health_checks(machine):
    def is_reported(trouble):
        return machine.ctl_json("status")["core_trouble"] == trouble

    of_service = {"checks/is-in-service", "checks/local-alarms", "checks/virtual-hosts"}
    of_service |= {"check_running", "check_local_alarms", "check_virtual_hosts"}
    assert failing_checks(machine) == set()
    pid, record = machine.core_pids()[2], machine.data_dir / "cores/2/node.json"
    sound = record.read_bytes()
    os.kill(pid, signal.SIGSTOP)
    try:
        eventually(lambda: is_reported("Core 2 does not answer"), "the hang to show")
        assert failing_checks(machine) == of_service | {"ready"}
        record.write_text("{")
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: is_reported("Core 2 is not running"), "the crash to show")
        assert failing_checks(machine) == of_service
        assert "Core 2 is not running" in machine.ctl("status")
    finally:
        record.write_bytes(sound)
    eventually(lambda: not failing_checks(machine), "the checks to pass", 30)


def test_logins_are_counted_over_every_core_and_once(machine):
    def logins():
        rows = machine.ctl_json("list_node_auth_attempt_stats")
        return {row["protocol"]: row["auth_attempts"] for row in rows}["amqp091"]

    with connection_to_each_core(machine):
        samples = [each for each in scrape() if each.name == "rabbitmq_auth_attempts_total"]
        counts = [each.value for each in samples if each.labels["protocol"] == "amqp091"]
        assert len(counts) == 3 and logins() == sum(counts)
        machine.ctl("reset_node_auth_attempt_metrics")
        assert logins() == 0


def test_status_names_the_supervisor_and_counts_the_connections_of_every_core(machine):
    def connections(*node):
        return machine.ctl_json(*node, "status")["totals"]["connection_count"]

    assert machine.ctl_json("status")["pid"] == machine.pid
    with connection_to_each_core(machine):
        eventually(lambda: len(connection_cores(machine)) == 3, "the spare connections to end")
        assert (connections(), connections("-n", core_name(machine.name, 2))) == (3, 1)


def test_deleting_a_user_closes_its_connections_on_every_core(machine):
    with ExitStack() as undo:
        undo.callback(machine.ctl, "set_permissions", "guest", ".*", ".*", ".*")
        undo.callback(machine.ctl, "set_user_tags", "guest", "administrator")
        undo.callback(machine.ctl, "add_user", "guest", "guest")
        connections = undo.enter_context(connection_to_each_core(machine))
        machine.ctl("delete_user", "guest")
        for connection in connections.values():
            with pytest.raises(ConnectionClosedByBroker, match="deleted"):
                connection.sleep(30)


def test_the_memory_breakdown_has_the_queues_of_every_core(machine):
    queues, size = fill(machine, 3), 50_000
    with channel_on(machine) as channel:
        channel.confirm_delivery()
        for queue in queues:
            publish(channel, queue, bytes(size))
    assert machine.ctl_json("memory_breakdown")["queue_procs"]["bytes"] >= 3 * size
    take_all(machine, queues, [*MESSAGES, bytes(size)])


def test_killing_the_command_ends_every_core_and_loses_nothing(machine):
    queues, pids = fill(machine, 3), machine.core_pids()
    transient = declare_exchange(machine, durable=False)
    machine.kill()
    assert not any(port_answers(machine.cluster_port + number - 1) for number in pids)
    machine.start()
    take_all(machine, queues)
    assert not has_exchange(machine, transient)


def test_a_clean_stop_keeps_the_acks_that_were_meant_for_other_cores(machine):
    queues = fill(machine, 3)
    with connection_to_each_core(machine) as connections:
        for connection in connections.values():
            channel = connection.channel()
            for queue in queues:
                channel.basic_ack(get(channel, queue, auto_ack=False).tag)
            round_trip(channel)
        machine.stop()
        for connection in connections.values():
            with pytest.raises(ConnectionClosedByBroker, match="shutdown"):
                listen(connection)
    assert machine.wait_for_exit() == 0
    machine.start()
    take_all(machine, queues, MESSAGES[3:])


def test_draining_closes_every_core_even_one_that_restarts(machine):
    with connection_to_each_core(machine) as connections:
        machine.ctl("drain")
        for connection in connections.values():
            with pytest.raises(ConnectionClosedByBroker, match="maintenance mode"):
                listen(connection)
    for number in (2, 1):
        kill_core(machine, number)
        assert not port_answers(machine.port)
    assert machine.ctl_json("status")["is_under_maintenance"]
    machine.ctl("revive")
    with connection_to_each_core(machine):
        assert not any(row["being_drained"] for row in Api(machine).get("nodes"))


@pytest.mark.parametrize("scope", [(), ("--global",)])
def test_close_all_connections_takes_in_every_core(machine, scope):
    with connection_to_each_core(machine) as connections:
        eventually(lambda: len(connection_cores(machine)) == 3, "the spare connections to end")
        assert "Closed 3 " in machine.ctl("close_all_connections", *scope, "why")
        for connection in connections.values():
            with pytest.raises(ConnectionClosedByBroker, match="why"):
                connection.sleep(30)


def test_a_limit_on_closing_counts_for_the_whole_machine(machine):
    with connection_to_each_core(machine) as connections:
        eventually(lambda: len(connection_cores(machine)) == 3, "the spare connections to end")
        pace = ("--limit", "2", "--per-connection-delay", "1")
        assert "Closed 2 " in machine.ctl("close_all_connections", *pace, "why")
        for number in (1, 2):
            with pytest.raises(ConnectionClosedByBroker):
                connections[number].sleep(30)
        assert connections[3].channel().is_open


def test_the_memory_alarm_goes_by_the_sum_of_the_cores(machine):
    each = [core["rss"] for core in machine.ctl_json("status")["cores"]]
    limit = int(0.8 * sum(each))
    assert limit > 1.3 * max(each)
    machine.ctl("set_vm_memory_high_watermark", "absolute", str(limit))
    try:
        await_log(machine, f"{core_name(machine.name, 3)} is low on memory")
        assert [alarm["node"] for alarm in status(machine)["alarms"]] == [machine.name]
    finally:
        machine.ctl("set_vm_memory_high_watermark", "0.4")
    eventually(lambda: not status(machine)["alarms"], "the alarm to clear")


def test_one_scrape_covers_every_core(machine):
    queues = fill(machine, 3)
    totals = scrape()
    assert by_core(totals, "rabbitmq_queue_messages") == {"1": 5, "2": 5, "3": 5}
    assert by_core(totals, "warrenmq_core_up") == {"1": 1, "2": 1, "3": 1}
    for once in ("rabbitmq_identity_info", "rabbitmq_process_resident_memory_bytes"):
        assert [each.labels.get("core") for each in totals if each.name == once] == [None]
    rows = [each for each in scrape("/per-object") if each.name == "rabbitmq_queue_messages"]
    assert {each.labels["queue"]: each.value for each in rows} == dict.fromkeys(queues, 5)
    (parts,) = by_core(scrape("/memory-breakdown"), "rabbitmq_memory_other_system_bytes").values()
    assert parts > max(by_core(totals, "warrenmq_core_resident_memory_bytes").values())
    take_all(machine, queues)


def test_what_concerns_the_machine_is_refused_on_a_further_core(machine):
    second = core_name(machine.name, 2)
    assert "Ping succeeded" in machine.ctl("-n", second, "ping")
    for verb in ("stop_app", "reset", "stop"):
        assert f"is one core of {machine.name}" in machine.ctl("-n", second, verb, check=False)
    assert "lower --cores" in machine.ctl("forget_cluster_node", second, check=False)


def test_a_second_machine_cannot_share_the_port_even_while_it_is_closed(machine, tmp_path):
    command = [sys.executable, "-m", "warrenmq", "server", "--cores", "2", "--config", os.devnull]
    command += ["--name", "other@localhost", "--port", str(machine.port), "--data-dir", tmp_path]
    environment = machine.environment | {"RABBITMQ_NODE_IP_ADDRESS": "127.0.0.1"}
    machine.ctl("suspend_listeners")
    try:
        other = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    finally:
        machine.ctl("resume_listeners")
    assert other.returncode == 1
    assert f"AMQP on 127.0.0.1:{machine.port}: the port is already in use" in other.stderr


def test_stop_app_and_reset_take_in_every_core(machine):
    queues = fill(machine, 3)
    machine.ctl("stop_app")
    assert list(machine.core_pids()) == [1]
    machine.ctl("start_app")
    take_all(machine, queues)

    fill(machine, 3)
    while_stopped(machine, "reset")
    assert leaders(machine) == {}
    await_cores(machine, 3)


def test_cores_are_raised_and_lowered_without_losing_a_message(start_cluster):
    node = start_cluster(0).add_node(cores=4, start=False)
    restart(node, 1)
    assert not (node.data_dir / "cores").exists() and node.core_pids() == {}
    queues = fill(node, 8)

    restart(node, 4)
    node.ctl("rebalance")
    assert queues_per_core(node) == {1: 2, 2: 2, 3: 2, 4: 2}

    restart(node, 2)
    await_cores(node, 2)
    assert queues_per_core(node).keys() == {1, 2}

    # A crash in the midst of the hand-over.
    restart(node, 1)
    node.kill()
    node.start()
    await_cores(node, 1)
    # A core deletes its folder last, after its pid file.
    eventually(lambda: not any((node.data_dir / "cores").iterdir()), "no other core's folder")
    node.ctl("stop")
    assert node.wait_for_exit() == 0

    node.start()
    assert node.core_pids() == {}
    take_all(node, queues)


def test_a_core_that_cannot_start_fails_the_command(start_cluster):
    node = start_cluster(0).add_node(cores=2)
    node.stop()
    (node.data_dir / "cores/2/node.json").write_text("{")
    with pytest.raises(NodeError, match=r"core 2: .*node\.json is damaged"):
        node.start()


def test_decommissioning_moves_the_queues_of_every_core(start_cluster):
    cluster = start_cluster(1)
    leaving = cluster.add_node(cores=2)
    queues = fill(leaving, 4)
    assert set(leaders(leaving).values()) == {leaving.name, core_name(leaving.name, 2)}
    leaving.ctl("decommission")
    assert not (leaving.data_dir / "cores").exists()
    assert [row["name"] for row in Api(cluster[0]).get("nodes")] == [cluster[0].name]
    take_all(cluster[0], queues)


def test_machines_with_different_cores_form_one_cluster(start_cluster, etcd_installed):
    cluster = start_cluster(0)
    three, two = cluster.add_node(cores=3), cluster.add_node(cores=2, join=False)
    three.ctl("set_policy", "everywhere", ".", '{"ha-mode": "all"}')
    queues = fill(three, 12)
    while_stopped(two, "join_cluster", three.name)
    assert status(two)["voters"] == [three.name]
    one = cluster.add_node()
    assert status(one)["voters"] == names(cluster)

    def holders():
        return [(leader, *mirrors) for leader, mirrors in replicas(one, "/").values()]

    def await_a_copy_on_each(nodes):
        def is_so():
            return all(sorted(map(machine_of, each)) == names(nodes) for each in holders())

        eventually(is_so, "one copy on each machine", 30)

    await_a_copy_on_each(cluster)
    assert len({node for each in holders() for node in each}) == 6

    # It comes back with an empty disk, and with one core.
    two.kill()
    shutil.rmtree(two.data_dir)
    two.arguments += ["--join", f"{three.name}:{three.cluster_port}"]
    restart(two, 1)
    await_cores(two, 1)
    await_a_copy_on_each(cluster)

    three.kill()
    await_changes(one)
    eventually(lambda: not any(status(one)["cores"][three.name].values()), "its cores to be down")
    one.ctl("forget_cluster_node", three.name)
    assert [row["name"] for row in Api(one).get("nodes")] == names([two, one])
    await_a_copy_on_each([two, one])
    take_all(one, queues)
