"""WarrenMQ, RabbitMQ and Mosquitto with MQTT switched on, and set up alike."""

import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Final, NamedTuple

import psutil

from benchmarks import rabbitmq
from benchmarks.brokers import OURS, Deployment, our_cluster
from benchmarks.client import BenchmarkError, wait_for
from benchmarks.rabbitmq import LOOPBACK
from warrenmq.testing.ports import reserve_port

MOSQUITTO: Final = "mosquitto"
_PLUGIN: Final = "rabbitmq_mqtt"
# With the default of 10, fan-in would measure only the round trip to its one subscriber.
_PREFETCH: Final = 1_000


class MqttServer(NamedTuple):
    ports: list[int]
    # Empty for Mosquitto.
    amqp_ports: list[int]
    memory_bytes: Callable[[], int]


@contextmanager
def serving(broker: str, nodes: int = 1) -> Iterator[MqttServer]:
    with ExitStack() as stack:
        ports = [reserve_port(stack) for _ in range(nodes)]
        if broker == MOSQUITTO:
            process = psutil.Process(stack.enter_context(_mosquitto(ports[0])))
            yield MqttServer(ports, [], lambda: process.memory_info().rss)
            return
        settings = {
            "mqtt.listeners.tcp.default": "$(MQTT_ADDRESS)",
            "mqtt.prefetch": str(_PREFETCH),
        }
        own = [
            {"MQTT_ADDRESS": f"{LOOPBACK}:{port}", "RABBITMQ_ENABLED_PLUGINS": _PLUGIN}
            for port in ports
        ]
        if broker == OURS:
            cluster = stack.enter_context(our_cluster(nodes, environments=own, settings=settings))
            deployment = Deployment(cluster.nodes)
        else:
            running = rabbitmq.running(broker, nodes=nodes, settings=settings, environments=own)
            deployment = Deployment(stack.enter_context(running))
        yield MqttServer(ports, deployment.ports, deployment.memory_bytes)


@contextmanager
def _mosquitto(port: int) -> Iterator[int]:
    """Gives its pid. It keeps messages in memory only, as it does by default."""
    program = shutil.which(MOSQUITTO, path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    if program is None:
        raise BenchmarkError("mosquitto is not on PATH")
    with tempfile.TemporaryDirectory(prefix="mosquitto-") as folder:
        config = Path(folder, "mosquitto.conf")
        config.write_text(
            f"listener {port} {LOOPBACK}\nallow_anonymous true\nset_tcp_nodelay true\n"
            f"max_inflight_messages {_PREFETCH}\nmax_queued_messages 0\nlog_dest none\n"
        )
        with subprocess.Popen([program, "-c", str(config)]) as process:
            try:
                wait_for("Mosquitto", lambda: _is_listening(port))
                yield process.pid
            finally:
                process.kill()


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0
