"""What must work in a cluster, whichever releases its nodes run."""

import json

from tests.support.http_api import Api
from tests.support.messaging import (
    Consumer,
    await_message,
    bodies,
    drain,
    eventually,
    numbered,
    publish,
    unique,
)
from tests.support.metadata import assert_shared, channel_on

PATIENCE_S = 90
LISTINGS = ["overview", "nodes", "queues", "exchanges", "connections", "channels", "consumers"]


def assert_works(nodes, releases):
    """Through each node, as seen from the next, and with the `warrenctl` of each release."""
    assert_shared(nodes)
    for node, other in zip(nodes, [*nodes[1:], nodes[0]], strict=True):
        _assert_vhost_comes_and_goes(node, other)
        for listing in LISTINGS:
            assert Api(node).get(listing), f"{node.name} lists no {listing}"
        assert all(row["running"] and row["mem_used"] for row in Api(node).get("nodes"))
        assert Api(node).get("aliveness-test/%2F") == {"status": "ok"}
        for release in releases:
            _assert_ctl_works(release, node, nodes)


def _assert_vhost_comes_and_goes(node, other):
    api, far, vhost = Api(node), Api(other), unique("vhost")
    api.put(f"vhosts/{vhost}")
    api.put(f"permissions/{vhost}/guest", configure=".*", write=".*", read=".*")
    definition = {"ha-mode": "all", "dead-letter-exchange": "amq.fanout"}
    api.put(f"policies/{vhost}/jobs", pattern=r"^jobs\Z", definition=definition)
    with channel_on(node, vhost) as near_end, channel_on(other, vhost) as far_end:
        near_end.confirm_delivery()
        near_end.queue_declare("jobs", durable=True)
        far_end.queue_declare("dead", exclusive=True)
        far_end.queue_bind("dead", "amq.fanout")
        publish(near_end, "jobs", b"requeued", b"kept", b"purged", delivery_mode=2)
        far_end.basic_nack(await_message(far_end, "jobs", auto_ack=False).tag)
        again = await_message(far_end, "jobs", auto_ack=False)
        assert (again.body, again.method.redelivered) == (b"requeued", True)
        far_end.basic_reject(again.tag, requeue=False)
        assert Consumer(far_end, "dead", auto_ack=True).next().body == b"requeued"
        assert [row["payload"] for row in far.take(vhost, "jobs", count=1)] == ["kept"]
        assert far_end.queue_purge("jobs").method.message_count == 1
        assert far.get(f"queues/{vhost}/jobs")["policy"] == "jobs"
        far_end.queue_declare("brief", auto_delete=True)
        Consumer(near_end, "brief").cancel()
        eventually(lambda: far.send("GET", f"queues/{vhost}/brief").status_code == 404, "deletion")
    assert vhost in [row["name"] for row in far.get("definitions")["vhosts"]]
    api.call("DELETE", f"vhosts/{vhost}")
    for listing in ("queues", "exchanges", "bindings", "policies", "permissions"):
        assert [row for row in far.get(listing) if row["vhost"] == vhost] == []


def _assert_ctl_works(release, node, nodes):
    status = release.ctl(node, "cluster_status")
    assert status["running_nodes"] == sorted(status["versions"]) == sorted(n.name for n in nodes)
    queues = release.ctl(node, "list_queues", "name", "messages", "state", "leader")
    assert queues
    assert all(row["state"] == "running" for row in queues), queues
    assert release.ctl(node, "list_consumers")
    release.ctl(node, "set_policy", "unused", "^$", json.dumps({"max-length": 1}))


def await_mirrors(node):
    """Until every queue has all its copies in sync."""

    def are_whole():
        rows = Api(node).get("queues/%2F")
        parts = [part for row in rows for part in row.get("partitions") or [row]]
        return all(
            part["leader"] and sorted(part["mirrors"]) == sorted(part["synchronised_mirrors"])
            for part in parts
        )

    eventually(are_whole, "every mirror to be in sync", PATIENCE_S)


def declare_pair(leader, mirror):
    """A queue on just these two, with messages in it. Returns its name."""
    name = unique("pair")
    definition = {"ha-mode": "nodes", "ha-params": [leader.name, mirror.name]}
    Api(leader).put(f"policies/%2F/{name}", pattern=f"^{name}$", definition=definition)
    with channel_on(leader) as channel:
        channel.confirm_delivery()
        channel.queue_declare(name, durable=True)
        publish(channel, name, *numbered(20), delivery_mode=2)
    assert Api(mirror).get(f"queues/%2F/{name}")["leader"] == leader.name
    return name


def assert_pair_has_failed_over(name, mirror):
    with channel_on(mirror) as channel:
        consumer = Consumer(channel, name, auto_ack=True)
        assert bodies(consumer.take(20)) == numbered(20)
        consumer.cancel()
        assert drain(channel, name) == []
        assert Api(mirror).get(f"queues/%2F/{name}")["leader"] == mirror.name
        channel.queue_delete(name)
