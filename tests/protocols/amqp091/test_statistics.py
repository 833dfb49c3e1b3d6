"""Totals follow what clients do, and outlive their channels and connections."""

from collections import Counter

from pika.spec import Basic, Channel, Confirm, Connection, Queue

from tests.conformance.wire import publish_frames
from tests.support.client_bench import Bench
from warrenmq.protocols.amqp091.listings import channel_rows, connection_row


def nonzero(totals):
    return {name: count for name, count in totals.items() if count}


def test_every_kind_of_traffic_is_counted_where_it_belongs():
    bench = Bench()
    client, statistics = bench.connect(), bench.service.statistics
    for queue in ("busy", "idle"):
        client.call(Queue.Declare(queue=queue))
        client.call(Queue.Bind(queue=queue, exchange="amq.fanout"))
    client.call(Confirm.Select())
    client.feed(publish_frames("", exchange="amq.fanout") * 4)
    client.feed(publish_frames("nowhere"), publish_frames("nowhere", mandatory=True))
    client.send(Basic.Get(queue="busy", no_ack=True), Basic.Get(queue="busy"), Basic.Reject(2))
    client.send(Basic.Consume(queue="busy", consumer_tag="worker"))
    client.send(Basic.Ack(5, multiple=True), Basic.Get(queue="busy"))
    client.methods()

    consumed = {"get_no_ack": 1, "get": 1, "get_empty": 1, "deliver": 3, "deliver_get": 5}
    consumed |= {"redeliver": 1, "ack": 3}
    published = {"publish": 6, "confirm": 6, "return_unroutable": 1, "drop_unroutable": 1}
    everything = published | consumed
    assert nonzero(channel_rows(client.connection)[0]["message_stats"]) == everything
    by_queue = {
        bench.catalog.queues_by_id[queue_id].name: nonzero(totals)
        for queue_id, totals in statistics.by_queue()
    }
    assert by_queue == {"busy": {"publish": 4} | consumed, "idle": {"publish": 4}}
    assert dict(statistics.by_exchange()) == {
        ("/", "amq.fanout"): {"publish_in": 4, "publish_out": 8},
        ("/", ""): {"publish_in": 2, "publish_out": 0},
    }

    client.call(Queue.Delete(queue="idle"))
    assert len(dict(statistics.by_queue())) == 1
    client.call(Channel.Close(200, "", 0, 0))
    assert nonzero(connection_row(client.connection)["message_stats"]) == everything
    assert sum((Counter(each) for _, each in statistics.by_vhost()), Counter()) == everything
    client.call(Connection.Close(200, "", 0, 0), 0)
    assert sum((Counter(each) for _, each in statistics.by_vhost()), Counter()) == everything
    assert statistics.churn() == {
        "connection_created": 1,
        "connection_closed": 1,
        "channel_created": 1,
        "channel_closed": 1,
        "queue_declared": 2,
        "queue_created": 2,
        "queue_deleted": 1,
    }
