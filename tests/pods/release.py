"""One installation of the chart, in a namespace of its own, as its operator and clients see it."""

import json
from base64 import b64decode, b64encode
from pathlib import Path

from tests.pods.network import ready_endpoints

CHART = Path(__file__).parents[2] / "deploy" / "helm" / "warrenmq"


class Release:
    def __init__(self, kubernetes, machines, name, folder, random):
        self.name = f"{name}-warrenmq"
        self.path = f"/api/v1/namespaces/{name}"
        self.values = {"image": {"repository": "warrenmq"}, "replicaCount": 3}
        self.password = None
        self._namespace = name
        self._kubernetes = kubernetes
        self._machines = machines
        self._values_file = folder / f"{name}-values.json"
        self._random = random
        rules = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        namespace = {"metadata": {"name": name, "labels": rules}}
        kubernetes.call("POST", "/api/v1/namespaces", namespace)

    @property
    def pods(self):
        return [pod for pod in self._machines.pods if pod.name.startswith(self.name)]

    @property
    def url(self):
        """One of the Service's endpoints at random, as kube-proxy would choose."""
        addresses = [
            endpoint["addresses"][0]
            for each in self._machines.endpoint_slices
            if each["metadata"]["labels"]["kubernetes.io/service-name"] == self.name
            for endpoint in ready_endpoints(each)
        ]
        return self.url_at(self._random.choice(addresses or ["127.0.0.1"]))

    def url_at(self, address):
        return f"amqp://admin:{self.password}@{address}:5672/%2F"

    def apply(self, **values):
        self.values |= values
        self._values_file.write_text(json.dumps(self.values))
        name = self._namespace
        self._kubernetes.helm(
            "upgrade", "--install", name, CHART, "--namespace", name, "--values", self._values_file
        )
        secret = self._kubernetes.call("GET", f"{self.path}/secrets/{self.name}")
        password = b64decode(secret["data"]["password"]).decode()
        assert self.password in (None, password), "the chart has changed the password"
        self.password = password

    def uninstall(self):
        self._kubernetes.helm("uninstall", self._namespace, "--namespace", self._namespace)

    def add_secret(self, name, files):
        data = {key: b64encode(path.read_bytes()).decode() for key, path in files.items()}
        secret = {"metadata": {"name": name}, "data": data}
        self._kubernetes.call("POST", f"{self.path}/secrets", secret)

    def is_rolled_out(self):
        path = f"/apis/apps/v1/namespaces/{self._namespace}/statefulsets/{self.name}"
        found = self._kubernetes.call("GET", path)
        status, wanted = found["status"], self.values["replicaCount"]
        counts = [status.get(key, 0) for key in ("replicas", "readyReplicas", "updatedReplicas")]
        return (
            status.get("observedGeneration") == found["metadata"]["generation"]
            and counts == [wanted] * 3
            and [pod.is_ready for pod in self.pods] == [True] * wanted
        )
