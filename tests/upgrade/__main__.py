"""Upgrade real nodes from the last release under load, and check that nothing is lost."""

import argparse
import logging
from pathlib import Path

from tests.upgrade.releases import last_release
from tests.upgrade.scenarios import SCENARIOS, etcd_upgrade


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.upgrade", description=__doc__)
    parser.add_argument("--release", type=Path, metavar="VENV", help="where it is installed")
    parser.add_argument("--only", nargs="+", choices=list(SCENARIOS), default=list(SCENARIOS))
    parser.add_argument(
        "--etcd", nargs=2, type=Path, metavar=("OLDER", "NEWER"), help="upgrade etcd instead"
    )
    arguments = parser.parse_args()
    # The clients report each connection that a stopped node takes with it.
    logging.disable()
    if arguments.etcd:
        etcd_upgrade(*arguments.etcd)
    else:
        old = last_release(arguments.release)
        for name in arguments.only:
            print(f"==> {SCENARIOS[name].__doc__}", flush=True)
            SCENARIOS[name](old)
    print("Passed: the cluster worked at every stage, and nothing confirmed was lost.")


main()
