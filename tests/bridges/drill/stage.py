"""The two brokers of the drill, and the proxies through which each reaches the other."""

import json
from contextlib import ExitStack, contextmanager

from benchmarks import rabbitmq
from benchmarks.client import call_all
from tests.bridges.proxy import Proxy
from warrenmq.client.requests import declare_queue
from warrenmq.testing.disposable import disposable_cluster

RABBITMQ_VERSION = "4.2.5"
PLUGINS = ("rabbitmq_shovel", "rabbitmq_federation")
# A silent connection of AMQP 1.0 keeps its deliveries for up to three of RabbitMQ's heartbeats.
SETTINGS = {"heartbeat": "15"}
# Replicated here. At RabbitMQ it is the one type that syncs before it confirms.
QUORUM = {"x-queue-type": "quorum"}
STREAM = {"x-queue-type": "stream"}


class Side:
    """One broker: its nodes, and a proxy in front of each for the other broker's links."""

    def __init__(self, nodes, stack, is_ours):
        self.is_ours = is_ours
        self.nodes = list(nodes)
        self.ports = [node.port for node in self.nodes]
        self.proxies = [stack.enter_context(Proxy(port)) for port in self.ports]
        query = "heartbeat=2&connection_timeout=3000"
        self.uris = [f"amqp://guest:guest@127.0.0.1:{p.port}/%2F?{query}" for p in self.proxies]
        # RabbitMQ's shovel takes no path in these, and has its own name for the heartbeat.
        self.amqp10_uris = [uri.replace("/%2F?", "?idle_time_out=4000&") for uri in self.uris]

    def ctl(self, *arguments):
        return self.nodes[0].ctl(*arguments)

    def call(self, *requests):
        for request in requests:
            call_all(self.ports[0], [request])

    def declare(self, queue, arguments=QUORUM):
        self.call(declare_queue(queue, arguments))

    def set_parameter(self, component, name, value):
        self.ctl("set_parameter", component, name, json.dumps(value))


class Stage:
    def __init__(self, ours, theirs):
        self.ours = ours
        self.theirs = theirs
        self.proxies = ours.proxies + theirs.proxies


@contextmanager
def staged():
    with ExitStack() as stack:
        running = rabbitmq.running(RABBITMQ_VERSION, settings=SETTINGS, plugins=PLUGINS)
        theirs = stack.enter_context(running)
        ours = stack.enter_context(disposable_cluster(3))
        yield Stage(Side(ours, stack, is_ours=True), Side(theirs, stack, is_ours=False))
