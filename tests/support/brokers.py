"""The brokers that client-side suites run against, behind one interface."""

import copy
import json
import shlex
import subprocess
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import pika

from benchmarks import rabbitmq
from tests.support.certificates import Authority
from tests.support.messaging import unique
from warrenmq.testing.nodes import LocalCluster
from warrenmq.testing.ports import free_port

# Unique, so that a run against someone's own broker touches nothing of theirs.
VHOST = unique("suite")
MESSAGE_SIZE_MAX_BYTES = 4 * 1024 * 1024


@dataclass
class Broker:
    # Where clients connect, and where the suite declares queues: in a cluster, another node.
    url: str
    home_url: str
    ctl: Callable[..., str]
    # Set only on a broker that the suite started, whose settings it therefore knows.
    authority: Authority | None = None
    tls_port: int | None = None
    # A queue follows one policy only, so the keys that mirror it go into every policy.
    mirroring: dict = field(default_factory=dict)

    def __post_init__(self):
        self.parameters = pika.URLParameters(self.url)
        self.parameters.virtual_host = VHOST
        self.user = self.parameters.credentials.username

    @property
    def vhost_url(self):
        return urlsplit(self.url)._replace(path=f"/{VHOST}").geturl()

    def connect(self, user=None, password="secret", at_home=False, **settings):
        parameters = pika.URLParameters(self.home_url) if at_home else copy.copy(self.parameters)
        parameters.virtual_host = VHOST
        if user is not None:
            parameters.credentials = pika.PlainCredentials(user, password)
        for name, value in settings.items():
            setattr(parameters, name, value)
        return pika.BlockingConnection(parameters)

    def set_policy(self, name, pattern, definition, priority=1, apply_to="queues"):
        if apply_to == "queues":
            definition = self.mirroring | definition
        self._set("set_policy", name, pattern, definition, priority, apply_to)

    def set_operator_policy(self, name, pattern, definition):
        self._set("set_operator_policy", name, pattern, definition, 0, "queues")

    def _set(self, verb, name, pattern, definition, priority, apply_to):
        options = ("-p", VHOST, "--priority", str(priority), "--apply-to", apply_to)
        self.ctl(verb, *options, name, pattern, json.dumps(definition))

    def add_vhost(self, vhost=VHOST):
        self.ctl("add_vhost", vhost)
        self.ctl("set_permissions", "-p", vhost, self.user, ".*", ".*", ".*")
        return self


def replicas(node, vhost=VHOST):
    """For each of a WarrenMQ cluster's queues, its leader's name and its in-sync mirrors'."""

    def node_of(pid):
        return pid.removeprefix("<").rsplit(".", 3)[0]

    columns = ("name", "pid", "synchronised_slave_pids")
    rows = json.loads(node.ctl("list_queues", "-p", vhost, "--formatter", "json", *columns))
    return {
        row["name"]: (node_of(row["pid"]), {*map(node_of, row["synchronised_slave_pids"] or ())})
        for row in rows
    }


def suite_settings(authority, tls_port):
    certificate, key = authority.issue("server")
    return {
        "listeners.ssl.default": f"127.0.0.1:{tls_port}",
        "ssl_options.cacertfile": str(authority.file),
        "ssl_options.certfile": str(certificate),
        "ssl_options.keyfile": str(key),
        "ssl_options.verify": "verify_peer",
        "ssl_options.fail_if_no_peer_cert": "false",
        "auth_mechanisms.1": "PLAIN",
        "auth_mechanisms.2": "AMQPLAIN",
        "auth_mechanisms.3": "EXTERNAL",
        "ssl_cert_login_from": "common_name",
        "max_message_size": str(MESSAGE_SIZE_MAX_BYTES),
    }


@contextmanager
def real_rabbitmq(folder):
    authority, tls_port = Authority(folder / "tls"), free_port()
    settings = suite_settings(authority, tls_port)
    plugins = ["rabbitmq_auth_mechanism_ssl", "rabbitmq_consistent_hash_exchange"]
    with rabbitmq.running(settings=settings, plugins=plugins) as (node,):
        # By default it takes minutes to notice an overdue ack, or to retry a dead letter.
        timers = ("channel_tick_interval", "dead_letter_worker_publisher_confirm_timeout")
        node.ctl("eval", ", ".join(f"application:set_env(rabbit, {t}, 200)" for t in timers) + ".")
        yield Broker(node.url, node.url, node.ctl, authority, tls_port).add_vhost()


@contextmanager
def warrenmq(folder, watched, clustered, cores=1):
    """A lone node, or three. Clients of the three use the one node that holds no queue."""
    authority, tls_port = Authority(folder / "tls"), free_port()
    settings = suite_settings(authority, tls_port)
    config = "".join(f"{key} = {value}\n" for key, value in settings.items())
    with watched(LocalCluster(folder / "nodes", 2 if clustered else 0)) as cluster:
        holders = list(cluster)
        front = cluster.add_node(config=config, cores=cores)
        home = holders[0] if clustered else front
        broker = Broker(front.url, home.url, front.ctl, authority, tls_port).add_vhost()
        if clustered:
            broker.mirroring = {"ha-mode": "nodes", "ha-params": [node.name for node in holders]}
            broker.set_policy("mirror-everything", ".*", {}, priority=0)
        yield broker


@contextmanager
def existing_broker(url, ctl_command):
    def ctl(*arguments):
        command = [*shlex.split(ctl_command), *arguments]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    try:
        yield Broker(url, url, ctl).add_vhost()
    finally:
        ctl("delete_vhost", VHOST)


def chosen_setups(config, default):
    if config.getoption("--broker-url", None):
        return ["existing"]
    return config.getoption("--broker", None) or default


def start(setup, request):
    if setup == "existing":
        option = request.config.getoption
        return existing_broker(option("--broker-url"), option("--broker-ctl"))
    folder = request.getfixturevalue("tmp_path_factory").mktemp(setup)
    if setup == "rabbitmq":
        return real_rabbitmq(folder)
    watched = request.getfixturevalue("watched")
    return warrenmq(folder, watched, setup == "cluster", cores=3 if setup == "cores" else 1)
