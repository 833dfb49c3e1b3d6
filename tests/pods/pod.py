"""One pod's life on its machine: init containers, probes, the pre-stop hook, and signals."""

import json
import signal
import subprocess
import threading
import time
import traceback
import warnings
from contextlib import suppress

import psutil
import requests
from urllib3.exceptions import InsecureRequestWarning

from tests.pods.container import Container

TICK_S = 0.1

# A kubelet does not verify the certificate of what it probes.
warnings.simplefilter("ignore", InsecureRequestWarning)


class Probe:
    def __init__(self, container, kind, ip):
        self._spec = container[kind]
        request = self._spec["httpGet"]
        ports = {port["name"]: port["containerPort"] for port in container["ports"]}
        self._url = f"{request['scheme']}://{ip}:{ports[request['port']]}{request['path']}"
        self._due = 0
        self._failures = 0
        self.has_passed = False

    def run_if_due(self):
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + self._spec["periodSeconds"]
        self._failures += 1
        with requests.Session() as session, suppress(requests.RequestException):
            session.trust_env = False
            if session.get(self._url, timeout=self._spec["timeoutSeconds"], verify=False).ok:
                self._failures, self.has_passed = 0, True

    @property
    def has_failed(self):
        return self._failures >= self._spec["failureThreshold"]


class Pod:
    """Where a kubelet would restart a container or kill it, this notes a problem."""

    def __init__(self, kubernetes, network, manifest, folder, problems):
        metadata = manifest["metadata"]
        self.name = metadata["name"]
        self.machine = manifest["spec"]["nodeName"]
        self.ip = None
        self.is_ready = False
        self.is_deleted = False
        self.log_file = folder / f"{self.name}.log"
        self._kubernetes = kubernetes
        self._network = network
        self._manifest = manifest
        self._problems = problems
        self._path = f"/api/v1/namespaces/{metadata['namespace']}/pods/{self.name}"
        domain = f"{manifest['spec']['subdomain']}.{metadata['namespace']}.svc.cluster.local"
        self._host = f"{self.name}.{domain}"
        self.node_name = f"rabbit@{self._host}"
        self._folder = folder / "pods" / metadata["uid"]
        self._claims = folder / "volumes"
        self._container = self._process = None
        self._has_power = True
        self._thread = threading.Thread(target=self._live, daemon=True)
        self._thread.start()

    @property
    def has_ended(self):
        return not self._thread.is_alive()

    def lose_power(self):
        """Its link must have been silenced, so that nobody hears its sockets close."""
        self._has_power = False
        self._thread.join()

    def ctl(self, *arguments):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = self._container.execute(["warrenctl", *arguments], **pipes)
        output, errors = process.communicate(timeout=120)
        assert process.returncode == 0, f"warrenctl {arguments[0]} in {self.name}: {errors}"
        return output

    def ctl_json(self, *arguments):
        return json.loads(self.ctl(*arguments, "--formatter", "json"))

    def _live(self):
        self._folder.mkdir(parents=True, exist_ok=True)
        self.ip = self._network.attach(self.name, self._host, self._folder / "hosts")
        try:
            with self.log_file.open("ab") as log:
                self._start(log)
                self._probe()
                if self._has_power:
                    self._stop(log)
        except Exception:
            self._problems.append(f"{self.name}: {traceback.format_exc()}")
        finally:
            if self._process is not None:
                self._signal(signal.SIGKILL)
                self._process.wait()
            self._network.detach(self.name)
            self._report(False)

    def _start(self, log):
        spec = self._manifest["spec"]
        self._report(False)
        for init in spec.get("initContainers", ()):
            assert self._made(init).start(log).wait() == 0, f"{init['name']} failed"
        (main,) = spec["containers"]
        self._container = self._made(main)
        self._process = self._container.start(log)

    def _made(self, spec):
        return Container(self._kubernetes, self._manifest, spec, self._folder, self._claims)

    def _probe(self):
        startup, liveness, readiness = (
            Probe(self._container.spec, f"{kind}Probe", self.ip)
            for kind in ("startup", "liveness", "readiness")
        )
        while self._has_power and not self.is_deleted:
            assert self._process.poll() is None, "the node stopped by itself"
            for probe in (liveness, readiness) if startup.has_passed else (startup,):
                probe.run_if_due()
            assert not (startup.has_failed or liveness.has_failed), "it failed its liveness probe"
            if (ready := readiness.has_passed and not readiness.has_failed) != self.is_ready:
                self._report(ready)
            time.sleep(TICK_S)

    def _stop(self, log):
        deadline = time.monotonic() + self._manifest["spec"]["terminationGracePeriodSeconds"]
        self.is_ready = False
        hook = self._container.spec["lifecycle"]["preStop"]["exec"]["command"]
        if self._container.execute(hook, stdout=log, stderr=log).wait(deadline - time.monotonic()):
            self._problems.append(f"the pre-stop hook of {self.name} failed")
        self._signal(signal.SIGTERM)
        assert self._process.wait(deadline - time.monotonic()) == 0, "it did not stop cleanly"

    def _signal(self, number):
        """To the container's first process, which is bubblewrap's child."""
        with suppress(psutil.NoSuchProcess):
            if self._process.poll() is None:
                for first in psutil.Process(self._process.pid).children():
                    first.send_signal(number)

    def _report(self, ready):
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        condition = {"type": "Ready", "status": str(ready), "lastTransitionTime": now}
        status = {"phase": "Running", "conditions": [condition]}
        status |= {"podIP": self.ip, "podIPs": [{"ip": self.ip}]}
        self._kubernetes.call("PATCH", f"{self._path}/status", {"status": status})
        self.is_ready = ready
