"""Short verbs for tests of membership and of the metadata that nodes share."""

import subprocess
from contextlib import contextmanager

import pika
import pytest
from pika.exceptions import AMQPError, ChannelClosedByBroker

from tests.support.messaging import eventually, exchange_exists, unique


@contextmanager
def channel_on(node, vhost="%2F"):
    connection = pika.BlockingConnection(pika.URLParameters(node.url.removesuffix("%2F") + vhost))
    try:
        yield connection.channel()
    finally:
        if connection.is_open:
            connection.close()


def declare_exchange(node, name=None, durable=True):
    name = name or unique("exchange")
    with channel_on(node) as channel:
        channel.exchange_declare(name, "direct", durable=durable)
    return name


def has_exchange(node, name):
    with channel_on(node) as channel:
        return exchange_exists(channel.connection, name)


def assert_shared(nodes):
    """A change made through any of `nodes` is on all of them as soon as it is answered."""
    for origin in nodes:
        name = declare_exchange(origin)
        assert [node.name for node in nodes if not has_exchange(node, name)] == []


def await_changes(node):
    def accepted():
        try:
            return declare_exchange(node)
        except AMQPError:
            return None

    return eventually(accepted, f"{node.name} to accept changes")


def refusal_of_changes(node):
    """The reply text, once `node` has noticed that nothing can commit."""

    def refused():
        with pytest.raises(ChannelClosedByBroker) as raised:
            declare_exchange(node)
        return "cannot accept changes" in raised.value.reply_text and raised.value.reply_text

    return eventually(refused, f"{node.name} to refuse changes")


def names(nodes):
    return sorted(node.name for node in nodes)


def status(node):
    return node.ctl_json("cluster_status")


def layout(node):
    """The store, and who votes."""
    found = status(node)
    return found["store"], found["voters"]


def while_stopped(node, *arguments):
    node.ctl("stop_app")
    node.ctl(*arguments)
    node.ctl("start_app")


def await_log(node, text):
    eventually(lambda: text in node.log(), f"{node.name} to log {text!r}")


def etcd_pids(node):
    """Of the processes whose arguments name the node's data folder."""
    listing = subprocess.check_output(["ps", "-eww", "-o", "pid=,args="], text=True)
    return [
        int(line.split()[0])
        for line in listing.splitlines()
        if f"--peer-key-file={node.data_dir}/" in line and "etcd-tether" not in line
    ]


def mirrors_in_sync(node):
    """How many each queue has, besides its leader."""
    rows = node.ctl_json("list_queues", "name", "synchronised_slave_pids")
    return {row["name"]: len(row["synchronised_slave_pids"] or ()) for row in rows}
