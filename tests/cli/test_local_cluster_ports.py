"""The nodes of `warrenmq cluster` share an address, so no two may want the same port."""

from warrenmq.cli.cluster import _plan
from warrenmq.server.config.settings import Options, load_config


def test_each_node_has_ports_of_its_own_for_its_plugins(tmp_path, monkeypatch):
    plugins = "rabbitmq_web_mqtt,rabbitmq_web_stomp,rabbitmq_stream"
    monkeypatch.setenv("RABBITMQ_ENABLED_PLUGINS", plugins)
    monkeypatch.setenv("SYS_PREFIX", str(tmp_path))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    by_node = []
    for node in _plan(5, 0, 5672, tmp_path, None):
        config = load_config(Options(port=node.port), node.environment)
        ports = {each.address.port for it in config.protocols for each in it.listeners}
        by_node.append(ports | {node.port, node.management_port})
    assert by_node[0] == {5672, 15672, 5552, 1883, 61613, 15774, 15775}
    assert len(set().union(*by_node)) == 5 * 7
