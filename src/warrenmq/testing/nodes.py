"""Real nodes for tests, with ports, a cookie and folders of their own."""

import json
import os
import secrets
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Final, Self

from warrenmq.server.config.port_offsets import ETCD_PORT_OFFSET, cluster_port_for
from warrenmq.server.errors import NodeError
from warrenmq.server.links.cookie import COOKIE_VARIABLE
from warrenmq.server.links.registry import FOLDER_VARIABLE
from warrenmq.server.process import NodeProcess, port_answers, stop_all
from warrenmq.testing.ports import reserve_port

_CTL_SECONDS: Final = 100.0
# It takes milliseconds. What answers on etcd's port for longer is some other program.
_ETCD_EXIT_SECONDS: Final = 5.0
_ETCD_POLL_SECONDS: Final = 0.005
# By plugin, the key that sets its port.
_PORT_KEYS: Final = {
    "rabbitmq_mqtt": "mqtt.listeners.tcp.default",
    "rabbitmq_stomp": "stomp.listeners.tcp.default",
    "rabbitmq_stream": "stream.listeners.tcp.default",
    "rabbitmq_web_mqtt": "web_mqtt.tcp.port",
    "rabbitmq_web_stomp": "web_stomp.tcp.port",
}


class CtlError(NodeError):
    """`warrenctl` failed."""

    def __init__(self, status: int, output: str) -> None:
        super().__init__(f"warrenctl exited with {status}: {output}")
        self.status = status
        self.output = output


class LocalNode(NodeProcess):
    def __init__(
        self,
        cluster: "LocalCluster",
        prefix: str,
        port: int,
        arguments: Sequence[str],
        environment: Mapping[str, str],
        plugin_ports: Mapping[str, int],
    ) -> None:
        super().__init__(
            f"{prefix}@localhost",
            port,
            cluster.folder / prefix,
            cluster.folder / f"{prefix}.log",
            arguments,
            environment,
            cluster.process_group,
        )
        self._cluster = cluster
        self._plugin_ports = plugin_ports
        # It was started without a majority, and nobody has waited for it since.
        self._awaits_voters = False
        self._final_log: str | None = None

    @property
    def cluster_port(self) -> int:
        return cluster_port_for(self.port)

    def port_of(self, plugin: str) -> int:
        if plugin not in self._plugin_ports:
            raise NodeError(f"{plugin} has no port on {self.name}: name it among the plugins")
        return self._plugin_ports[plugin]

    def log(self) -> str:
        return super().log() if self._final_log is None else self._final_log

    def start(self, wait: bool = True) -> None:
        """A node cannot open without a majority of the voters, so it is not waited for then.

        The start that completes the majority waits for them all. A cluster that is wholly down can
        thus be started node by node, in any order.
        """
        self._require_cluster()
        super().start(wait=False)
        self._awaits_voters = wait
        awake = [node for node in self._cluster if node.running and not node.frozen]
        if wait and _may_open(awake):
            for node in awake:
                if node._awaits_voters:
                    node._awaits_voters = False
                    node.wait_until_ready()

    def discard(self) -> None:
        """End the node for good. Its log can still be read once its folder has gone."""
        self.kill()
        self._final_log = self.log()

    def voters(self) -> set[str]:
        """As this node last knew them: none, if it has yet to found or join a cluster."""
        try:
            members = json.loads((self.data_dir / "catalog" / "roster.json").read_bytes())
            return set(members["cluster"]["voters"])
        except (OSError, ValueError):
            return set()

    def run_ctl(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        """Run `warrenctl` against this node, whatever comes of it."""
        self._require_cluster()
        if self.frozen:
            raise NodeError(f"{self.name} is frozen, and cannot answer warrenctl: thaw it first")
        return subprocess.run(
            [self.python, "-m", "warrenmq.cli.ctl", "-n", self.name, *arguments],
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_CTL_SECONDS,
        )

    def ctl(self, *arguments: str, check: bool = True) -> str:
        """What `warrenctl` prints. If it fails, raise `CtlError`, or add its error output."""
        result = self.run_ctl(*arguments)
        if result.returncode == 0:
            return result.stdout
        if check:
            raise CtlError(result.returncode, (result.stdout + result.stderr).strip())
        return result.stdout + result.stderr

    def ctl_json(self, *arguments: str) -> Any:
        return json.loads(self.ctl("--formatter", "json", *arguments))

    def _require_cluster(self) -> None:
        if self._final_log is not None:
            raise NodeError(f"{self.name} is gone: its fixture or `with` block has ended")


def _may_open(awake: Sequence[LocalNode]) -> bool:
    """Any one node's word counts, since those that were down may have missed a change of voters."""
    names = {node.name for node in awake}
    return not awake or any(
        not voters or 2 * len(voters & names) > len(voters)
        for voters in map(LocalNode.voters, awake)
    )


class LocalCluster:
    """`kinds` is a number of disc nodes, or "disc" or "ram" for each. `config` is rabbitmq.conf."""

    def __init__(
        self,
        folder: Path,
        kinds: int | Sequence[str] = 3,
        config: str = "",
        process_group: int = 0,
        plugins: Sequence[str] = (),
    ) -> None:
        self.folder = folder.absolute()
        self.process_group = process_group
        self.nodes: list[LocalNode] = []
        self._kinds = ["disc"] * kinds if isinstance(kinds, int) else list(kinds)
        if not set(self._kinds) <= {"disc", "ram"}:
            raise ValueError(f"each kind of node must be 'disc' or 'ram', not {kinds!r}")
        self._config = config
        self._ports = ExitStack()
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith("RABBITMQ_")}
        self.environment[COOKIE_VARIABLE] = secrets.token_hex(16)
        self.environment[FOLDER_VARIABLE] = str(self.folder / "names")
        # The plugin for WebSocket brings the plain one with it.
        self._listening = _PORT_KEYS.keys() & {*plugins, *(p.replace("web_", "") for p in plugins)}
        if plugins:
            self.environment["RABBITMQ_ENABLED_PLUGINS"] = ",".join(
                ["rabbitmq_management", *plugins]
            )

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __getitem__(self, index: int) -> LocalNode:
        return self.nodes[index]

    def __iter__(self) -> Iterator[LocalNode]:
        return iter(self.nodes)

    def __len__(self) -> int:
        return len(self.nodes)

    def named(self, name: str) -> LocalNode:
        return {node.name: node for node in self.nodes}[name]

    def start(self) -> None:
        """Form the cluster; or, later, start those of its nodes that are not running."""
        stopped = [node for node in self.nodes if not node.running]
        for node in stopped:
            node.start(wait=False)
        for node in stopped:
            node.wait_until_ready()
        for kind in self._kinds[len(self.nodes) :]:
            self.add_node(ram=kind == "ram")

    def stop(self) -> None:
        with self._ports:
            stop_all(self.nodes)

    def discard(self) -> None:
        """End every node at once and for good, when their data is of no more use."""
        with self._ports:
            for node in self.nodes:
                node.discard()
            # An etcd member outlives its node by an instant, and has to be gone when we return.
            deadline = time.monotonic() + _ETCD_EXIT_SECONDS
            for node in self.nodes:
                etcd_port = node.cluster_port + ETCD_PORT_OFFSET
                while port_answers(etcd_port) and time.monotonic() < deadline:
                    time.sleep(_ETCD_POLL_SECONDS)

    def add_node(
        self,
        ram: bool = False,
        config: str = "",
        join: bool = True,
        start: bool = True,
        environment: Mapping[str, str] | None = None,
        cores: int = 1,
    ) -> LocalNode:
        """A further node with the same cookie. Without `join`, it is a cluster of its own."""
        prefix = f"rabbit{len(self.nodes) + 1}"
        self.folder.mkdir(parents=True, exist_ok=True)
        config_file = self.folder / f"{prefix}.conf"
        ports = {plugin: reserve_port(self._ports, cores + 1) for plugin in self._listening}
        # A bare port would open on every address. WebSocket follows the AMQP listener's.
        port_lines = "".join(
            f"{_PORT_KEYS[plugin]} = {'' if '_web_' in plugin else '127.0.0.1:'}{port}\n"
            for plugin, port in ports.items()
        )
        config_file.write_text(f"{self._config}\n{config}\n{port_lines}", encoding="utf-8")
        arguments = ["--config", str(config_file), *(["--ram"] if ram else [])]
        if cores > 1:
            arguments += ["--cores", str(cores)]
        if join and self.nodes:
            seed = next((node for node in self.nodes if node.running), self.nodes[0])
            arguments += ["--join", f"{seed.name}:{seed.cluster_port}"]
        node = LocalNode(
            self,
            prefix,
            reserve_port(self._ports, cores),
            arguments,
            {**self.environment, **(environment or {})},
            ports,
        )
        self.nodes.append(node)
        if start:
            node.start()
        return node
