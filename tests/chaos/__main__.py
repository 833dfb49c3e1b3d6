"""Kill, freeze, partition and slow a real cluster under load, then check what its clients saw.

It needs Linux, iproute2, a C compiler and etcd, but not root. Its network is its own, with no way
out. The fault `delay` also needs VDE (Debian's vde-switch and vde-wirefilter) and /dev/net/tun.
"""

import argparse
import secrets
import shutil
import sys
import tempfile
from pathlib import Path

from tests.chaos.drill import Drill
from tests.chaos.faults import CORE_FAULTS, FAULTS
from tests.chaos.hosts import HOSTNAMES, enter_sandbox

# From too short to be noticed, to well past the time that it takes to suspect a node or a disk.
FAULT_S = (0.3, 1.5, 2.5, 4, 6, 9, 12)


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--minutes", type=float, default=3)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="of the faults")
    parser.add_argument("--nodes", nargs="+", choices=["disc", "ram"], default=["disc"] * 3)
    parser.add_argument("--faults", nargs="+", choices=list(FAULTS))
    parser.add_argument(
        "--cores", nargs="+", type=int, choices=range(1, 9), default=[], help="of each node in turn"
    )
    parser.add_argument("--lasting", nargs="+", type=float, default=FAULT_S, metavar="SECONDS")
    parser.add_argument("--rate", type=float, default=15, help="messages a second per publisher")
    parser.add_argument("--keep", action="store_true", help="keep the logs of a drill that passes")
    arguments = parser.parse_args()
    if not 3 <= len(arguments.nodes) <= len(HOSTNAMES) or arguments.nodes.count("disc") < 2:
        parser.error("--nodes takes three to five nodes, at least two of them disc nodes")
    if arguments.rate <= 0:
        parser.error("--rate must be above zero")
    has_cores = any(count > 1 for count in arguments.cores[: len(arguments.nodes)])
    arguments.faults = arguments.faults or [f for f in FAULTS if has_cores or f not in CORE_FAULTS]
    if "kill_core" in arguments.faults and not has_cores:
        parser.error("kill_core needs --cores")
    return arguments


def main():
    arguments = parse_arguments()
    delay_tools = ["vde_switch", "wirefilter"] if "delay" in arguments.faults else []
    enter_sandbox("tests.chaos", ["ps", "cc", "etcd", *delay_tools])
    folder = Path(tempfile.mkdtemp(prefix="warrenmq-chaos-"))
    print(f"Seed {arguments.seed}. Logs, data and the clients' history: {folder}", flush=True)
    drill = Drill(folder, arguments.nodes, arguments.seed, arguments.rate, arguments.cores)
    try:
        problems = drill.run(arguments.minutes, arguments.faults, arguments.lasting)
    except KeyboardInterrupt:
        problems = ["interrupted"]
    for host in drill.hosts:
        if host.running:
            host.end()
    if problems:
        sys.exit("\n".join(["FAILED:", *problems, f"See {folder}"]))
    print("Passed: nothing confirmed was lost, and the cluster healed by itself each time.")
    if not arguments.keep:
        shutil.rmtree(folder, ignore_errors=True)


main()
