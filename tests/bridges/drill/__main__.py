"""Carry numbered, confirmed traffic over links to and from RabbitMQ, through every fault.

Three real nodes and one RabbitMQ run on loopback. All the links run at once. Each must carry on
after any fault and, if it can, while one of our nodes is away. None may lose anything.
"""

import argparse
import sys
import time
from contextlib import ExitStack, contextmanager
from functools import partial

from benchmarks.brokers import is_whole
from tests.bridges.drill.cases import CASES
from tests.bridges.drill.federation import check_two_way_pair
from tests.bridges.drill.stage import staged
from tests.bridges.drill.traffic import NumberedTraffic
from tests.support.messaging import eventually

PATIENCE_S = 120
# Long enough for a backlog to form, and for reconnecting to fail.
OUTAGE_S = 3


@contextmanager
def our_node(stage, index, fail, mend):
    node = stage.ours.nodes[index]
    # RabbitMQ would wait a minute for a frozen node's greeting before it tried the next.
    stage.ours.proxies[index].refuse()
    getattr(node, fail)()
    yield True
    getattr(node, mend)()
    stage.ours.proxies[index].heal()
    eventually(lambda: is_whole(stage.ours.nodes), "the cluster to heal", PATIENCE_S)


@contextmanager
def their_node(stage):
    server = stage.theirs.nodes[0].server
    server.kill()
    yield False
    server.start()
    server.wait_until_ready()


@contextmanager
def cut_network(stage):
    for proxy in stage.proxies:
        proxy.cut()
    yield False
    for proxy in stage.proxies:
        proxy.heal()


@contextmanager
def silent_network(stage):
    for proxy in stage.proxies:
        proxy.silence()
    yield True


# Each yields whether the links must carry on while it lasts. Every node of ours is killed in
# turn, so each link's own is among them.
FAULTS = {
    **{
        f"our node {index + 1} is killed": partial(our_node, index=index, fail="kill", mend="start")
        for index in range(3)
    },
    **{
        f"our node {index + 1} freezes": partial(our_node, index=index, fail="freeze", mend="thaw")
        for index in range(3)
    },
    "our node 1 stops": partial(our_node, index=0, fail="stop", mend="start"),
    "RabbitMQ is killed": their_node,
    "the network is cut": cut_network,
    "the connections fall silent": silent_network,
}


def await_progress(traffic):
    """Until each link has carried a message that is not yet confirmed."""
    goals = {name: each.newest_confirmed() + 1000 for name, each in traffic.items()}
    for name, each in traffic.items():
        eventually(lambda e=each, n=name: e.newest_arrived() > goals[n], name, PATIENCE_S)


def strike(stage, traffic, title, fault):
    started = time.monotonic()
    with fault(stage) as carries_on:
        if carries_on:
            await_progress({name: each for name, each in traffic.items() if each.fails_over})
        else:
            time.sleep(OUTAGE_S)
    await_progress(traffic)
    print(f"{title}: every link flows again after {time.monotonic() - started:.0f} s", flush=True)


def run(stage, names, faults, rate):
    """Returns what went wrong."""
    problems = []
    with ExitStack() as stack:
        traffic = {
            name: stack.enter_context(NumberedTraffic(CASES[name](stage, name), rate))
            for name in names
        }
        try:
            await_progress(traffic)
            for title, fault in faults:
                strike(stage, traffic, title, fault)
            for each in traffic.values():
                each.stop_publishing()
            eventually(
                lambda: not any(each.missing() for each in traffic.values()),
                "every confirmed message",
                PATIENCE_S,
            )
        except AssertionError as failure:
            problems.append(str(failure))
    for name, each in traffic.items():
        figures = (len(each.confirmed), len(each.missing()), each.repeats())
        print("{}: {} confirmed, {} missing, {} repeated".format(name, *figures))
    logs = {node.name: node.log() for node in stage.ours.nodes}
    problems += [f"{name} logged a traceback" for name, log in logs.items() if "Traceback" in log]
    if problems:
        print(*(f"--- {name}\n{log[-6000:]}" for name, log in logs.items()), sep="\n")
    return problems


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.bridges.drill", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES), metavar="CASE")
    parser.add_argument("--faults", default="", help="only those with this text in their titles")
    parser.add_argument("--rounds", type=int, default=1, help="of all the faults")
    parser.add_argument("--rate", type=int, default=1000, help="messages a second, for each link")
    options = parser.parse_args()
    faults = [(title, fault) for title, fault in FAULTS.items() if options.faults in title]
    if not faults:
        parser.error(f"the faults are: {'; '.join(FAULTS)}")
    with staged() as stage:
        stage.ours.ctl("set_cluster_name", "ours")
        if any("federated" in name for name in options.only):
            check_two_way_pair(stage)
        problems = run(stage, options.only, faults * options.rounds, options.rate)
    print(*problems or ["Nothing was lost."], sep="\n")
    sys.exit(bool(problems))


main()
