"""What happens to pods, a step at a time and under load. No step calls for an operator."""

import shutil
import ssl
import time
from collections import Counter
from contextlib import suppress
from random import Random
from types import SimpleNamespace

import pika
import requests

from tests.chaos import history
from tests.chaos.hosts import build_bridge
from tests.chaos.workload import Workload
from tests.pods.control_plane import ControlPlane
from tests.pods.machines import ZONE_OF, Machines
from tests.pods.release import Release
from tests.support.metadata import channel_on

PATIENCE_S = 240
POLL_S = 0.5
POLICIES = {
    "everywhere": {"ha-mode": "all"},
    "pair": {"ha-mode": "exactly", "ha-params": 2},
}
SINGLE_ACTIVE = {"x-single-active-consumer": True}
QUORUM = {"x-queue-type": "quorum"}
# A hoard is consumed only at the end, so its messages go through every later step.
REPLICATED = {
    "everywhere": {},
    "pair": SINGLE_ACTIVE,
    "pair-hoard": {},
    "quorum": SINGLE_ACTIVE | QUORUM,
    "quorum-hoard": QUORUM,
}
HERE = {"x-queue-master-locator": "client-local"}


class PodDrill:
    def __init__(self, folder, seed, rate):
        self.folder = folder
        self.random = Random(seed)
        self.rate = rate
        self.kubernetes = ControlPlane(folder / "kubernetes")
        self.machines = Machines(self.kubernetes, folder, self.random)

    def run(self, stories):
        """Returns what went wrong."""
        build_bridge()
        self.kubernetes.start()
        self.machines.start()
        problems = []
        for name in stories:
            problems += ReleaseLife(self, name).play(STORIES[name])
            if problems:
                break
        tracebacks = [
            f"there is a traceback in {log}"
            for log in self.folder.glob("*.log")
            if "Traceback (most recent call last)" in log.read_text(errors="replace")
        ]
        return problems + self.machines.problems + tracebacks


class ReleaseLife:
    """The steps of a story. After each, the cluster must be whole, and the same cluster."""

    def __init__(self, drill, name):
        self._name = name
        self._folder = drill.folder
        self._kubernetes = drill.kubernetes
        self._machines = drill.machines
        self._release = Release(drill.kubernetes, drill.machines, name, drill.folder, drill.random)
        self._workload = Workload(drill.rate)
        self._queues = []
        self._cluster_id = None

    def play(self, steps):
        problems = []
        with self._workload:
            try:
                for step in steps:
                    print(f"{time.strftime('%T')} {self._name}: {step.__doc__}", flush=True)
                    step(self)
                    self._await_health()
            except AssertionError as failure:
                problems.append(str(failure))
            for queue in self._queues:
                if queue.endswith("hoard"):
                    self._workload.consume(self._release, queue)
            events = self._workload.finish(60)
        history.save(events, self._folder / f"{self._name}-history.jsonl")
        seen = Counter(event.kind for event in events)
        kinds = ("sent", "confirmed", "refused", "delivered", "redelivered")
        print("Messages:", ", ".join(f"{seen[kind]:,} {kind}" for kind in kinds), flush=True)
        problems += history.violations(events, shared={"everywhere"})
        if not problems:
            self._uninstall()
        return problems

    def start_in_parallel(self):
        """three pods start together"""
        self._release.apply()
        self._begin_load()

    def start_in_order(self):
        """three pods start in order, and find each other through the API server"""
        self._release.apply(podManagementPolicy="OrderedReady", peerDiscovery="k8s")
        self._begin_load()

    def start_with_tls(self):
        """three pods find each other through DNS, and take only clients with certificates"""
        authority = self._kubernetes.authority
        certificate, key = authority.issue("broker")
        files = {"tls.crt": certificate, "tls.key": key, "ca.crt": authority.file}
        self._release.add_secret("tls", files)
        self._release.apply(
            peerDiscovery="dns",
            tls={"secretName": "tls", "only": True, "verifyClients": True},
            management={"pathPrefix": "/mq"},
        )
        self._await_health()
        with_certificate = authority.client_context(authority.issue("client"))
        for pod in self._release.pods:
            assert self._connects(pod, 5671, with_certificate), "a certificate was refused"
            assert not self._connects(pod, 5671, authority.client_context()), "none was needed"
            assert not self._connects(pod, 5672, None), "the plain port is open"

    def change_a_setting(self):
        """a setting changes, so the pods restart one at a time"""
        self._release.apply(extraConfig="channel_max = 99")
        self._await_health()
        for pod in self._release.pods:
            with channel_on(self._at(pod)) as channel:
                assert channel.connection._impl.params.channel_max == 99
            assert "into maintenance mode" in pod.log_file.read_text(), f"{pod.name} did not drain"

    def evict_two_pods(self):
        """two pods are evicted, and the budget holds the second back"""
        first, second, _ = self._release.pods
        self._await(lambda: self._evicts(first), "the first eviction")
        assert not self._evicts(second), "the budget let two pods go at once"
        self._await(lambda: self._evicts(second), "the second eviction")
        self._await(lambda: second.has_ended, "the second pod to stop")

    def change_every_address(self):
        """all machines lose power, and every pod comes back at another address"""
        self._machines.cut_power(ZONE_OF)
        self._machines.restore_power(ZONE_OF)

    def replace_a_volume(self):
        """the first pod and its volume are deleted"""
        first, path = self._release.pods[0], self._release.path
        self._kubernetes.call("DELETE", f"{path}/persistentvolumeclaims/data-{first.name}")
        self._kubernetes.call("DELETE", f"{path}/pods/{first.name}")
        self._await(lambda: first.has_ended, "the pod to stop")

    def start_wiped_and_alone(self):
        """all machines lose power, and the first pod comes back alone with an empty volume"""
        first = self._release.pods[0]
        claim = f"{self._release.path}/persistentvolumeclaims/data-{first.name}"
        disk = self._kubernetes.call("GET", claim)["spec"]["volumeName"]
        self._machines.cut_power(ZONE_OF)
        shutil.rmtree(self._folder / "volumes" / disk / "data")
        logged = first.log_file.stat().st_size
        self._machines.restore_power([first.machine])
        self._await(
            lambda: b"may have a cluster already" in first.log_file.read_bytes()[logged:],
            "the wiped node to refuse to found a cluster",
        )
        self._machines.restore_power(ZONE_OF)

    def scale_up(self):
        """the cluster grows to five, and each new pod gets a queue with no mirror"""
        before = self._release.pods
        self._release.apply(replicaCount=5)
        self._await_health()
        assert self._release.pods[:3] == before, "scaling restarted a pod"
        for pod in self._release.pods[3:]:
            self._add_queue(pod, f"only-{len(self._queues)}-hoard", HERE)

    def lose_a_zone(self):
        """the zone with the most pods goes dark, and the replicated queues must go on"""
        ((zone, _),) = Counter(ZONE_OF[pod.machine] for pod in self._release.pods).most_common(1)
        machines = [machine for machine in ZONE_OF if ZONE_OF[machine] == zone]
        self._machines.cut_power(machines)
        events, since = self._workload.events, len(self._workload.events)

        def all_flow():
            sent = {event.message for event in events[since:] if event.kind == "sent"}
            confirms = (e for e in events[since:] if e.kind == "confirmed" and e.message in sent)
            return {event.queue for event in confirms} >= set(REPLICATED)

        self._await(all_flow, f"confirms from every replicated queue without {zone}")
        self._machines.restore_power(machines)

    def scale_down(self):
        """the cluster shrinks to three"""
        self._release.apply(replicaCount=3)

    def scale_to_nothing_and_back(self):
        """all pods are stopped, and started again"""
        self._release.apply(replicaCount=0)
        self._await(lambda: not self._release.pods, "the pods to stop")
        self._release.apply(replicaCount=3)

    def reinstall(self):
        """the release is uninstalled, and installed again over its volumes"""
        self._uninstall()
        self._release.apply()

    def _uninstall(self):
        self._release.uninstall()
        self._await(lambda: not self._release.pods, "the pods to stop")

    def _begin_load(self):
        self._await_health()
        first = self._release.pods[0]
        for name, definition in POLICIES.items():
            policy = {"pattern": f"^{name}", "definition": definition}
            self._api(first, "PUT", f"policies/%2F/{name}", policy)
        for queue, arguments in REPLICATED.items():
            self._add_queue(first, queue, arguments)

    def _add_queue(self, pod, queue, arguments):
        with channel_on(self._at(pod)) as channel:
            channel.queue_declare(queue, durable=True, arguments=arguments)
        self._queues.append(queue)
        for _ in range(2):
            self._workload.publish(self._release, queue)
            if not queue.endswith("hoard"):
                self._workload.consume(self._release, queue)

    def _await_health(self):
        self._await(self._release.is_rolled_out, "every pod to be ready")
        deadline = time.monotonic() + PATIENCE_S
        while flaw := self._flaw():
            assert time.monotonic() < deadline and not self._machines.problems, flaw
            time.sleep(POLL_S)
        self._workload.await_confirms(PATIENCE_S)

    def _flaw(self):
        """What is not as it should be, if anything."""
        pods = self._release.pods
        zones = {pod.node_name: ZONE_OF[pod.machine] for pod in pods}
        try:
            for pod in pods:
                self._require_same_cluster(pod)
            running = {
                node["name"]: node["running"] for node in self._api(pods[0], "GET", "nodes").json()
            }
            queues = self._api(pods[0], "GET", "queues").json()
        except requests.RequestException as error:
            return str(error)
        if running != dict.fromkeys(zones, True):
            return f"the members, and whether they run: {running}"
        if {queue["name"] for queue in queues} != set(self._queues):
            return f"the queues are {[queue['name'] for queue in queues]}"
        wanted = {"everywhere": len(pods), "pair": 2, "quorum": 3, "only": 1}
        for queue in queues:
            copies = [queue["node"], *queue["synchronised_mirrors"]]
            count = wanted[queue["name"].partition("-")[0]]
            if (len(copies), len({zones.get(node) for node in copies})) != (count, min(count, 3)):
                return f"{queue['name']} is in sync on {copies}, and the zones are {zones}"
        status = pods[0].ctl_json("cluster_status")
        if sorted(status["voters"]) != sorted(zones) or status["zones"] != zones:
            return f"the voters are {status['voters']}, in the zones {status['zones']}"
        return None

    def _require_same_cluster(self, pod):
        metrics = self._send("GET", f"http://{pod.ip}:15692/metrics/detailed").text
        found = metrics.partition('rabbitmq_cluster_permanent_id="')[2].partition('"')[0]
        self._cluster_id = self._cluster_id or found
        assert found and found == self._cluster_id, f"{pod.name} is in another cluster"

    def _api(self, pod, method, route, body=None):
        values = self._release.values
        base = f"https://{pod.ip}:15671" if "tls" in values else f"http://{pod.ip}:15672"
        prefix = values.get("management", {}).get("pathPrefix", "")
        return self._send(method, f"{base}{prefix}/api/{route}", body)

    def _send(self, method, url, body=None):
        """The certificate is not for the pod's address, which changes."""
        with requests.Session() as session:
            session.trust_env = False
            session.auth = "admin", self._release.password
            reply = session.request(method, url, json=body, timeout=30, verify=False)
        reply.raise_for_status()
        return reply

    def _evicts(self, pod):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}}
        path = f"{self._release.path}/pods/{pod.name}/eviction"
        reply = self._kubernetes.send("POST", path, eviction)
        assert reply.ok or reply.status_code == 429, reply.text
        return reply.ok

    def _connects(self, pod, port, tls):
        parameters = pika.URLParameters(self._release.url_at(pod.ip))
        parameters.port, parameters.ssl_options = port, tls and pika.SSLOptions(tls, "localhost")
        with suppress(pika.exceptions.AMQPConnectionError, ssl.SSLError, ConnectionError):
            pika.BlockingConnection(parameters).close()
            return True
        return False

    def _at(self, pod):
        return SimpleNamespace(url=self._release.url_at(pod.ip))

    def _await(self, condition, what):
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            assert time.monotonic() < deadline, f"gave up waiting for {what}"
            assert not self._machines.problems, f"a pod failed during the wait for {what}"
            time.sleep(POLL_S)


STORIES = {
    "parallel": [
        ReleaseLife.start_in_parallel,
        ReleaseLife.change_a_setting,
        ReleaseLife.evict_two_pods,
        ReleaseLife.change_every_address,
        ReleaseLife.replace_a_volume,
        ReleaseLife.start_wiped_and_alone,
        ReleaseLife.lose_a_zone,
        ReleaseLife.reinstall,
    ],
    "scaling": [
        ReleaseLife.start_in_parallel,
        ReleaseLife.scale_up,
        ReleaseLife.lose_a_zone,
        ReleaseLife.scale_down,
        ReleaseLife.scale_up,
        ReleaseLife.scale_down,
    ],
    "ordered": [
        ReleaseLife.start_in_order,
        ReleaseLife.replace_a_volume,
        ReleaseLife.scale_up,
        ReleaseLife.scale_down,
        ReleaseLife.scale_to_nothing_and_back,
    ],
    "tls": [ReleaseLife.start_with_tls, ReleaseLife.change_every_address],
}
