import subprocess
from pathlib import Path
from shutil import which

import pytest

from tests.support.messaging import PATIENCE_S
from tests.support.npm import environment_with
from tests.support.programs import unavailable


def output_of(*command, **options):
    arguments = list(map(str, command))
    return subprocess.check_output(arguments, text=True, timeout=2 * PATIENCE_S, **options)


@pytest.mark.parametrize(("scheme", "version"), [("mqtt", 4), ("ws", 5)])
def test_mqtt_js(broker, topic, scheme, version):
    address = f"{broker.ports.web_mqtt}/ws" if scheme == "ws" else broker.ports.mqtt
    levels = [0, 1] if broker.is_rabbitmq else [0, 1, 2]
    script = Path(__file__).with_name("round_trip.js")
    url, environment = f"{scheme}://127.0.0.1:{address}", environment_with("mqtt", "5.14.1")
    printed = output_of("node", script, url, version, topic, *levels, env=environment)
    assert printed.splitlines() == [f"at {qos}: {qos}" for qos in levels]


@pytest.mark.parametrize("version", ["mqttv31", "mqttv311", "mqttv5"])
def test_mosquittos_tools(broker, topic, version):
    if not which("mosquitto_pub"):
        unavailable("needs mosquitto_pub and mosquitto_sub on PATH")
    common = ["-h", "127.0.0.1", "-V", version, "-t", topic, "-q", 1 if broker.is_rabbitmq else 2]
    subscriber = ["mosquitto_sub", *common, "-p", broker.ports.mqtt, "-c", "-i", topic]
    output_of(*subscriber, "-E")
    output_of("mosquitto_pub", *common, "-p", broker.home_ports.mqtt, "-m", "while away")
    assert output_of(*subscriber, "-C", 1) == "while away\n"
