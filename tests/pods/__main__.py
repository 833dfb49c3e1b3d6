"""Install the Helm chart, put its pods through restarts, wipes, scaling and the loss of a zone
under load, and check what its clients saw.

Helm, the API server, the controllers and the scheduler are the real ones. The drill plays the
kubelets and DNS. It needs Linux, iproute2, bubblewrap, etcd, helm and Kubernetes' server programs,
but not root. Its network is its own, with no way out.
"""

import argparse
import secrets
import shutil
import sys
import tempfile
from pathlib import Path

from tests.chaos.hosts import enter_sandbox
from tests.pods.drill import STORIES, PodDrill

TOOLS = [
    *("bwrap", "nsenter", "etcd", "helm"),
    *("kube-apiserver", "kube-controller-manager", "kube-scheduler"),
]


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.pods", description=__doc__)
    parser.add_argument("--stories", nargs="+", choices=list(STORIES), default=list(STORIES))
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="of addresses")
    parser.add_argument("--rate", type=float, default=5, help="messages a second per publisher")
    parser.add_argument("--keep", action="store_true", help="keep the logs of a drill that passes")
    arguments = parser.parse_args()
    if arguments.rate <= 0:
        parser.error("--rate must be above zero")
    return arguments


def main():
    arguments = parse_arguments()
    enter_sandbox("tests.pods", TOOLS)
    folder = Path(tempfile.mkdtemp(prefix="warrenmq-pods-"))
    print(f"Seed {arguments.seed}. Logs, data and the clients' history: {folder}", flush=True)
    try:
        problems = PodDrill(folder, arguments.seed, arguments.rate).run(arguments.stories)
    except KeyboardInterrupt:
        problems = ["interrupted"]
    if problems:
        sys.exit("\n".join(["FAILED:", *problems, f"See {folder}"]))
    print("Passed: nothing confirmed was lost, and no step needed an operator.")
    if not arguments.keep:
        shutil.rmtree(folder, ignore_errors=True)


main()
