"""What health checks say of a cluster that starts, loses its majority and shrinks."""

import pytest
import requests

from tests.support.http_api import Api
from tests.support.messaging import await_message, eventually, publish, queue_exists
from tests.support.metadata import channel_on, layout, mirrors_in_sync, names, status
from warrenmq.server.process import port_answers
from warrenmq.testing.nodes import CtlError

QUORUM = {"x-queue-type": "quorum"}
LEADERLESS = "quorum-queues-without-elected-leaders"


def probe(node, path):
    """Without a login."""
    eventually(lambda: port_answers(node.management_port), "the management port")
    return requests.get(f"{node.management_url}/api/health/{path}").status_code


def check(node, path):
    return Api(node).send("GET", f"health/checks/{path}")


def test_probes_follow_the_majority_and_maintenance(start_cluster):
    cluster = start_cluster(2, "cluster_formation.target_cluster_size_hint = 3")
    first, second = cluster
    assert probe(first, "checks/reached-target-cluster-size") == 503
    assert check(first, "node-is-quorum-critical").status_code == 503
    assert check(second, "node-is-quorum-critical").ok
    first.ctl("await_online_quorum_plus_one")

    lenient = cluster.add_node(config="health_checks.require_majority = false")
    assert probe(first, "checks/reached-target-cluster-size") == 200
    eventually(lambda: check(first, "node-is-quorum-critical").ok, "a voter to spare")
    assert probe(first, "ready") == probe(first, "checks/below-node-connection-limit") == 200
    assert check(first, "metadata-store/initialized/with-data").ok
    assert check(first, "protocol-listener/amqp,http").ok
    assert check(first, "protocol-listener/amqp,mqtt").status_code == 503
    first.ctl("drain")
    assert probe(first, "ready") == probe(first, "checks/is-in-service") == 503
    first.ctl("revive")

    second.kill()
    eventually(lambda: not check(first, "node-is-quorum-critical").ok, "the vote to be needed")
    assert check(first, "node-is-quorum-critical").json()["queues"][0]["type"] == "process"
    with pytest.raises(CtlError, match="no majority of the voters would be left"):
        first.ctl("await_online_quorum_plus_one", "--timeout", "1")
    eventually(lambda: probe(first, "ready") == 200, "two of three to be ready")
    with channel_on(lenient) as channel:
        channel.queue_declare("orders", durable=True, arguments=QUORUM)
    assert check(first, f"{LEADERLESS}/all-vhosts/").ok

    lenient.kill()
    eventually(lambda: check(first, "local-alarms").status_code == 503, "the node to notice")
    assert (probe(first, "live"), probe(first, "ready")) == (200, 503)
    assert check(first, "protocol-listener/amqp").status_code == 503
    assert check(first, f"{LEADERLESS}/vhost/%2F/").json()["queues"][0]["name"] == "orders"
    assert check(first, f"{LEADERLESS}/all-vhosts/pattern/^other").ok
    eventually(lambda: not check(first, "metadata-store/initialized").ok, "the store to stop")
    with pytest.raises(CtlError, match="does not reach a majority"):
        first.ctl("check_running")
    with pytest.raises(CtlError, match="1 quorum queues have no leader: 'orders'"):
        first.ctl("check_for_quorum_queues_without_an_elected_leader")

    lenient.start()
    eventually(lambda: probe(first, "ready") == 200, "the node to be ready again")
    first.kill()
    eventually(lambda: status(lenient)["running_nodes"] == [lenient.name], "the other to notice")
    assert probe(lenient, "ready") == 200
    lenient.kill()
    first.start(wait=False)
    assert (probe(first, "live"), probe(first, "ready")) == (200, 503)


def test_a_cluster_shrinks_without_a_loss_or_else_names_it(start_cluster):
    first, second, third = start_cluster(3)
    first.ctl(
        "set_policy", "pin", "^only", f'{{"ha-mode": "nodes", "ha-params": ["{third.name}"]}}'
    )
    with channel_on(third) as channel:
        channel.confirm_delivery()
        channel.queue_declare("only-there", durable=True)
        channel.queue_declare("orders", durable=True, arguments=QUORUM)
        for queue in ("orders", "only-there"):
            publish(channel, queue, b"kept", delivery_mode=2)
        with pytest.raises(CtlError, match=r"only whole copy of 1 .* 'only-there'"):
            third.ctl("decommission")
        assert channel.queue_declare("only-there", passive=True)
    third.ctl("stop_app")
    with pytest.raises(CtlError, match="'only-there'"):
        third.ctl("decommission")
    third.ctl("start_app")
    first.ctl("clear_policy", "pin")
    third.ctl("decommission")
    third.ctl("decommission")
    assert status(first)["disk_nodes"] == names([first, second])
    eventually(lambda: len(layout(first)[1]) == 1, "one voter")
    voter, other = (first, second) if layout(first)[1] == [first.name] else (second, first)
    assert mirrors_in_sync(first) == {"only-there": 0, "orders": 1}
    with channel_on(first) as channel:
        assert await_message(channel, "only-there").body == b"kept"
        channel.queue_delete("only-there")

    with channel_on(other) as channel:
        channel.queue_declare("doomed", durable=True)
    other.stop()
    line = "queue 'doomed' in vhost '/': deleted\n"
    assert voter.ctl("-q", "forget_cluster_node", "--dry-run", other.name) == line
    assert voter.ctl("-q", "forget_cluster_node", other.name) == line
    with channel_on(voter) as channel:
        assert await_message(channel, "orders").body == b"kept"
        assert not queue_exists(channel.connection, "doomed")
    with pytest.raises(CtlError, match="the only node of its cluster"):
        voter.ctl("decommission")
