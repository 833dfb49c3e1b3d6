"""The stream protocol's keys, and the ports that follow from them."""

import subprocess
import sys

import pytest

from tests.support.configured import settings_from
from warrenmq.server.errors import NodeError


@pytest.fixture
def load(tmp_path):
    def load(text="", plugins="[rabbitmq_stream]."):
        return settings_from(tmp_path, {"rabbitmq.conf": text, "enabled_plugins": plugins})

    return load


def ports_of(settings):
    return [each.address.port for each in settings.listeners]


def test_without_the_plugin_nothing_listens_and_its_keys_are_named(load):
    config = load("stream.heartbeat = 5", "[rabbitmq_management].")
    assert config.protocols == ()
    (warning,) = config.warnings
    assert warning.endswith("stream.heartbeat is not used: rabbitmq_stream is not enabled")


def test_the_management_plugin_brings_the_protocol_with_it(load):
    (settings,) = load(plugins="[rabbitmq_stream_management].").protocols
    assert (ports_of(settings), settings.own.address) == ([5552], ("", 5552))


def test_what_is_advertised_may_differ_from_what_is_listened_on(load):
    keys = (
        "listeners.tcp.1 = 7000\nadvertised_host = mq.example\nadvertised_port = 443\nheartbeat = 5"
    )
    (settings,) = load("".join(f"stream.{line}\n" for line in keys.splitlines())).protocols
    assert ports_of(settings) == [7000]
    assert (settings.own.address, settings.own.heartbeat) == (("mq.example", 443), 5)


def test_the_ports_of_cores_never_meet(load):
    (settings,) = load("stream.listeners.tcp.1 = 5552\nstream.listeners.tcp.2 = 5551").protocols
    assert settings.for_core(1, 1) == settings
    assert [ports_of(settings.for_core(number, 2)) for number in (1, 2, 3)] == [
        [5552, 5551, 5554, 5553],
        [5552, 5551, 5556, 5555],
        [],
    ]
    (settings,) = load("stream.listeners.tcp.1 = 65535").protocols
    with pytest.raises(NodeError, match="too high for each core"):
        settings.for_core(1, 2)


def test_a_node_without_the_plugin_imports_none_of_the_protocol():
    script = """
import sys, warrenmq.cli.serving, warrenmq.admin.service, warrenmq.management.application
import warrenmq.management.metrics.endpoint
print([name for name in sys.modules if "protocols.stream" in name or "super_streams" in name])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
