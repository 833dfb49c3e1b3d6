"""What a pod asks of Kubernetes: its zone before it starts, and why it is being stopped.

python hooks.py zone NODE LABEL FILE
python hooks.py stop STATEFULSET GRACE_SECONDS
"""

import json
import os
import ssl
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Final
from urllib.error import HTTPError
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener

SERVICE_ACCOUNT: Final = Path("/var/run/secrets/kubernetes.io/serviceaccount")
API_TIMEOUT_SECONDS: Final = 5
API_ATTEMPTS: Final = 3
# The ends of the grace period that are kept for the drain, and for the node's own shutdown.
DRAIN_SECONDS: Final = 15
SHUTDOWN_SECONDS: Final = 15
# Nodes that leave together may hand each other a queue at the last moment.
LEAVE_TRIES: Final = 3
# A smaller cluster can never spare a node, so waiting for that is of no use.
SPARES_A_NODE_FROM: Final = 3


def note_zone(node: str, label: str, file: str) -> None:
    try:
        zone = read_object(f"/api/v1/nodes/{node}")["metadata"].get("labels", {}).get(label)
    except OSError as error:
        sys.exit(f"cannot read the Node {node} for its zone (see the value zone.source): {error}")
    Path(file).write_text(f"node_tags.zone = {zone}\n" if zone else "")
    print(f"{node} is in the zone {zone}" if zone else f"{node} has no label {label}, so no zone")


def prepare_to_stop(stateful_set: str, grace_seconds: str) -> None:
    """Kubernetes stops the pod whatever comes of this. A failure shows among the pod's events."""
    deadline = time.monotonic() + int(grace_seconds) - SHUTDOWN_SECONDS
    ordinal = int(os.environ["POD_NAME"].rpartition("-")[2])
    replicas = wanted_replicas(stateful_set)
    # All pods are stopping, so there is nobody to hand over to.
    if replicas == 0:
        return
    if replicas is not None and ordinal >= replicas:
        tries = (warrenctl(deadline, "decommission") for _ in range(LEAVE_TRIES))
        sys.exit(0 if any(tries) else "this node is still a member, and its volume has its data")
    if not is_running():
        return
    waits = ["await_online_quorum_plus_one", "await_online_synchronized_mirror"]
    if replicas is not None and replicas < SPARES_A_NODE_FROM:
        waits = []
    spared = all(warrenctl(deadline - DRAIN_SECONDS, wait) for wait in waits)
    if not (warrenctl(deadline, "drain") and spared):
        sys.exit("stopping, though some queues may have to wait for this node")


def wanted_replicas(stateful_set: str) -> int | None:
    """None if Kubernetes does not say, which is never taken for a scale-down."""
    namespace = (SERVICE_ACCOUNT / "namespace").read_text()
    try:
        scale = read_object(
            f"/apis/apps/v1/namespaces/{namespace}/statefulsets/{stateful_set}/scale"
        )
    except OSError as error:
        print(f"cannot read the scale of {stateful_set}: {error}", file=sys.stderr)
        # An uninstall takes the StatefulSet, and this pod's account and role with it.
        return 0 if isinstance(error, HTTPError) and error.code in (401, 403, 404) else None
    return int(scale["spec"].get("replicas", 0))


def read_object(path: str, attempts: int = API_ATTEMPTS) -> Any:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
    url = f"https://[{host}]:{port}{path}" if ":" in host else f"https://{host}:{port}{path}"
    token = (SERVICE_ACCOUNT / "token").read_text()
    request = Request(url, headers={"Authorization": f"Bearer {token}"})
    tls = ssl.create_default_context(cafile=SERVICE_ACCOUNT / "ca.crt")
    opener = build_opener(ProxyHandler({}), HTTPSHandler(context=tls))
    try:
        with opener.open(request, timeout=API_TIMEOUT_SECONDS) as response:
            return json.load(response)
    except OSError:
        if attempts == 1:
            raise
    time.sleep(1)
    return read_object(path, attempts - 1)


def is_running() -> bool:
    command = ["warrenctl", "--timeout", str(DRAIN_SECONDS), "is_running", "--formatter", "json"]
    answer = subprocess.run(command, stdout=subprocess.PIPE)
    return answer.returncode == 0 and json.loads(answer.stdout)["result"]


def warrenctl(deadline: float, verb: str) -> bool:
    seconds = max(1, int(deadline - time.monotonic()))
    return subprocess.run(["warrenctl", "--timeout", str(seconds), verb]).returncode == 0


if __name__ == "__main__":
    {"zone": note_zone, "stop": prepare_to_stop}[sys.argv[1]](*sys.argv[2:])
