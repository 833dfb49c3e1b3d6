import pytest

from tests.support.http_api import eventually
from tests.support.messaging import Consumer, await_depth, bodies, numbered, publish


def follow(down, uri, **options):
    down.set_upstream("up", uri, **options)
    down.federate("^events$", "exchanges")
    return down.await_links()[0]


def unreachable(site):
    """The same broker and vhost, with a password that it refuses."""
    return site.uri.replace(":guest@", ":wrong@")


@pytest.mark.parametrize("how", ["uri", "local_uri"])
def test_only_what_is_bound_downstream_crosses_and_says_where_it_came_from(up, down, how):
    down.subscribe("events", "order.*")
    link = follow(down, getattr(up, how))
    publish(up.channel, "invoice.sent", b"unwanted", exchange="events")
    properties = {"headers": {"own": 1}, "user_id": "guest", "delivery_mode": 2}
    publish(up.channel, "order.paid", *numbered(20), exchange="events", **properties)
    deliveries = Consumer(down.channel, "inbox").take(20)
    assert bodies(deliveries) == numbered(20)
    first = deliveries[0]
    assert (first.method.exchange, first.method.routing_key) == ("events", "order.paid")
    assert (first.properties.user_id, first.properties.delivery_mode) == (None, 2)
    origin = {
        "uri": link["uri"],
        "exchange": "events",
        "cluster-name": up.api.get("cluster-name")["name"],
        "vhost": up.vhost,
        "redelivered": False,
    }
    assert first.headers == {"own": 1, "x-received-from": [origin]}
    assert "guest" not in link["uri"]


def test_a_binding_stays_upstream_for_as_long_as_anything_here_needs_it(up, down):
    down.subscribe("events", "first")
    follow(down, up.uri)
    for queue in ("a", "b"):
        down.subscribe("events", "shared", queue)
    (binding, _) = up.await_bindings("events", "first", "shared")
    assert [entry["hops"] for entry in binding["arguments"]["x-bound-from"]] == [1]
    down.channel.queue_unbind("a", "events", "shared")
    down.channel.queue_unbind("inbox", "events", "first")
    up.await_bindings("events", "shared")
    down.channel.queue_delete("b")
    up.await_bindings("events")


def test_a_headers_exchange_matches_upstream_too(up, down):
    down.subscribe("events", "", kind="headers", arguments={"x-match": "all", "colour": "red"})
    follow(down, up.uri)
    for colour in ("blue", "red"):
        publish(up.channel, "", colour.encode(), exchange="events", headers={"colour": colour})
    assert Consumer(down.channel, "inbox").next().body == b"red"


def test_messages_wait_upstream_while_the_link_is_down_and_old_bindings_then_go(up, down):
    down.subscribe("events", "kept")
    down.subscribe("events", "dropped")
    follow(down, up.uri)
    down.set_upstream("up", unreachable(up))
    down.await_links(status="error")
    publish(up.channel, "kept", *numbered(3), exchange="events")
    down.channel.queue_unbind("inbox", "events", "dropped")
    down.set_upstream("up", up.uri)
    down.await_links()
    assert bodies(Consumer(down.channel, "inbox").take(3)) == numbered(3)
    up.await_bindings("events", "kept")
    assert len(up.names("exchanges")) == 1


def test_a_change_over_that_was_cut_short_is_finished(up, down):
    down.subscribe("events", "kept")
    follow(down, up.uri)
    down.set_upstream("up", unreachable(up))
    down.await_links(status="error")
    (queue,) = up.names("queues")
    up.channel.exchange_declare(f"{queue} B", "fanout", internal=True)
    up.channel.exchange_bind(f"{queue} B", "events", "stale")
    down.set_upstream("up", up.uri)
    down.await_links()
    up.await_bindings("events", "kept")
    publish(up.channel, "kept", b"after", exchange="events")
    assert Consumer(down.channel, "inbox").next().body == b"after"


@pytest.mark.parametrize("max_hops", [1, 5])
def test_a_two_way_pair_delivers_each_message_once(up, down, max_hops):
    pair = {up: down, down: up}
    for site, other in pair.items():
        site.subscribe("events", "#")
        follow(site, other.uri, max_hops=max_hops)
    consumers = {site: Consumer(site.channel, "inbox") for site in pair}
    # Whatever a link sent back of one round would arrive ahead of the other side's next message.
    for number, site in enumerate([up, down, up, down]):
        publish(site.channel, "k", b"%d" % number, exchange="events")
        assert [each.next().body for each in consumers.values()] == [b"%d" % number] * 2


@pytest.mark.parametrize("max_hops", [1, 2])
def test_bindings_and_messages_go_as_far_as_max_hops(new_site, max_hops):
    far, middle, near = new_site(), new_site(), new_site()
    middle.subscribe("events", "both")
    near.subscribe("events", "both")
    near.subscribe("events", "near")
    follow(middle, far.uri)
    follow(near, middle.uri, max_hops=max_hops)
    far.await_bindings("events", "both", *["both", "near"] * (max_hops - 1))
    publish(far.channel, "both", b"far", exchange="events")
    await_depth(middle.channel, "inbox", 1)
    publish(middle.channel, "both", b"middle", exchange="events")
    expected = [b"far", b"middle"][-max_hops:]
    assert bodies(Consumer(near.channel, "inbox").take(max_hops)) == expected


def test_the_options_shape_the_queue_upstream(up, down):
    down.subscribe("events", "#")
    options = {"expires": 600_000, "message_ttl": 60_000, "queue_type": "quorum"}
    follow(down, up.uri, exchange="theirs", trust_user_id=True, ack_mode="on-publish", **options)
    cluster = down.api.get("cluster-name")["name"]
    (queue,) = up.api.get(f"queues/{up.vhost}")
    assert queue["name"] == f"federation: theirs -> {cluster}:{down.vhost}:events"
    assert queue["arguments"] == {
        "x-expires": 600_000,
        "x-message-ttl": 60_000,
        "x-internal-purpose": "federation",
        "x-queue-type": "quorum",
    }
    publish(up.channel, "k", b"signed", exchange="theirs", user_id="guest")
    delivery = Consumer(down.channel, "inbox").next()
    assert (delivery.method.exchange, delivery.properties.user_id) == ("events", "guest")


@pytest.mark.parametrize("what", ["policy", "upstream", "exchange", "vhost"])
def test_a_link_that_is_no_longer_wanted_clears_up_after_itself(up, down, what):
    down.subscribe("events", "#")
    follow(down, up.uri)
    paths = {
        "policy": f"policies/{down.vhost}/federate-exchanges",
        "upstream": down.parameter("up"),
        "exchange": f"exchanges/{down.vhost}/events",
        "vhost": f"vhosts/{down.vhost}",
    }
    down.connection.close()
    down.api.call("DELETE", paths[what])
    eventually(lambda: up.names("queues") + up.names("exchanges") == [])


def test_with_cleanup_off_the_queue_collects_messages_for_the_next_link(up, down):
    down.subscribe("events", "#")
    follow(down, up.uri, resource_cleanup_mode="never")
    down.api.call("DELETE", f"policies/{down.vhost}/federate-exchanges")
    down.await_links(0)
    publish(up.channel, "k", b"meanwhile", exchange="events")
    down.federate("^events$", "exchanges")
    assert Consumer(down.channel, "inbox").next().body == b"meanwhile"


def test_a_link_whose_queue_is_deleted_makes_another(up, down):
    down.subscribe("events", "#")
    follow(down, up.uri, reconnect_delay=0)
    up.channel.queue_delete(*up.names("queues"))
    eventually(lambda: up.names("queues"))
    down.await_links()
    publish(up.channel, "k", b"again", exchange="events")
    assert Consumer(down.channel, "inbox").next().body == b"again"


def test_what_waits_upstream_does_not_wait_for_the_bindings(up, down):
    down.subscribe("events", "key")
    follow(down, up.uri)
    down.set_upstream("up", unreachable(up))
    down.await_links(status="error")
    publish(up.channel, "key", b"waiting", exchange="events")
    # It may use its queue, and bind nothing.
    user = up.api.add_user(f"link-{up.vhost}", [], up.vhost, read="^federation: ")
    down.set_upstream("up", up.uri.replace("guest:guest", ":".join(user.auth)))
    assert Consumer(down.channel, "inbox").next().body == b"waiting"
