"""Real nodes for tests, with ports, a cookie and folders of their own."""

import json
import os
import secrets
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Final, Self

from warrenmq.links.cookie import COOKIE_VARIABLE
from warrenmq.links.registry import FOLDER_VARIABLE
from warrenmq.node.port_offsets import cluster_port_for
from warrenmq.node.process import NodeProcess, stop_all
from warrenmq.testing.ports import reserve_port

_CTL_SECONDS: Final = 100.0


class CtlError(Exception):
    """`warrenctl` failed."""

    def __init__(self, status: int, output: str) -> None:
        super().__init__(f"warrenctl exited with {status}: {output}")
        self.status = status
        self.output = output


class LocalNode(NodeProcess):
    @property
    def cluster_port(self) -> int:
        return cluster_port_for(self.port)

    def run_ctl(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        """Run `warrenctl` against this node, whatever comes of it."""
        return subprocess.run(
            [sys.executable, "-m", "warrenmq.cli.ctl", "-n", self.name, *arguments],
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


class LocalCluster:
    """`kinds` is a number of disc nodes, or "disc" or "ram" for each. `config` is rabbitmq.conf."""

    def __init__(self, folder: Path, kinds: int | Sequence[str] = 3, config: str = "") -> None:
        self.folder = folder.absolute()
        self.nodes: list[LocalNode] = []
        self._kinds = ["disc"] * kinds if isinstance(kinds, int) else list(kinds)
        if not set(self._kinds) <= {"disc", "ram"}:
            raise ValueError(f"each kind of node must be 'disc' or 'ram', not {kinds!r}")
        self._config = config
        self._ports = ExitStack()
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith("RABBITMQ_")}
        self.environment[COOKIE_VARIABLE] = secrets.token_hex(16)
        self.environment[FOLDER_VARIABLE] = str(self.folder / "names")

    def __enter__(self) -> Self:
        self.start()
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
        try:
            stopped = [node for node in self.nodes if not node.running]
            for node in stopped:
                node.start(wait=False)
            for node in stopped:
                node.wait_until_ready()
            for kind in self._kinds[len(self.nodes) :]:
                self.add_node(ram=kind == "ram")
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        with self._ports:
            stop_all(self.nodes)

    def add_node(
        self,
        ram: bool = False,
        config: str = "",
        join: bool = True,
        start: bool = True,
        environment: Mapping[str, str] | None = None,
    ) -> LocalNode:
        """A further node with the same cookie. Without `join`, it is a cluster of its own."""
        prefix = f"rabbit{len(self.nodes) + 1}"
        self.folder.mkdir(parents=True, exist_ok=True)
        config_file = self.folder / f"{prefix}.conf"
        config_file.write_text(f"{self._config}\n{config}\n", encoding="utf-8")
        arguments = ["--config", str(config_file), *(["--ram"] if ram else [])]
        if join and self.nodes:
            seed = next((node for node in self.nodes if node.running), self.nodes[0])
            arguments += ["--join", f"{seed.name}:{seed.cluster_port}"]
        node = LocalNode(
            f"{prefix}@localhost",
            reserve_port(self._ports),
            self.folder / prefix,
            self.folder / f"{prefix}.log",
            arguments,
            {**self.environment, **(environment or {})},
        )
        self.nodes.append(node)
        if start:
            node.start()
        return node
