"""Where a message would go, as the API and `warrenctl` tell it."""

from tests.support.messaging import depth, publish


def test_it_names_the_queues_that_a_publish_then_reaches(api, vhost, channel):
    channel.confirm_delivery()
    channel.exchange_declare("in", "direct", arguments={"alternate-exchange": "amq.topic"})
    for queue in ("eu", "us", "blind"):
        channel.queue_declare(queue, arguments={"x-dead-letter-exchange": "amq.fanout"})
        channel.queue_bind(queue, "amq.topic", f"*.{queue}")
    properties = {"headers": {"BCC": ["order.blind"]}}
    path = api.post(f"exchanges/{vhost}/in/route", routing_key="order.eu", properties=properties)
    assert path["queues"] == ["blind", "eu"] and depth(channel, "eu") == 0
    publish(channel, "order.eu", b"", exchange="in", **properties)
    assert [depth(channel, queue) for queue in ("blind", "eu", "us")] == [1, 1, 0]
    assert api.node.ctl("route", "-p", vhost, "in", "order.us").splitlines() == [
        "direct exchange 'in', published with key \"order.us\".",
        "  topic exchange 'amq.topic', as the alternate exchange.",
        "    classic queue 'us', by binding \"*.us\".",
        "      fanout exchange 'amq.fanout', if it is rejected, with key \"order.us\". "
        "No binding matches, and it has no alternate exchange.",
        "It would reach: us",
    ]


def test_it_refuses_what_a_publish_would(api, vhost):
    user = api.add_user("router", "management", vhost, write="^amq.topic$")
    api.put(f"topic-permissions/{vhost}/router", exchange="amq.topic", write="^mine", read="")

    def status(exchange, key, **headers):
        body = {"routing_key": key, "properties": {"headers": headers}}
        return user.send("POST", f"exchanges/{vhost}/{exchange}/route", body).status_code

    assert status("amq.topic", "mine") == 200
    assert status("amq.default", "mine") == status("amq.topic", "mine", CC=["theirs"]) == 401
    assert status("amq.topic", "mine", CC="no list") == status("amq.topic", "mine" * 64) == 400
    assert status("missing", "") == 404
