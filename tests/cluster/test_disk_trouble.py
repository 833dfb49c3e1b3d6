"""Disks that hang, and disks that fill up."""

import os
import shutil
import signal
import subprocess

import pytest

from tests.support.brokers import replicas
from tests.support.http_api import Api
from tests.support.hung_disk import HangableDisk, needs_linux
from tests.support.messaging import drain, eventually, numbered, publish
from tests.support.metadata import channel_on
from tests.support.operating import run_ctl_in_process

MIB = 1 << 20
CTL_CHECKS = (
    ["check_running"],
    ["check_alarms"],
    ["check_local_alarms"],
    ["check_virtual_hosts"],
    ["check_port_connectivity"],
    ["check_protocol_listener", "amqp"],
)
HTTP_CHECKS = ("alarms", "local-alarms", "virtual-hosts", "protocol-listener/amqp")


def verdicts(node):
    """For each health check, whether it passes."""
    by_ctl = [run_ctl_in_process(node, *check).returncode == 0 for check in CTL_CHECKS]
    return {*by_ctl, *(Api(node).send("GET", f"health/checks/{name}").ok for name in HTTP_CHECKS)}


def publish_confirmed(node, payloads):
    with channel_on(node) as channel:
        channel.confirm_delivery()
        channel.queue_declare("q", durable=True)
        publish(channel, "q", *payloads, delivery_mode=2)


@needs_linux
def test_a_leader_whose_disk_hangs_hands_over_and_is_unhealthy_until_it_answers(
    etcd_installed, start_cluster, tmp_path
):
    cluster, disk = start_cluster(0), HangableDisk(tmp_path)
    hung = cluster.add_node(environment=disk.environment)
    other, _ = cluster.add_node(), cluster.add_node()
    other.ctl("set_policy", "ha", ".*", '{"ha-mode": "all"}')
    payloads = numbered(20)
    publish_confirmed(hung, payloads[:10])
    assert replicas(other, "/")["q"][0] == hung.name
    disk.hang()
    try:
        publish_confirmed(hung, payloads[10:])
        leader, mirrors = replicas(other, "/")["q"]
        assert hung.name not in {leader, *mirrors}
        assert (verdicts(hung), verdicts(other)) == ({False}, {True})
        assert run_ctl_in_process(hung, "ping").returncode == 0
    finally:
        disk.resume()
    eventually(lambda: verdicts(hung) == {True}, "the node to be healthy")
    eventually(lambda: hung.name in replicas(other, "/")["q"][1], "the node to be in sync")
    with channel_on(hung) as channel:
        assert drain(channel, "q") == payloads


@needs_linux
def test_a_node_whose_disk_hangs_still_stops(start_cluster, tmp_path):
    disk = HangableDisk(tmp_path)
    node = start_cluster(0).add_node(environment=disk.environment)
    publish_confirmed(node, numbered(3))
    disk.hang()
    try:
        eventually(lambda: "does not answer" in node.log(), "the idle node to notice")
        os.kill(node.pid, signal.SIGTERM)
        assert node.wait_for_exit() == 1
    finally:
        disk.resume()
    assert "the node cannot stop cleanly" in node.log()
    node.start()
    with channel_on(node) as channel:
        assert drain(channel, "q") == numbered(3)


@pytest.fixture
def node_on_small_disk(start_cluster):
    node = start_cluster(0).add_node(start=False)
    node.data_dir.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=400m", "none", node.data_dir]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    try:
        node.start()
        yield node
    finally:
        node.kill()
        subprocess.run(["umount", "--lazy", node.data_dir], check=True)


def test_a_node_starts_on_a_full_disk_and_can_be_drained(node_on_small_disk):
    node = node_on_small_disk
    reserve, ballast = node.data_dir / "reserve", node.data_dir / "ballast"
    eventually(reserve.exists, "the reserve")
    # Nearly a whole write-ahead log, which the start has to move into segments.
    payloads = [number + bytes(MIB) for number in numbered(60)]
    publish_confirmed(node, payloads)
    node.kill()
    with ballast.open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(node.data_dir).free)
    node.start()
    assert run_ctl_in_process(node, "check_local_alarms").returncode != 0
    with channel_on(node) as channel:
        assert drain(channel, "q") == payloads
    ballast.unlink()
    eventually(reserve.exists, "the reserve to be taken again")
    publish_confirmed(node, [b"there is room again"])
