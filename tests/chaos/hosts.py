"""Hosts on a private network: each has its own network namespace, address and hostname.

All of it lives inside the drill's own namespaces, so it touches nothing else and needs no clean-up.
"""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.hung_disk import HangableDisk
from tests.support.messaging import eventually
from tests.support.metadata import etcd_pids
from warrenmq.server.links.cookie import COOKIE_VARIABLE
from warrenmq.server.links.registry import FOLDER_VARIABLE

# The first process of a new PID namespace takes every other along when it ends.
SANDBOX = [
    *("unshare", "--user", "--map-root-user", "--net", "--mount"),
    *("--pid", "--fork", "--kill-child", "--mount-proc"),
]
IN_SANDBOX = "WARRENMQ_CHAOS_SANDBOX"
TOOLS = Path(__file__).parents[2] / ".tools" / "bin"
HOSTNAMES = ["alpha", "beta", "gamma", "delta", "epsilon"]
# Set aside for documentation, and in any case not routed out of the sandbox.
SUBNET = "192.0.2"
BRIDGE_IP = f"{SUBNET}.254"
# Without one of its own, a bridge changes its address as hosts come and go.
BRIDGE_HARDWARE = "02:00:00:00:00:fe"
# Frames for a hardware address that nobody has vanish silently, as in a real partition.
NOBODY = "02:00:00:00:ff:ff"
# A route through this gateway loses its packets in the same way.
NOWHERE = f"{SUBNET}.253"
NOWHERE_TABLE = 9
AMQP_PORT = 5672
# One for each core.
CLUSTER_PORT = "25672-25679"
ETCD_PORT = 25772


def run(command):
    subprocess.run(command.split(), check=True)


def enter_sandbox(module, tools):
    """Run `module` again inside the sandbox, unless this is that run."""
    if IN_SANDBOX in os.environ:
        return
    os.environ["PATH"] = os.pathsep.join([os.environ["PATH"], str(TOOLS), "/usr/sbin", "/sbin"])
    if missing := [tool for tool in ("unshare", "ip", *tools) if not shutil.which(tool)]:
        sys.exit(f"The drill needs {', '.join(missing)} on PATH: see --help.")
    probe = subprocess.run([*SANDBOX, "true"], capture_output=True, text=True)
    if probe.returncode:
        sys.exit(f"The drill needs user namespaces, or root: {probe.stderr.strip()}")
    os.environ[IN_SANDBOX] = "1"
    # The shell stays as the sandbox's first process, to reap the etcd of each killed node.
    again = ["sh", "-c", '"$@"; exit', "sh", sys.executable, "-m", module, *sys.argv[1:]]
    os.execvp(SANDBOX[0], [*SANDBOX, *again])


def build_bridge():
    run("mount -t tmpfs none /run")
    run("ip link set lo up")
    run(f"ip link add bridge0 address {BRIDGE_HARDWARE} type bridge")
    run(f"ip address add {BRIDGE_IP}/24 dev bridge0")
    run("ip link set bridge0 up")


def _exists(pid):
    return os.path.exists(f"/proc/{pid}")


def build_network(folder, kinds, cookie):
    """The clients stay outside the hosts, on the bridge, and reach all of them throughout."""
    hosts = [Host(folder, index, cookie) for index in range(len(kinds))]
    names = publish_addresses(hosts)
    subprocess.run(["mount", "--bind", names, "/etc/hosts"], check=True)
    build_bridge()
    for host, kind in zip(hosts, kinds, strict=True):
        host.plug_in()
        host.configure(kind, hosts)
    return hosts


def publish_addresses(hosts):
    """Writes the file that stands in for /etc/hosts."""
    names = hosts[0].data_dir.with_name("hosts")
    names.write_text("127.0.0.1 localhost\n" + "".join(f"{h.ip} {h.hostname}\n" for h in hosts))
    return names


class Host:
    """Runs one node, with the default name and ports."""

    def __init__(self, folder, index, cookie):
        self.hostname = HOSTNAMES[index]
        self.ip = f"{SUBNET}.{index + 1}"
        self.name = f"rabbit@{self.hostname}"
        self.data_dir = folder / self.hostname
        self.log_file = folder / f"{self.hostname}.log"
        self._folder = folder
        self._config = folder / f"{self.hostname}.conf"
        self._environment = {k: v for k, v in os.environ.items() if not k.startswith("RABBITMQ_")}
        self._environment[COOKIE_VARIABLE] = cookie
        self.cores = 1
        self.disk = HangableDisk(folder, self.hostname)
        self._process = None
        self._unreachable = []

    @property
    def running(self):
        return self._process is not None and self._process.poll() is None

    @property
    def url(self):
        return f"amqp://guest:guest@{self.ip}:{AMQP_PORT}/%2F"

    def move_to(self, ip):
        name = self.hostname
        run(f"ip -n {name} address flush dev eth0")
        run(f"ip -n {name} address add {ip}/24 dev eth0")
        run(f"ip -n {name} neigh flush dev eth0")
        self.ip = ip
        self._add_route_to_nowhere()

    def plug_in(self):
        name = self.hostname
        run(f"ip netns add {name}")
        run(f"ip link add to-{name} type veth peer name eth0 netns {name}")
        run(f"ip link set dev to-{name} master bridge0 up")
        run(f"ip -n {name} address add {self.ip}/24 dev eth0")
        run(f"ip -n {name} link set eth0 up")
        run(f"ip -n {name} link set lo up")
        self._add_route_to_nowhere()

    def _add_route_to_nowhere(self):
        name = self.hostname
        run(f"ip -n {name} neigh replace {NOWHERE} lladdr {NOBODY} dev eth0 nud permanent")
        run(f"ip -n {name} route replace default via {NOWHERE} table {NOWHERE_TABLE}")

    def configure(self, kind, hosts):
        lines = ["loopback_users = none", f"cluster_formation.node_type = {kind}"]
        lines.append("mqtt.durable_queue_type = quorum")
        plugins = "rabbitmq_management,rabbitmq_mqtt,rabbitmq_stream"
        self._environment["RABBITMQ_ENABLED_PLUGINS"] = plugins
        for number, host in enumerate(hosts, start=1):
            lines.append(f"cluster_formation.classic_config.nodes.{number} = {host.name}")
        self._config.write_text("\n".join(lines) + "\n")

    def start(self):
        enter = ["ip", "netns", "exec", self.hostname, "unshare", "--uts", "sh", "-c"]
        named = ['hostname "$0" && exec "$@"', self.hostname]
        server = [sys.executable, "-m", "warrenmq", "server", "--cores", str(self.cores)]
        names = {FOLDER_VARIABLE: f"{self.data_dir}-names"}
        with self.log_file.open("ab") as log:
            self._process = subprocess.Popen(
                [*enter, *named, *server, "--data-dir", self.data_dir, "--config", self._config],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self._environment | self.disk.environment | names,
                start_new_session=True,
            )

    def is_ready(self):
        assert self.running, f"{self.name} has stopped by itself"
        with suppress(OSError), socket.create_connection((self.ip, AMQP_PORT), timeout=1):
            return True
        return False

    def end(self, how=signal.SIGKILL):
        cores = self.core_pids().values()
        self._process.send_signal(how)
        status = self._process.wait(60)
        eventually(lambda: not any(map(_exists, cores)), f"the cores of {self.name} to end")
        return status

    def core_pids(self):
        """By each running core's number. Empty if the node is a single process."""
        pids = {}
        for path in self.data_dir.glob("run/*.pid"):
            with suppress(OSError, ValueError):
                pids[int(path.stem)] = int(path.read_text())
        return {number: pid for number, pid in pids.items() if _exists(pid)}

    def signal(self, number, broker=True, etcd=False):
        brokers = [*self.core_pids().values(), self._process.pid] if broker else []
        for pid in brokers + (etcd_pids(self) if etcd else []):
            os.kill(pid, number)

    def stop_reaching(self, other):
        self._unreachable.append(other)
        run(
            f"ip -n {self.hostname} neigh replace {other.ip} lladdr {NOBODY} dev eth0 nud permanent"
        )

    def reconnect(self):
        while self._unreachable:
            run(f"ip -n {self.hostname} neigh delete {self._unreachable.pop().ip} dev eth0")

    @contextmanager
    def losing_port(self, other, port):
        """Loses what it sends to `other` on connections to that port, whichever of them dialled."""
        rules = [
            f"to {other.ip} ipproto tcp {end} {port} table {NOWHERE_TABLE}"
            for end in ("sport", "dport")
        ]
        for rule in rules:
            run(f"ip -n {self.hostname} rule add {rule}")
        yield
        for rule in rules:
            run(f"ip -n {self.hostname} rule delete {rule}")

    @contextmanager
    def delayed(self, delay_ms, jitter_ms):
        """Its link goes through VDE's wirefilter, both ways, since not every kernel has netem."""
        run("ip link add slow type bridge")
        run("ip link set slow up")
        for tap, bridge in (("near", "slow"), ("far", "bridge0")):
            run(f"ip tuntap add dev {tap} mode tap")
            run(f"ip link set dev {tap} master {bridge} up")
        hub_folder = self._folder / "hub"
        with self._program("vde_switch", "--hub", "--tap", "near", "--sock", hub_folder):
            eventually((hub_folder / "ctl").exists, "vde_switch to start")
            ends = f"{hub_folder}:tap://far"
            with self._program("wirefilter", "-v", ends, "-d", f"{delay_ms}+{jitter_ms}"):
                run(f"ip link set dev to-{self.hostname} master slow")
                assert self._handshake_ms() >= delay_ms - jitter_ms, "the link is not delayed"
                yield
                run(f"ip link set dev to-{self.hostname} master bridge0")
        shutil.rmtree(hub_folder, ignore_errors=True)
        for device in ("near", "far", "slow"):
            run(f"ip link delete {device}")

    @contextmanager
    def _program(self, *command):
        """VDE's programs run for as long as their standard input is open."""
        with (
            (self._folder / "vde.log").open("ab") as log,
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log) as process,
        ):
            try:
                yield
            finally:
                process.kill()

    def _handshake_ms(self):
        eventually(self.is_ready, f"{self.name} to answer")
        started = time.monotonic()
        socket.create_connection((self.ip, AMQP_PORT), timeout=10).close()
        return 1000 * (time.monotonic() - started)

    def ctl(self, *arguments):
        command = [sys.executable, "-m", "warrenmq.cli.ctl", "-n", self.name, *arguments]
        environment = self._environment | {FOLDER_VARIABLE: str(self._folder / "ctl-names")}
        result = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=90
        )
        assert result.returncode == 0, f"warrenctl {arguments[0]} failed: {result.stderr}"
        return result.stdout

    def ctl_json(self, *arguments):
        return json.loads(self.ctl(*arguments, "--formatter", "json"))
