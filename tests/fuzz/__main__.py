"""Runs each target for a while, or replays one case."""

import argparse
import sys
import time

from tests.fuzz.targets import TARGETS, run_case

FAILURES_MAX = 5


def fuzz(name, first, seconds):
    deadline = time.monotonic() + seconds
    seed, failures = first, 0
    while time.monotonic() < deadline and failures < FAILURES_MAX:
        try:
            run_case(name, seed)
        except Exception as error:
            print(f"--target {name} --replay {seed}: {error!r:.200}", flush=True)
            failures += 1
        seed += 1
    print(f"{name}: seeds {first} to {seed - 1}, {failures} failed", flush=True)
    return failures


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("--target", action="append", choices=TARGETS, help="default: all")
    parser.add_argument("--seconds", type=float, default=30, help="for each target")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--replay", type=int, metavar="SEED")
    options = parser.parse_args()
    names = options.target or list(TARGETS)
    if options.replay is None:
        return 1 if sum(fuzz(name, options.first, options.seconds) for name in names) else 0
    for name in names:
        run_case(name, options.replay)
        print(f"{name}: seed {options.replay} passes")
    return 0


if __name__ == "__main__":
    sys.exit(main())
