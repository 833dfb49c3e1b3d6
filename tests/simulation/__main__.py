"""Runs many seeds, or replays one and tells its story."""

import argparse
import gc
import logging
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from tests.simulation.random_run import RandomRun
from tests.simulation.stream_run import StreamRun


def try_seed(story, seed):
    """What went wrong, if anything, and how much happened."""
    logging.disable()
    # A world is garbage only once its seed is over, so collecting more often finds little.
    gc.set_threshold(100_000)
    try:
        checker = story(seed).run()
    except Exception as error:
        return f"seed {seed}: {type(error).__name__}: {str(error)[:200]}", 0, 0
    return None, len(checker.sent), checker.promotions


def replay(story, seed):
    logging.basicConfig(level=logging.INFO, format="           %(message)s", stream=sys.stdout)
    story(seed, narrate=print).run()
    print(f"seed {seed} passes")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--seeds", type=int, default=10_000, help="how many to run")
    parser.add_argument("--first", type=int, default=0, help="the first of them")
    parser.add_argument("--replay", type=int, metavar="SEED")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument("--failures", type=int, default=10, help="stop after this many")
    parser.add_argument("--streams", action="store_true", help="a stream in place of queues")
    options = parser.parse_args()
    story = StreamRun if options.streams else RandomRun
    if options.replay is not None:
        return replay(story, options.replay)
    started = time.monotonic()
    passed = failed = messages = promotions = 0
    with ProcessPoolExecutor(options.workers) as pool:
        seeds = range(options.first, options.first + options.seeds)
        for failure, sent, promoted in pool.map(partial(try_seed, story), seeds, chunksize=10):
            messages, promotions = messages + sent, promotions + promoted
            passed += failure is None
            if failure is not None:
                print(failure, flush=True)
                failed += 1
                if failed == options.failures:
                    pool.shutdown(cancel_futures=True)
                    break
    seconds = time.monotonic() - started
    print(f"{messages} messages and {promotions} changes of leader, in {seconds:.0f} s")
    print(f"{passed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
