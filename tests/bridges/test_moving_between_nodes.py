"""A shovel runs on one node of a cluster, and on another once that one cannot."""

from tests.bridges.sites import Site
from tests.support.messaging import Consumer, drain, eventually, numbered, status


def test_a_shovel_moves_with_its_rights_when_its_node_is_drained_or_killed(
    etcd_installed, start_cluster
):
    cluster = start_cluster(3)
    first, second, third = cluster
    site = Site(first)
    site.api.put(f"policies/{site.vhost}/all", pattern="", definition={"ha-mode": "all"})
    maker = site.api.add_user("maker", ["policymaker"], site.vhost)
    site.declare("out")
    site.set_shovel(api=maker, src_queue="out", dest_queue="in", src_prefetch_count=5)
    assert site.await_shovel()["node"] == first.name

    first.ctl("drain")
    site = Site(second, site.vhost)
    moved = site.await_shovel(lambda row: row["state"] == "running" and row["node"] != first.name)
    first.ctl("revive")
    victim = cluster.named(moved["node"])
    site = Site(third if victim is second else second, site.vhost)
    for queue in ("out", "in"):
        path = f"queues/{site.vhost}/{queue}"
        eventually(
            lambda path=path: len(site.api.get(path).get("synchronised_slave_nodes", ())) == 2,
            "mirrors",
            40,
        )
    site.fill("out", *numbered(1500))
    victim.kill()

    site.await_shovel(lambda row: row["state"] == "running" and row["node"] != victim.name)
    arrived, consumer = set(), Consumer(site.channel, "in", auto_ack=True)
    while len(arrived) < 1500:
        arrived.add(consumer.next().body)
    assert arrived == set(numbered(1500))
    eventually(lambda: status(site.channel, "out").consumer_count == 1, "one consumer")
    site.api.call("DELETE", f"permissions/{site.vhost}/maker")
    site.await_reason("refused for user 'maker'")


def test_shovels_and_their_rights_outlast_a_restart_on_two_cores(start_cluster):
    node = start_cluster(0).add_node(cores=2)
    site = Site(node)
    maker = site.api.add_user("maker", ["policymaker"], site.vhost, read="^open$")
    for queue in ("open", "secret"):
        site.declare(queue)
        site.set_shovel(queue, maker, src_queue=queue, dest_queue="in")
    node.stop()
    node.start()

    site = Site(node, site.vhost)
    site.fill("secret", b"secret")
    site.fill("open", b"open")
    assert site.await_reason("read access to queue 'secret'")["name"] == "secret"
    site.await_depth("in", 1)
    assert (site.depth("secret"), drain(site.channel, "in")) == (1, [b"open"])
