"""Kill and drain a node that leads queues, and check that clients elsewhere see only a pause.

Three real nodes run on loopback. The first is struck each time, and has no clients.
"""

import argparse
import statistics
import time
from collections import defaultdict
from contextlib import contextmanager

from tests.chaos import history
from tests.chaos.workload import HOLD_S, Workload
from tests.support.messaging import eventually
from tests.support.metadata import channel_on
from warrenmq.testing.disposable import disposable_cluster

HEAL_S = 60
SINGLE_ACTIVE = {"x-single-active-consumer": True}
KINDS = {
    "shared": {},
    "single": SINGLE_ACTIVE,
    "quorum": SINGLE_ACTIVE | {"x-queue-type": "quorum"},
}
# Three of each kind, so that rebalancing gives every node one.
QUEUES = {f"{kind}-{number}": KINDS[kind] for kind in KINDS for number in range(3)}


@contextmanager
def kill(node):
    node.kill()
    yield
    node.start()


@contextmanager
def drain(node):
    node.ctl("drain")
    yield
    node.ctl("revive")


class Failovers:
    def __init__(self, cluster, rate):
        self.victim, *self.survivors = cluster
        self.workload = Workload(rate)
        # By fault and kind of event, the longest pause at each strike.
        self.pauses = defaultdict(list)

    def run(self, kills, drains):
        """Returns what went wrong."""
        problems = []
        with self.workload:
            try:
                self._start_clients()
                for turn in range(max(kills, drains)):
                    for fault in [kill] * (turn < kills) + [drain] * (turn < drains):
                        self._strike(fault)
            except AssertionError as failure:
                problems.append(str(failure))
            events = self.workload.finish(HEAL_S)
        self._report(events)
        single_active = {queue for queue, arguments in QUEUES.items() if arguments}
        problems += history.violations(events, shared=QUEUES.keys() - single_active)
        problems += history.disturbances(events, single_active)
        nodes = [self.victim, *self.survivors]
        return problems + [f"{n.name} logged a traceback" for n in nodes if "Traceback" in n.log()]

    def _start_clients(self):
        self.victim.ctl("set_policy", "mirrored", "^(shared|single)", '{"ha-mode": "all"}')
        with channel_on(self.victim) as channel:
            for queue, arguments in QUEUES.items():
                channel.queue_declare(queue, durable=True, arguments=arguments)
        for queue in QUEUES:
            for node in self.survivors:
                self.workload.publish(node, queue)
                self.workload.consume(node, queue)

    def _strike(self, fault):
        led = self._led_by_victim()
        self.workload.await_confirms(HEAL_S)
        first_event, started = len(self.workload.events), time.monotonic()
        with fault(self.victim):
            self.workload.await_confirms(HEAL_S)
            # What was held through the failover is acknowledged, and what it held back delivered.
            due = set(self.workload.confirmed)
            eventually(lambda: due <= self.workload.settled, "deliveries", HEAL_S + HOLD_S)
            events, ended = self.workload.events[first_event:], time.monotonic()
        nodes = [node.name for node in self.survivors]
        confirms = max(history.longest_pause(events, q, nodes, started, ended) for q in led)
        # All nodes count as one, since a single active consumer is on only one of them.
        events = [event._replace(node="") for event in events]
        deliveries = max(
            history.longest_pause(events, q, [""], started, ended, "delivered") for q in led
        )
        self.pauses[fault.__name__, "confirms"].append(confirms)
        self.pauses[fault.__name__, "deliveries"].append(deliveries)
        outcome = f"confirms paused {confirms:.2f} s, deliveries {deliveries:.2f} s"
        print(f"{time.strftime('%T')} {fault.__name__}: {outcome}", flush=True)

    def _led_by_victim(self):
        """One queue of each kind at least, with all its mirrors in sync."""

        def is_whole():
            return all(len(row["synchronised_mirrors"]) == 2 for row in self._queues())

        def kinds_led():
            return {queue.partition("-")[0] for queue in self._led()}

        eventually(is_whole, "whole mirrors", HEAL_S)
        for kind in set(KINDS) - kinds_led():
            self.survivors[0].ctl("rebalance", "--queue-pattern", f"^{kind}")
        assert kinds_led() == set(KINDS), f"{self.victim.name} leads only {self._led()}"
        return self._led()

    def _led(self):
        return [row["name"] for row in self._queues() if row["leader"] == self.victim.name]

    def _queues(self):
        return self.survivors[0].ctl_json("list_queues", "name", "leader", "synchronised_mirrors")

    def _report(self, events):
        print(f"\n{'fault':<6} {'pause in':<10} {'times':>5} {'median':>8} {'longest':>8}")
        for (fault, kind), pauses in self.pauses.items():
            figures = f"{statistics.median(pauses):6.2f} s {max(pauses):6.2f} s"
            print(f"{fault:<6} {kind:<10} {len(pauses):>5} {figures}")
        delivered = sum(event.kind in ("delivered", "redelivered") for event in events)
        print(f"\nMessages: {len(self.workload.confirmed):,} confirmed, {delivered:,} delivered")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos.failovers", description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--drains", type=int, default=20)
    parser.add_argument("--rate", type=float, default=40, help="messages a second per publisher")
    arguments = parser.parse_args()
    if arguments.rate <= 0:
        parser.error("--rate must be above zero")
    with disposable_cluster(3) as cluster:
        if problems := Failovers(cluster, arguments.rate).run(arguments.kills, arguments.drains):
            # An exception is given the nodes' logs.
            raise AssertionError("\n".join(problems))
    print(
        "Passed: nothing was lost, repeated or marked redelivered, and no active consumer changed."
    )


if __name__ == "__main__":
    main()
