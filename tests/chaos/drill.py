"""One fault after another, under load. After each, the cluster must heal with no operator."""

import secrets
import sys
import time
from collections import Counter, defaultdict
from random import Random

from tests.chaos import history
from tests.chaos.devices import Devices
from tests.chaos.faults import FAULTS, await_ready
from tests.chaos.hosts import build_network
from tests.chaos.stream_clients import StreamClients
from tests.chaos.workload import Workload
from tests.support.messaging import eventually
from tests.support.metadata import await_changes, channel_on, has_exchange, mirrors_in_sync, names

HEAL_S = 60
# A mirrored queue must confirm again within this time of its leader's disk hanging.
HUNG_DISK_PAUSE_MAX_S = 10

POLICIES = {
    "everywhere": '{"ha-mode": "all"}',
    "pair": '{"ha-mode": "exactly", "ha-params": 2}',
}
SINGLE_ACTIVE = {"x-single-active-consumer": True}
# "everywhere-hoard" is consumed only at the end, so its messages go through every later fault.
QUEUES = {
    "everywhere": {},
    "everywhere-hoard": {},
    "pair": SINGLE_ACTIVE,
    "quorum": SINGLE_ACTIVE | {"x-queue-type": "quorum"},
    "unmirrored": SINGLE_ACTIVE,
    "stream": {"x-queue-type": "stream", "x-stream-max-segment-size-bytes": 100_000},
}
MQTT_QUEUES = ("amq.mqtt.sessions", "mqtt-subscription-subscriberqos1")
REPORTED = {
    history.AMQP: ("sent", "confirmed", "refused", "delivered", "redelivered", "read"),
    history.STREAM_PROTOCOL: ("sent", "resent", "confirmed", "read", "replayed", "offset stored"),
}


class Drill:
    def __init__(self, folder, kinds, seed, rate, cores=()):
        self.folder = folder
        self.random = Random(seed)
        self.hosts = build_network(folder, kinds, secrets.token_hex(16))
        for host, count in zip(self.hosts, cores, strict=False):
            host.cores = count
        self.workload = Workload(rate)
        self.devices = Devices(self.hosts, rate)
        self.stream_clients = StreamClients(self.hosts, self.workload, "stream")
        self.exchanges = []
        self.pauses = defaultdict(list)
        self.counts = Counter()

    def run(self, minutes, faults, durations_s):
        """Returns what went wrong. Every fault is tried once before any is tried again."""
        self._set_up()
        problems = []
        deadline = time.monotonic() + 60 * minutes
        with self.workload:
            try:
                self._start_clients()
                due = []
                while time.monotonic() < deadline or not self.counts:
                    due = due or self.random.sample(faults, len(faults))
                    self._endure(due.pop(), self.random.choice(durations_s))
                self._check_catalog()
            except AssertionError as failure:
                problems.append(str(failure))
            for host in self.hosts:
                self.workload.consume(host, "everywhere-hoard")
                # What it has on its disk after all the faults must be what was read during them.
                self.workload.read(host, "stream")
            problems += self.devices.finish(HEAL_S)
            problems += self.stream_clients.stop_publishing(HEAL_S)
            events = self.workload.finish(HEAL_S)
            events += self.stream_clients.replay(events, HEAL_S)
        history.save(events, self.folder / "history.jsonl")
        self._report(events)
        problems += history.violations(events, shared={"everywhere"})
        problems += history.replay_violations(events, "stream", names(self.hosts))
        return problems + self._tracebacks()

    def _set_up(self):
        for host in self.random.sample(self.hosts, len(self.hosts)):
            host.start()
        await_ready(self.hosts)
        running = self.hosts[0].ctl_json("cluster_status")["running_nodes"]
        assert running == names(self.hosts), f"only {running} formed a cluster"
        for name, definition in POLICIES.items():
            self.hosts[0].ctl("set_policy", name, f"^{name}", definition)
        for queue, arguments in QUEUES.items():
            with channel_on(self.random.choice(self.hosts)) as channel:
                channel.queue_declare(queue, durable=True, arguments=arguments)

    def _start_clients(self):
        for queue in QUEUES:
            for host in self.hosts:
                self.workload.publish(host, queue)
            if queue == "stream":
                for host in self.hosts:
                    self.workload.read(host, queue)
            elif queue != "everywhere-hoard":
                for host in self.random.sample(self.hosts, 2):
                    self.workload.consume(host, queue)
        self.stream_clients.start()
        self.devices.start(HEAL_S)
        self._await_health()

    def _endure(self, name, lasting_s):
        hosts = self.random.sample(self.hosts, len(self.hosts))
        self.counts[name] += 1
        print(f"{time.strftime('%T')} {name} at {hosts[0].hostname} for {lasting_s:g} s", end=": ")
        sys.stdout.flush()
        first_event, started = len(self.workload.events), time.monotonic()
        with FAULTS[name](hosts, self.random) as serving:
            time.sleep(lasting_s)
            # A change made in the midst of the fault must reach the victim afterwards.
            if serving and lasting_s >= 3:
                self.exchanges.append(await_changes(serving[0]))
            ended = time.monotonic()
        self._await_health()
        outcome = f"whole again in {time.monotonic() - ended:.1f} s"
        if serving:
            events, nodes = self.workload.events[first_event:], [host.name for host in serving]
            pause = history.longest_pause(events, "everywhere", nodes, started, time.monotonic())
            self.pauses[name].append(pause)
            outcome = f"confirms paused {pause:.2f} s, {outcome}"
        print(outcome, flush=True)
        if name == "hang_disk":
            assert pause <= HUNG_DISK_PAUSE_MAX_S, f"a hung disk held up confirms for {pause:.1f} s"

    def _await_health(self):
        await_ready(self.hosts)
        self.workload.await_confirms(HEAL_S)
        self.devices.await_progress(HEAL_S)
        self.stream_clients.await_progress(HEAL_S)
        self.exchanges.append(await_changes(self.random.choice(self.hosts)))
        others = len(self.hosts) - 1
        whole = dict(zip(QUEUES, (others, others, 1, min(others, 2), 0, others), strict=True))
        whole |= dict.fromkeys(MQTT_QUEUES, min(others, 2))
        eventually(lambda: mirrors_in_sync(self.hosts[0]) == whole, "whole mirrors", HEAL_S)
        eventually(self._has_all_cores, "every core to run, and no more", HEAL_S)

    def _has_all_cores(self):
        cores = self.hosts[0].ctl_json("cluster_status")["cores"]
        wanted = {host.name: [True] * host.cores for host in self.hosts if host.cores > 1}
        return {name: list(states.values()) for name, states in cores.items()} == wanted

    def _check_catalog(self):
        for host in self.hosts:
            missing = [name for name in self.exchanges if not has_exchange(host, name)]
            assert not missing, f"{host.name} lacks the exchanges {missing}"

    def _tracebacks(self):
        return [
            f"{host.name} logged a traceback in {host.log_file}"
            for host in self.hosts
            if "Traceback (most recent call last)" in host.log_file.read_text(errors="replace")
        ]

    def _report(self, events):
        print(f"\n{'fault':<16} {'times':>5}  longest pause in a mirrored queue's confirms")
        for name, times in sorted(self.counts.items()):
            pause = f"{max(self.pauses[name]):.2f} s" if self.pauses[name] else "-"
            print(f"{name:<16} {times:>5}  {pause}")
        print()
        seen = Counter((event.protocol, event.kind) for event in events)
        for protocol, kinds in REPORTED.items():
            print(f"{protocol}:", ", ".join(f"{seen[protocol, kind]:,} {kind}" for kind in kinds))
        print("MQTT:", self.devices.summary())
