"""What operators and clients see of a queue whose work keeps failing."""

import os

import pika
import pytest

from tests.support.http_api import Api
from tests.support.messaging import drain, eventually, numbered, publish
from tests.support.metadata import channel_on
from tests.support.operating import run_ctl_in_process
from warrenmq.core.catalog.machines import core_number
from warrenmq.testing.disposable import disposable_cluster

# Python imports this at its start. It plants a bug in the work of any queue under the policy.
BUG = """
from warrenmq.core.members.placing import Placer

wanted = Placer.wanted

def buggy(placer, queue, placement):
    if placer._catalog.settings_of(queue).max_length == 666:
        raise ZeroDivisionError("a planted bug")
    return wanted(placer, queue, placement)

Placer.wanted = buggy
"""


@pytest.mark.parametrize("cores", [1, 2])
def test_a_poison_policy_suspends_its_queue_until_it_is_cleared(tmp_path, cores):
    (tmp_path / "sitecustomize.py").write_text(BUG)
    path = os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])])
    # Not through a fixture, which would fail the test for the traceback.
    with disposable_cluster(0) as cluster:
        node = cluster.add_node(environment={"PYTHONPATH": path}, cores=cores)
        api = Api(node)
        with channel_on(node) as channel:
            channel.confirm_delivery()
            channel.queue_declare("q", durable=True)
            # Leave it on the last core.
            for spare in range(10):
                if core_number(api.get("queues/%2F/q")["node"]) == cores:
                    break
                channel.queue_delete("q")
                channel.queue_declare(f"spare-{spare}", durable=True)
                channel.queue_declare("q", durable=True)
            assert core_number(api.get("queues/%2F/q")["node"]) == cores
            publish(channel, "q", *numbered(3))
        api.put("policies/%2F/poison", pattern="^q$", definition={"max-length": 666})
        eventually(lambda: api.get("queues/%2F/q")["state"] == "suspended", "a suspension")
        assert "suspended" in run_ctl_in_process(node, "list_queues", "state").stdout
        assert "a planted bug" in run_ctl_in_process(node, "check_virtual_hosts").stderr
        assert "a planted bug" in run_ctl_in_process(node, "status").stdout
        why = run_ctl_in_process(node, "why", "q").stdout
        assert "The queue is suspended" in why
        assert "a planted bug" in why
        assert api.send("GET", "health/checks/virtual-hosts").json()["virtual-hosts"] == ["/"]
        assert run_ctl_in_process(node, "check_running").returncode == 0
        api.get("aliveness-test/%2F")
        refusal = pytest.raises(pika.exceptions.ChannelClosedByBroker, match="is suspended")
        with channel_on(node) as channel, refusal:
            channel.basic_get("q")
        api.call("DELETE", "policies/%2F/poison")
        eventually(lambda: api.get("queues/%2F/q")["state"] == "running", "the queue to return")
        api.get("health/checks/virtual-hosts")
        with channel_on(node) as channel:
            assert drain(channel, "q") == numbered(3)
