import pika

from tests.bridges.federation.sites import Site
from tests.support.brokers import replicas
from tests.support.http_api import Api, eventually
from tests.support.messaging import Consumer, numbered, publish


def test_links_move_when_their_node_dies_and_lose_nothing(up, etcd_installed, start_cluster):
    cluster = start_cluster(3)
    down = Site(cluster[0].url, cluster[0].management_url)
    down.set_upstream("up", up.uri)
    down.federate("^events$", "exchanges")
    down.subscribe("events", "#", "inbox")
    (link,) = down.await_links()
    victim = cluster.named(link["node"])
    survivor = next(node for node in cluster if node is not victim)
    down.connection.close()

    def channel_to(node):
        url = node.url.replace("%2F", down.vhost)
        return pika.BlockingConnection(pika.URLParameters(url)).channel()

    mirrored = {"ha-mode": "all"}
    down.api.put(f"policies/{down.vhost}/mirror", pattern="^inbox$", definition=mirrored)
    down.federate("^work$", "queues", mirrored | {"federation-upstream": "up"})
    channel = channel_to(victim)
    channel.queue_declare("work", durable=True)
    channel.connection.close()
    down.await_links(2)
    eventually(lambda: [len(m) for _, m in replicas(survivor, down.vhost).values()] == [2, 2])

    down.api, channel = Api(survivor), channel_to(survivor)
    consumers = [Consumer(channel, queue, auto_ack=True) for queue in ("inbox", "work")]
    sent = numbered(40)
    for half, then in [(sent[:20], victim.kill), (sent[20:], lambda: down.await_links(2))]:
        publish(up.channel, "k", *half, exchange="events", delivery_mode=2)
        publish(up.channel, "work", *half, delivery_mode=2)
        then()
    assert victim.name not in {link["node"] for link in down.links()}
    for consumer in consumers:
        seen = set()
        while seen != set(sent):
            seen.add(consumer.next().body)
    channel.connection.close()
