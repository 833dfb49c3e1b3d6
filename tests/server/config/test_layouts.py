"""A node starts from files and variables laid out as each common packaging of RabbitMQ has them.

Only the ports, the paths and the address of the Kubernetes API server are the test's.
"""

import re

import amqp
import pika
import pytest
import requests

from tests.support.certificates import Authority
from tests.support.configured import logs_in, node_from, write_files
from tests.support.http_api import Api
from tests.support.kubernetes_api import kubernetes_api
from tests.support.metadata import await_log
from warrenmq.server.config.port_offsets import prometheus_port_for
from warrenmq.server.process import port_answers
from warrenmq.testing.ports import free_port


@pytest.fixture
def api(tmp_path):
    with kubernetes_api(tmp_path) as server:
        pod = {"ip": "127.0.0.1", "hostname": "localhost"}
        server.endpoints = {"subsets": [{"notReadyAddresses": [pod]}]}
        yield server


def named_in_the_log(node):
    """Each setting or plugin that the node said it does without."""
    found = re.findall(r"(\S+) is not (?:used|supported)|lacks the plugin (\S+)", node.log())
    return {setting or plugin for setting, plugin in found}


def test_the_official_image(start_cluster):
    files = {
        "enabled_plugins": "[rabbitmq_management,rabbitmq_prometheus].\n",
        "conf.d/10-defaults.conf": "## Defaults\nloopback_users.guest = false\nlog.console = true",
        "conf.d/20-metrics.conf": "management_agent.disable_metrics_collector = true",
        "conf.d/90-mounted.conf": "default_user = admin",
    }
    variables = {"RABBITMQ_DEFAULT_PASS": "secret", "RABBITMQ_DEFAULT_VHOST": "shop"}
    node = node_from(start_cluster(0), files, RABBITMQ_LOGS="-", **variables)
    # Two nodes' ports may be 20 apart, so the one that follows from this node's may be taken.
    while port_answers(prometheus_port_for(node.port)):
        node.port = free_port()
    node.start()

    assert named_in_the_log(node) == set()
    assert logs_in(node, "admin", "secret", "shop")
    assert not logs_in(node, "guest", "guest", "shop")
    assert Api(node, ("admin", "secret")).get("whoami")["tags"] == ["administrator"]
    assert requests.get(f"http://127.0.0.1:{prometheus_port_for(node.port)}/metrics").ok


def test_the_bitnami_chart(start_cluster, api, tmp_path):
    metrics_port = free_port()
    main = f"""
        ## The first user. Its password is in a secret.
        default_user = user
        cluster_name = shop-rabbitmq
        {api.settings}
        cluster_formation.k8s.address_type = hostname
        cluster_formation.node_cleanup.interval = 10
        cluster_formation.node_cleanup.only_log_warning = true
        cluster_partition_handling = autoheal
        queue_master_locator = min-masters
        loopback_users.user = false
        prometheus.tcp.port = {metrics_port}
        total_memory_available_override_value = 4GB
        vm_memory_high_watermark.relative = 0.5
        tcp_listen_options.backlog = 128
        tcp_listen_options.nodelay = true
        tcp_listen_options.linger.on = true
        tcp_listen_options.linger.timeout = 0
    """
    write_files(tmp_path, {"conf/rabbitmq.conf": main, "password": "secret", "cookie": "c00kie"})
    plugins = "rabbitmq_management, rabbitmq_peer_discovery_k8s, rabbitmq_prometheus"
    variables = {
        "RABBITMQ_CONFIG_FILE": f"{tmp_path}/conf/rabbitmq.conf",
        "RABBITMQ_ERLANG_COOKIE": "",
        "RABBITMQ_ERL_COOKIE_FILE": f"{tmp_path}/cookie",
        "RABBITMQ_FORCE_BOOT": "no",
        "RABBITMQ_LDAP_ENABLE": "no",
        "RABBITMQ_LOAD_DEFINITIONS": "no",
        "RABBITMQ_LOGS": "-",
        "RABBITMQ_PASSWORD_FILE": f"{tmp_path}/password",
        "RABBITMQ_PLUGINS": plugins,
        "RABBITMQ_SECURE_PASSWORD": "yes",
        "RABBITMQ_ULIMIT_NOFILES": "65536",
        "RABBITMQ_USERNAME": "user",
        "RABBITMQ_USE_LONGNAME": "true",
    }
    node = node_from(start_cluster(0), {}, HOME=str(tmp_path), **variables)
    # The chart does not say how many nodes there will be, and no cluster is founded on a guess.
    node.start(wait=False)
    await_log(node, "cluster_formation.target_cluster_size_hint (unset)")
    node.stop()
    write_files(tmp_path, {"conf/conf.d/a.conf": "cluster_formation.target_cluster_size_hint = 1"})
    node.start()

    named = {"cluster_formation.node_cleanup.interval", "RABBITMQ_ULIMIT_NOFILES"}
    assert named_in_the_log(node) == named
    assert not logs_in(node, "user", "guest")
    management = Api(node, ("user", "secret"))
    assert management.get("cluster-name") == {"name": "shop-rabbitmq"}
    assert management.get(f"nodes/{node.name}")["mem_limit"] == 2_000_000_000
    assert requests.get(f"http://127.0.0.1:{metrics_port}/metrics").ok
    assert node.run_ctl("--erlang-cookie", "c00kie", "ping").returncode == 0


def test_the_cluster_operator(start_cluster, api, tmp_path):
    authority = Authority(tmp_path / "tls")
    certificate, key = authority.issue("server")
    pem = {"certfile": certificate, "keyfile": key, "cacertfile": authority.file}
    amqps_port = free_port()
    ports = {f"{name}.ssl.port": free_port() for name in ("management", "prometheus")}
    tls = [f"{name} = {port}" for name, port in ports.items()] + [
        f"{prefix}.{name:<10} = {path}"
        for prefix in ("ssl_options", "management.ssl", "prometheus.ssl")
        for name, path in pem.items()
    ]
    files = {
        "conf.d/10-operatorDefaults.conf": f"""
            queue_master_locator                       = min-masters
            disk_free_limit.absolute                   = 2MB
            cluster_partition_handling                 = pause_minority
            {api.settings}
            cluster_formation.k8s.address_type         = hostname
            cluster_formation.target_cluster_size_hint = 1
            cluster_name                               = shop
        """,
        "conf.d/11-default_user.conf": "default_user = default_user_x1\ndefault_pass = Zq-_8\n",
        "conf.d/90-userDefinedConfiguration.conf": "\n".join(tls)
        + f"""
            listeners.ssl.default                 = 127.0.0.1:{amqps_port}
            ssl_options.verify                    = verify_peer
            total_memory_available_override_value = 4000000000
            disk_free_limit.absolute              = 3MB
            tracing.directory                     = /tmp
        """,
        "advanced.config": "[{rabbit, [{channel_max, 64}]}].\n",
        "rabbitmq-env.conf": 'SERVER_ADDITIONAL_ERL_ARGS="+S 2:2"\n',
    }
    plugins = "rabbitmq_peer_discovery_k8s,rabbitmq_prometheus,rabbitmq_management,rabbitmq_tracing"
    write_files(tmp_path, {"operator/enabled_plugins": f"[{plugins}]."})
    node = node_from(
        start_cluster(0),
        files,
        RABBITMQ_ENABLED_PLUGINS_FILE=f"{tmp_path}/operator/enabled_plugins",
        RABBITMQ_USE_LONGNAME="true",
    )
    node.start()

    def get(service, path):
        url = f"https://localhost:{ports[f'{service}.ssl.port']}/{path}"
        return requests.get(url, auth=("default_user_x1", "Zq-_8"), verify=str(authority.file))

    assert named_in_the_log(node) == {"tracing.directory", "rabbitmq_tracing"}
    assert api.requests > 0
    assert not logs_in(node, "guest", "guest")
    assert get("management", "api/cluster-name").json() == {"name": "shop"}
    figures = get("management", f"api/nodes/{node.name}").json()
    assert (figures["disk_free_limit"], figures["mem_limit"]) == (3_000_000, 1_600_000_000)
    assert get("prometheus", "metrics").ok
    parameters = pika.ConnectionParameters(
        "127.0.0.1",
        amqps_port,
        credentials=pika.PlainCredentials("default_user_x1", "Zq-_8"),
        ssl_options=pika.SSLOptions(authority.client_context(authority.issue("app")), "localhost"),
    )
    with pika.BlockingConnection(parameters) as connection:
        assert connection.channel().is_open
    with amqp.Connection(f"127.0.0.1:{node.port}", "default_user_x1", "Zq-_8") as connection:
        assert connection.channel_max == 64
