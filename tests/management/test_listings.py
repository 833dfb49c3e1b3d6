"""Paging, sorting, columns and rates."""

import psutil
import pytest

from tests.support.http_api import eventually, quoted


@pytest.fixture
def queues(api, vhost, channel):
    channel.confirm_delivery()
    for name, length in (("alpha", 2), ("beta", 10), ("gamma", 0)):
        channel.queue_declare(name)
        for _ in range(length):
            channel.basic_publish("", name, b"x")
    return f"queues/{vhost}"


def test_pages_sorted_by_a_figure_from_another_node(api, queues):
    query = "page_size=2&sort=messages&sort_reverse=true&columns=name,message_stats.publish"
    assert api.get(f"{queues}?page=1&{query}") == {
        "items": [
            {"name": "beta", "message_stats": {"publish": 10}},
            {"name": "alpha", "message_stats": {"publish": 2}},
        ],
        "page": 1,
        "page_size": 2,
        "page_count": 2,
        "item_count": 2,
        "filtered_count": 3,
        "total_count": 3,
    }
    assert api.get(f"{queues}?page=2&{query}")["items"] == [{"name": "gamma"}]
    assert api.send("GET", f"{queues}?page=3&{query}").json()["error"] == "page_out_of_range"


def test_names_are_matched_as_text_or_as_a_pattern(api, queues):
    assert api.get(f"{queues}?name=ET&columns=name") == [{"name": "beta"}]
    assert api.get(f"{queues}?name=^.a&use_regex=true&columns=name") == [{"name": "gamma"}]


def test_a_pattern_that_would_stall_the_node_is_refused(api, vhost):
    api.put(f"queues/{vhost}/{'a' * 60}")
    reply = api.send("GET", f"queues/{vhost}?use_regex=true&name={quoted('(a+)+[bc]')}")
    assert reply.status_code == 400 and "too long" in reply.json()["reason"]


@pytest.mark.parametrize("name", ["a/b", "%2F", "50%", "{x} + é?", "<img src=x>", "bindings"])
def test_any_name_makes_the_round_trip(api, vhost, name):
    path = f"queues/{vhost}/{quoted(name)}"
    api.put(path)
    assert api.get(path)["name"] == name
    between = f"bindings/{vhost}/e/amq.direct/q/{quoted(name)}"
    for arguments in ({}, {"n": 1}):
        api.post(between, routing_key=name, arguments=arguments)
    keys = {binding["properties_key"] for binding in api.get(between)}
    assert len(keys) == 2
    for key in keys:
        api.call("DELETE", f"{between}/{quoted(key)}")
    assert api.get(between) == []


def test_rates_and_samples_follow_the_traffic(api, vhost, channel):
    channel.queue_declare("busy")
    channel.basic_consume("busy", lambda *_: None, auto_ack=True)

    def stats_once_moving():
        channel.basic_publish("", "busy", b"x")
        queue = api.get(f"queues/{vhost}/busy?msg_rates_age=60&msg_rates_incr=1")
        details = queue.get("message_stats", {}).get("deliver_get_details")
        return details and details["rate"] > 0 and len(details["samples"]) > 1 and queue

    queue = eventually(stats_once_moving)
    newest, *_, oldest = queue["message_stats"]["publish_details"]["samples"]
    assert newest["timestamp"] > oldest["timestamp"]
    assert newest["sample"] == queue["message_stats"]["publish"] >= oldest["sample"]
    assert [each["channel_details"]["user"] for each in queue["consumer_details"]] == ["guest"]
    assert api.get(f"exchanges/{vhost}/amq.default")["message_stats"]["publish_in"] > 0
    assert api.get("overview")["message_stats"]["publish"] > 0


def test_a_queue_is_led_by_the_node_that_is_named(api, shared, vhost):
    api.put(f"policies/{vhost}/ha", pattern="^ha", definition={"ha-mode": "all"})
    first, second = (node.name for node in shared)
    for name in ("alone", "ha"):
        api.put(f"queues/{vhost}/{name}", node=second)
        api.publish(vhost, name, "x")
    columns = "node,messages,slave_nodes,synchronised_slave_nodes"
    assert api.get(f"queues/{vhost}?columns={columns}") == [
        {"node": second, "messages": 1},
        {
            "node": second,
            "messages": 1,
            "slave_nodes": [first],
            "synchronised_slave_nodes": [first],
        },
    ]


def test_the_api_and_warrenctl_name_the_single_active_consumer(api, vhost, channel):
    channel.queue_declare("plain")
    channel.queue_declare("single", arguments={"x-single-active-consumer": True})
    for queue, tag in (("plain", "any"), ("single", "first"), ("single", "second")):
        channel.basic_consume(queue, print, consumer_tag=tag)
    expected = [("any", True, "up"), ("first", True, "single_active"), ("second", False, "waiting")]
    columns = ("consumer_tag", "active", "activity_status")
    for rows in (
        api.get(f"consumers/{vhost}"),
        api.node.ctl_json("list_consumers", "-p", vhost, *columns),
    ):
        assert sorted(tuple(row[name] for name in columns) for row in rows) == expected


def test_listings_open_no_connection_between_nodes(shared, api, queues):
    def sockets():
        """A connection that has been closed is still listed for a minute."""
        ports = {node.cluster_port for node in shared}
        ends = [(each.laddr, each.raddr) for each in psutil.net_connections("tcp") if each.raddr]
        return {pair for pair in ends if any(end.port in ports for end in pair)}

    before = sockets()
    for path in (queues, "connections", "channels", "consumers", "overview"):
        assert "X-Unreachable-Nodes" not in api.send("GET", path).headers
    assert shared[1].name in {each["node"] for each in api.get("connections")}
    assert before and sockets() <= before
