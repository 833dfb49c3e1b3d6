"""Kubernetes' own API server, controllers and scheduler, on the sandbox's bridge."""

import json
import os
import secrets
import subprocess
from contextlib import suppress

import requests

from tests.chaos.hosts import BRIDGE_IP
from tests.support.certificates import Authority
from tests.support.messaging import eventually

API_PORT = 6443
API_URL = f"https://{BRIDGE_IP}:{API_PORT}"
STORE_URL = "http://127.0.0.1:2379"
START_S = 180
CONTROLLERS = [
    *("statefulset", "disruption", "endpoint", "endpointslice", "garbagecollector"),
    *("persistentvolume-binder", "pvc-protection", "root-ca-cert-publisher"),
]


class ControlPlane:
    """Its programs end with the sandbox."""

    def __init__(self, folder):
        self._folder = folder
        self.authority = Authority(folder)
        self._token = secrets.token_hex(16)
        self._kubeconfig = folder / "kubeconfig"
        self._session = requests.Session()
        self._session.trust_env = False
        self._session.verify = str(self.authority.file)
        self._session.headers["Authorization"] = f"Bearer {self._token}"

    def start(self):
        folder = self._folder
        certificate, key = self.authority.issue("kubernetes", address=BRIDGE_IP)
        (folder / "tokens").write_text(f"{self._token},drill,drill,system:masters\n")
        self._write_kubeconfig()
        self._launch(
            "etcd",
            f"--data-dir={folder}/etcd",
            f"--listen-client-urls={STORE_URL}",
            f"--advertise-client-urls={STORE_URL}",
        )
        self._launch(
            "kube-apiserver",
            f"--etcd-servers={STORE_URL}",
            f"--advertise-address={BRIDGE_IP}",
            f"--secure-port={API_PORT}",
            f"--tls-cert-file={certificate}",
            f"--tls-private-key-file={key}",
            f"--token-auth-file={folder}/tokens",
            "--authorization-mode=RBAC",
            f"--service-account-issuer={API_URL}",
            f"--service-account-key-file={certificate}",
            f"--service-account-signing-key-file={key}",
            "--service-cluster-ip-range=198.51.100.0/24",
            # No controller is there to lift the taint from a machine that is ready.
            "--disable-admission-plugins=TaintNodesByCondition",
        )
        eventually(self._is_ready, "the API server to start", START_S)
        client = [f"--kubeconfig={self._kubeconfig}", "--leader-elect=false", "--secure-port=0"]
        self._launch("kube-scheduler", *client)
        self._launch(
            "kube-controller-manager",
            *client,
            f"--controllers={','.join(CONTROLLERS)}",
            f"--root-ca-file={self.authority.file}",
            f"--flex-volume-plugin-dir={folder}/plugins",
        )

    def send(self, method, path, body=None):
        """A patch is a merge patch."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        return self._session.request(
            method, API_URL + path, json=body, headers={"Content-Type": kind}, timeout=60
        )

    def call(self, method, path, body=None):
        reply = self.send(method, path, body)
        assert reply.ok, f"{method} {path}: {reply.text}"
        return reply.json()

    def items(self, path):
        return self.call("GET", path)["items"]

    def helm(self, *arguments):
        environment = os.environ | {"KUBECONFIG": str(self._kubeconfig), "HOME": str(self._folder)}
        done = subprocess.run(["helm", *arguments], env=environment, capture_output=True, text=True)
        # The API server warns of unknown fields, and of pods that its security rules would refuse.
        assert done.returncode == 0 and not done.stderr, f"helm {arguments[0]}: {done.stderr}"

    def _is_ready(self):
        with suppress(requests.ConnectionError):
            return self.send("GET", "/readyz").ok
        return False

    def _launch(self, program, *options):
        with (self._folder / f"{program}.log").open("ab") as log:
            subprocess.Popen([program, *options], stdout=log, stderr=log, start_new_session=True)

    def _write_kubeconfig(self):
        cluster = {"server": API_URL, "certificate-authority": str(self.authority.file)}
        kubeconfig = {
            "clusters": [{"name": "drill", "cluster": cluster}],
            "users": [{"name": "drill", "user": {"token": self._token}}],
            "contexts": [{"name": "drill", "context": {"cluster": "drill", "user": "drill"}}],
            "current-context": "drill",
        }
        self._kubeconfig.touch(0o600)
        self._kubeconfig.write_text(json.dumps(kubeconfig))
