"""Brokers with every protocol switched on: WarrenMQ, or the RabbitMQ that those protocols match."""

import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from benchmarks import rabbitmq
from tests.support.brokers import MESSAGE_SIZE_MAX_BYTES, Broker, suite_settings
from tests.support.certificates import Authority
from tests.support.http_api import Api, eventually
from warrenmq.server.process import port_answers
from warrenmq.testing.nodes import LocalCluster
from warrenmq.testing.ports import reserve_port

RABBITMQ_VERSION = "4.2.5"
# What each plugin is set up with, on both brokers. A name in braces is one of `Ports`.
PLUGINS = {
    "rabbitmq_auth_mechanism_ssl": {},
    "rabbitmq_management": {
        "management.tcp.ip": "127.0.0.1",
        "management.tcp.port": "{management}",
    },
    "rabbitmq_stream": {
        "stream.listeners.tcp.default": "127.0.0.1:{stream}",
        "stream.listeners.ssl.default": "127.0.0.1:{stream_tls}",
        "stream.advertised_host": "localhost",
        "stream.advertised_tls_host": "localhost",
    },
    "rabbitmq_stream_management": {},
    "rabbitmq_mqtt": {
        "mqtt.listeners.tcp.default": "127.0.0.1:{mqtt}",
        "mqtt.listeners.ssl.default": "127.0.0.1:{mqtt_tls}",
        # RabbitMQ does not start if this is above `max_message_size`.
        "mqtt.max_packet_size_authenticated": str(MESSAGE_SIZE_MAX_BYTES),
    },
    "rabbitmq_web_mqtt": {"web_mqtt.tcp.ip": "127.0.0.1", "web_mqtt.tcp.port": "{web_mqtt}"},
    "rabbitmq_stomp": {
        "stomp.listeners.tcp.default": "127.0.0.1:{stomp}",
        "stomp.listeners.ssl.default": "127.0.0.1:{stomp_tls}",
        "stomp.ssl_cert_login": "true",
    },
    "rabbitmq_web_stomp": {"web_stomp.tcp.ip": "127.0.0.1", "web_stomp.tcp.port": "{web_stomp}"},
}


class Ports:
    """One node's, all on 127.0.0.1."""

    def __init__(self, holder, cores=1):
        self.amqp = 0
        self.amqp_tls = reserve_port(holder)
        self.management = reserve_port(holder)
        # Each core's own two come after those that the cores share.
        self.stream_tls = reserve_port(holder, 2 * (cores + 1))
        self.stream = self.stream_tls + 1
        self.mqtt, self.mqtt_tls, self.web_mqtt = (reserve_port(holder) for _ in range(3))
        self.stomp, self.stomp_tls, self.web_stomp = (reserve_port(holder) for _ in range(3))

    @property
    def management_url(self):
        return f"http://127.0.0.1:{self.management}"


@dataclass
class ProtocolBroker(Broker):
    # Each node's. Queues are declared on the first, and clients connect to the last.
    all_ports: list[Ports] = field(default_factory=list)
    # WarrenMQ's, in the same order.
    nodes: list = field(default_factory=list)
    # For the commands that RabbitMQ keeps in other programs than rabbitmqctl.
    rabbit: rabbitmq.RabbitNode | None = None
    cores: int = 1

    @property
    def ports(self):
        return self.all_ports[-1]

    @property
    def home_ports(self):
        return self.all_ports[0]

    @property
    def is_rabbitmq(self):
        return self.rabbit is not None

    @property
    def api(self):
        """Far quicker than `ctl` on both brokers."""
        return Api(self.ports)

    def streams_ctl(self, *arguments):
        """What `rabbitmq-streams` prints."""
        if self.rabbit is None:
            return self.ctl(*arguments)
        *environment, _, _, name = self.rabbit.ctl_command
        # Not every package puts this one beside the others.
        program = rabbitmq.install(RABBITMQ_VERSION) / "lib/rabbitmq/sbin/rabbitmq-streams"
        command = [*environment, program, "-n", name, *arguments]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def _settings(ports, common):
    settings = common | {"listeners.ssl.default": f"127.0.0.1:{ports.amqp_tls}"}
    for plugin in PLUGINS:
        settings |= {key: value.format(**vars(ports)) for key, value in PLUGINS[plugin].items()}
    return settings


def _common_settings(authority):
    return suite_settings(authority, 0) | {"auth_mechanisms.4": "ANONYMOUS"}


@contextmanager
def real_rabbitmq(folder):
    authority = Authority(folder / "tls")
    with ExitStack() as stack:
        ports = Ports(stack)
        settings = _settings(ports, _common_settings(authority))
        settings["collect_statistics_interval"] = "200"
        running = rabbitmq.running(RABBITMQ_VERSION, settings=settings, plugins=list(PLUGINS))
        (node,) = stack.enter_context(running)
        ports.amqp = node.port
        yield ProtocolBroker(
            node.url, node.url, node.ctl, authority, ports.amqp_tls, all_ports=[ports], rabbit=node
        ).add_vhost()


@contextmanager
def warrenmq(folder, watched, clustered, cores=1):
    """A lone node, or three. Clients of the three use the one node that holds no classic queue."""
    authority = Authority(folder / "tls")
    common = _common_settings(authority)
    with ExitStack() as stack:
        all_ports = [Ports(stack, cores) for _ in range(3 if clustered else 1)]
        cluster = stack.enter_context(watched(LocalCluster(folder / "nodes", 0)))
        for ports in all_ports:
            settings = _settings(ports, common)
            # RabbitMQ's own clients of AMQP 1.0 refuse any other product.
            settings["amqp1_0.product"] = "RabbitMQ"
            ports.amqp = cluster.add_node(
                config="".join(f"{key} = {value}\n" for key, value in settings.items()),
                environment={"RABBITMQ_ENABLED_PLUGINS": ",".join(PLUGINS)},
                cores=cores,
            ).port
        if cores > 1:
            own = [all_ports[0].stream + 2 * number for number in range(1, cores + 1)]
            eventually(lambda: all(map(port_answers, own)))
        home, front = cluster[0], cluster[-1]
        broker = ProtocolBroker(
            front.url,
            home.url,
            front.ctl,
            authority,
            all_ports[-1].amqp_tls,
            all_ports=all_ports,
            nodes=list(cluster),
            cores=cores,
        ).add_vhost()
        if clustered:
            holders = [node.name for node in cluster.nodes[:-1]]
            broker.mirroring = {"ha-mode": "nodes", "ha-params": holders}
            broker.set_policy("mirror-everything", ".*", broker.mirroring, 0, "classic_queues")
        yield broker


def start(setup, folder, watched):
    if setup == "rabbitmq":
        return real_rabbitmq(folder)
    return warrenmq(folder, watched, setup == "cluster", cores=3 if setup == "cores" else 1)
