"""Shovels and federation upstreams end up on one side. The drill runs these on RabbitMQ too."""

import pytest

from tests.migration.following import await_binding, following
from tests.migration.migrating import INCOMPLETE, between, migrate
from tests.support.http_api import Api
from tests.support.messaging import Consumer, bodies, eventually, numbered, publish
from tests.support.metadata import channel_on

HAND_OVER = "--hand-over-links"


@pytest.fixture
def far(target, vhost):
    """A vhost that stands for a third broker: its name, its URI and a channel."""
    name = f"{vhost}-far"
    Api(target).put(f"vhosts/{name}")
    with channel_on(target, name) as channel:
        yield name, target.url.removesuffix("%2F") + name, channel
    for each in (vhost, name):
        Api(target).send("DELETE", f"vhosts/{each}")


def links_on(node, vhost):
    return {each["name"] for each in Api(node).get("parameters") if each["vhost"] == vhost}


def await_running(node, path):
    def runs():
        return [row.get("state") or row["status"] for row in Api(node).get(path)] == ["running"]

    eventually(runs, path, 60)


def test_links_move_over_and_back_and_never_double_a_message(source, target, vhost, old, far):
    name, uri, remote = far
    api = Api(source)
    # Clusters of one name would share their queue at the upstream.
    Api(target).put("cluster-name", name="new-site")
    old.queue_declare("inbox", durable=True)
    old.exchange_declare("feed", "fanout", durable=True)
    old.queue_bind("inbox", "feed")
    remote.exchange_declare("feed", "fanout", durable=True)
    shovel = {"src-uri": uri, "src-exchange": "amq.fanout", "src-exchange-key": ""}
    shovel |= {"dest-uri": f"amqp:///{vhost}", "dest-queue": "inbox"}
    api.put(f"parameters/shovel/{vhost}/pull", value=shovel)
    api.put(f"parameters/federation-upstream/{vhost}/up", value={"uri": uri})
    api.put(f"policies/{vhost}/fed", pattern="^feed$", definition={"federation-upstream": "up"})
    for path in ("shovels", "federation-links"):
        await_running(source, f"{path}/{vhost}")
    inbox = Consumer(old, "inbox", auto_ack=True)

    for options, new_home, old_home in (((), target, source), (("--back",), source, target)):
        with following(source, target, vhost, HAND_OVER, *options):
            assert (links_on(new_home, vhost), links_on(old_home, vhost)) == ({"pull", "up"}, set())
            for exchange in ("amq.fanout", "feed"):
                await_binding(target, name, exchange)
                publish(remote, "", *numbered(20), exchange=exchange)
                assert bodies(inbox.take_exactly(20)) == numbered(20)


def test_links_stay_where_they_run_unless_the_user_asks(source, target, vhost, far):
    _, uri, _ = far
    shovel = {"src-uri": uri, "src-queue": "out", "dest-uri": uri, "dest-queue": "in"}
    Api(source).put(f"parameters/shovel/{vhost}/pull", value=shovel)
    Api(source).put(f"parameters/federation-upstream/{vhost}/up", value={"uri": uri})

    once = migrate(*between(source, target), "--vhost", vhost, status=INCOMPLETE)
    with following(source, target, vhost) as run:
        run.finish(INCOMPLETE)

    for output in (once.partition("Left on the source:")[2], run.output.partition("Finished.")[2]):
        for link in ("shovel 'pull'", "federation-upstream 'up'"):
            assert f"{link} in vhost '{vhost}': it keeps running where it is" in output
    assert (links_on(source, vhost), links_on(target, vhost)) == ({"pull", "up"}, set())


def test_a_single_run_hands_links_over_but_for_those_that_it_cannot(source, target, vhost, far):
    _, uri, _ = far
    shovel = {"src-uri": uri, "src-queue": "out", "dest-uri": uri, "dest-queue": "in"}
    values = {"plain": shovel, "finite": shovel | {"src-delete-after": 5}, "clash": shovel}
    for name, value in values.items():
        Api(source).put(f"parameters/shovel/{vhost}/{name}", value=value)
    Api(target).put(f"vhosts/{vhost}")
    Api(target).put(f"parameters/shovel/{vhost}/clash", value=shovel | {"dest-queue": "other"})

    output = migrate(*between(source, target), "--vhost", vhost, HAND_OVER, status=INCOMPLETE)

    assert f"Handed over shovel 'plain' in vhost '{vhost}'" in output
    assert "it ends by itself" in output and "the target has another of that name" in output
    assert links_on(source, vhost) == {"finite", "clash"}
    assert links_on(target, vhost) == {"plain", "clash"}
