"""Definitions that are large, or slow to match, on real nodes and a real etcd."""

import json

from tests.support.http_api import Api
from warrenmq.testing.nodes import LocalCluster

RUNAWAY = r"^(\w+\.?)+\.dlq$"
NAMES = [f"billing.invoice_created.notification_service.{end}" for end in ("retry", "dlq.old")]


def test_a_runaway_policy_and_a_large_deletion_outlive_a_restart(watched, tmp_path):
    binding = {"vhost": "big", "source": "amq.topic", "destination_type": "queue"}
    definitions = {
        "vhosts": [{"name": "big"}],
        "policies": [{"vhost": "/", "name": "p", "pattern": RUNAWAY, "definition": {"expires": 9}}],
        "queues": [
            *({"vhost": "/", "name": name, "durable": True} for name in NAMES),
            *({"vhost": "big", "name": f"q{n}", "durable": True} for n in range(200)),
        ],
        "bindings": [
            binding | {"destination": f"q{n % 200}", "routing_key": f"k{n}"} for n in range(3_000)
        ],
    }
    path = tmp_path / "definitions.json"
    path.write_text(json.dumps(definitions))
    with watched(LocalCluster(tmp_path / "cluster", 3)) as cluster:
        cluster[0].ctl("import_definitions", str(path))
        assert len(Api(cluster[1]).get("definitions")["bindings"]) == 3_000
        cluster[2].ctl("delete_vhost", "big")
        assert [vhost["name"] for vhost in Api(cluster[2]).get("vhosts")] == ["/"]
        cluster.stop()
        cluster.start()
        for node in cluster:
            assert Api(node).get("definitions")["bindings"] == []
            queues = Api(node).get("queues")
            assert {queue["name"]: queue.get("policy") for queue in queues} == dict.fromkeys(NAMES)
        assert any("too many steps" in node.log() for node in cluster)
