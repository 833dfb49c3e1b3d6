"""Upstreams and sets as parameters, who may use them, and the status of their links."""

import pytest
import requests

from tests.support.http_api import eventually, quoted
from tests.support.messaging import Consumer, publish, unique

SET = "federation-upstream-set"


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        ({}, "missing required field `uri`"),
        ({"uri": "http://u:hunter2@host"}, "must start with amqp://"),
        ({"uri": []}, "expected a URI"),
        ({"uri": "amqp://", "ack-mode": "never"}, "ack-mode"),
        ({"uri": "amqp://", "max-hops": -1}, "max-hops"),
        ({"uri": "amqp://", "prefetch-count": "10"}, "prefetch-count"),
        ({"uri": "amqp://", "queue": "q" * 256}, "queue is longer than 255"),
        ({"uri": "amqp://", "colour": "red"}, "unknown field `colour`"),
        ("amqp://u:hunter2@host", "Expected `object`"),
    ],
)
def test_a_bad_upstream_is_refused(up, value, problem):
    reply = up.api.send("PUT", up.parameter("bad"), {"value": value})
    assert reply.status_code == 400
    assert problem in reply.json()["reason"]
    assert "hunter2" not in reply.text


@pytest.mark.parametrize(
    ("name", "value"),
    [("s", {"upstream": "a"}), ("s", [{}]), ("s", [{"upstream": "a", "uri": ""}]), ("all", [])],
)
def test_a_bad_set_is_refused(up, name, value):
    assert up.api.send("PUT", up.parameter(name, SET), {"value": value}).status_code == 400


def test_a_policy_picks_upstreams_by_name_by_set_or_by_pattern(up, down):
    def expect(definition, *links):
        down.federate("^events$", "exchanges", definition)
        eventually(
            lambda: {(x["upstream"], x["upstream_exchange"]) for x in down.links()} == {*links}
        )

    down.subscribe("events", "#")
    for name in ("east", "west"):
        down.set_upstream(name, up.local_uri, exchange=name)
    entries = [{"upstream": "east"}, {"upstream": "east", "exchange": "x"}, {"upstream": "none"}]
    down.api.put(down.parameter("some", SET), value=entries)
    expect({SET: "all"}, ("east", "east"), ("west", "west"))
    expect({SET: "some"}, ("east", "east"), ("east", "x"))
    expect({"federation-upstream-pattern": "^w"}, ("west", "west"))
    expect({"federation-upstream": "none"})
    expect({"federation-upstream": "east"}, ("east", "east"))


def test_what_belongs_to_a_link_or_a_connection_is_not_federated(up, down):
    down.channel.exchange_declare("x-internal", internal=True)
    down.channel.queue_declare("x-private", exclusive=True)
    down.channel.queue_declare("x-link", arguments={"x-internal-purpose": "federation"})
    down.set_upstream("up", up.local_uri)
    down.federate("^x-", "all")
    down.channel.queue_declare("x-later")
    assert [link["queue"] for link in down.await_links()] == ["x-later"]


def test_a_link_that_is_down_says_why_and_never_shows_its_password(node, up, down):
    down.subscribe("events", "#")
    down.set_upstream("up", up.uri.replace(":guest@", ":hunter2@"))
    down.federate("^events$", "exchanges")

    def failed():
        links = down.api.get(f"federation-links/{down.vhost}/state/down")
        return links and links[0]

    link = eventually(failed)
    assert (link["type"], link["exchange"], link["node"]) == ("exchange", "events", node.name)
    assert "ACCESS_REFUSED" in link["error"]
    assert "hunter2" not in f"{link} {node.ctl('federation_status')} {node.log()}"


def test_a_link_is_restarted_by_its_id(node, up, down):
    down.subscribe("events", "#")
    down.set_upstream("up", up.uri)
    down.federate("^events$", "exchanges")
    (link,) = down.await_links()
    assert down.api.get(f"federation-links/{down.vhost}/state/down") == []
    assert link["id"] in [row["id"] for row in node.ctl_json("federation_status")]
    (queue,) = up.names("queues")
    node.ctl("restart_federation_link", link["id"])
    eventually(lambda: up.names("exchanges") == [f"{queue} B"])
    route = f"federation-links/vhost/{down.vhost}/{{}}/{quoted(node.name)}/restart"
    down.api.call("DELETE", route.format(link["id"]))
    eventually(lambda: up.names("exchanges") == [f"{queue} A"])
    assert down.api.send("DELETE", route.format("unknown")).status_code == 404
    elsewhere = route.format(link["id"]).replace(down.vhost, up.vhost)
    assert down.api.send("DELETE", elsewhere).status_code == 404


def test_metrics_count_links_and_their_messages(up, down, metrics_port):
    down.subscribe("events", "#")
    down.set_upstream("up", up.local_uri)
    down.federate("^events$", "exchanges")
    (link,) = down.await_links()
    publish(up.channel, "k", b"one", b"two", exchange="events")
    eventually(lambda: down.links()[0]["forwarded"] == 2)
    text = requests.get(f"http://127.0.0.1:{metrics_port}/metrics/per-object", timeout=90).text
    assert 'rabbitmq_federation_links{status="running"}' in text
    labels = f'id="{link["id"]}",name="events",type="exchange",upstream="up",vhost="{down.vhost}"'
    assert f"warrenmq_federation_link_messages_forwarded_total{{{labels}}} 2.0" in text


def test_an_upstream_is_edited_only_as_it_was_read_and_its_tag_gives_no_password_away(up):
    name, path, tags = unique("maker"), up.parameter("far"), []
    maker = up.api.add_user(name, "policymaker", up.vhost)
    for password in ("one", "two"):
        up.set_upstream("far", up.uri.replace(":guest@", f":{password}@"))
        tags.append([api.send("GET", path).headers["ETag"] for api in (up.api, maker)])
    assert tags[0][1] == tags[1][1]
    value = {"value": {"uri": up.uri}}
    replies = [up.api.send("PUT", path, value, headers={"If-Match": own}) for own, _ in tags]
    assert [reply.status_code for reply in replies] == [412, 204]
    up.api.call("DELETE", f"users/{name}")


def test_a_set_does_not_widen_what_another_user_has_lent(up, down):
    name = unique("maker")
    maker = down.api.add_user(name, "policymaker", down.vhost)
    down.subscribe("events", "#")
    down.set_upstream("up", up.local_uri, exchange="public")
    maker.put(down.parameter("mine", SET), value=[{"upstream": "up", "exchange": "private"}])
    down.federate("^events$", "exchanges", {SET: "mine"})
    (link,) = down.await_links(status="error")
    assert f"refused for user '{name}'" in link["error"]
    assert up.names("queues") == []
    down.api.call("DELETE", f"users/{name}")


def test_a_local_uri_has_the_rights_of_the_user_who_set_it(up, down):
    name = unique("maker")
    maker = down.api.add_user(name, "policymaker", down.vhost, "", "", "")
    upstream = {"value": {"uri": up.local_uri, "reconnect-delay": 0}}
    refusal = maker.send("PUT", down.parameter("up"), upstream)
    assert not refusal.ok
    assert up.vhost in refusal.text

    up.channel.queue_declare("work")
    publish(up.channel, "work", b"secret")
    rights = {"configure": "", "write": "", "read": "^other$"}
    up.api.put(f"permissions/{up.vhost}/{name}", **rights)
    maker.call("PUT", down.parameter("up"), upstream)
    down.channel.queue_declare("work")
    consumer = Consumer(down.channel, "work")
    down.federate("^work$", "queues")
    eventually(lambda: any("refused for user" in x.get("error", "") for x in down.links()))
    assert consumer.poll() == 0
    assert [link["vhost"] for link in maker.get("federation-links")] == [down.vhost]

    up.api.put(f"permissions/{up.vhost}/{name}", **rights | {"read": "^work$"})
    assert consumer.next().body == b"secret"
    down.api.call("DELETE", f"users/{name}")
