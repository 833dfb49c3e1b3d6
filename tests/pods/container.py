"""A container of a pod's spec, under bubblewrap. This installation stands in for the image."""

import os
import re
import shutil
import subprocess
import sys
from base64 import b64decode
from pathlib import Path

import warrenmq
from tests.chaos.hosts import BRIDGE_IP
from tests.pods.control_plane import API_PORT

PACKAGES = Path(warrenmq.__file__).parents[1]
IMAGE_FOLDERS = ["/usr", "/bin", "/lib", "/lib64", sys.base_prefix, sys.prefix, PACKAGES]
IMAGE_ENVIRONMENT = {
    "PATH": f"{Path(sys.executable).parent}:/opt/bin:/usr/bin:/bin",
    "PYTHONPATH": str(PACKAGES),
    "HOME": "/var/lib/warrenmq",
    "LANG": "C.UTF-8",
}


class Container:
    """Its volumes are filled when it is made. `folder` is the pod's, and `claims` holds disks."""

    def __init__(self, kubernetes, pod, spec, folder, claims):
        self.spec = spec
        self._kubernetes = kubernetes
        self._pod = pod
        self._folder = folder
        self._claims = claims
        self._namespace = f"/api/v1/namespaces/{pod['metadata']['namespace']}"
        self._environment = self._read_environment()
        self._enter = self._sandbox_command()

    def start(self, log):
        command = [self._expanded(word, self._environment) for word in self.spec["command"]]
        return self.execute(command, "--as-pid-1", stdout=log, stderr=log)

    def execute(self, command, *options, **streams):
        """As `kubectl exec` would, but that it sees no other process of the container."""
        return subprocess.Popen(
            [*self._enter, *options, *command],
            env=self._environment,
            stdin=subprocess.DEVNULL,
            start_new_session=True,
            **streams,
        )

    def _sandbox_command(self):
        name, security = self._pod["metadata"]["name"], self._pod["spec"]["securityContext"]
        command = [shutil.which("nsenter"), f"--net=/run/netns/{name}", shutil.which("bwrap")]
        command += ["--unshare-user", "--unshare-pid", "--unshare-uts", "--hostname", name]
        command += ["--uid", str(security["runAsUser"]), "--gid", str(security["runAsGroup"])]
        command += ["--cap-drop", "ALL", "--proc", "/proc", "--dev", "/dev", "--chdir", "/"]
        command += ["--ro-bind", self._folder / "hosts", "/etc/hosts"]
        # Or a name would give only the first of its addresses.
        (self._folder / "host.conf").write_text("multi on\n")
        command += ["--ro-bind", self._folder / "host.conf", "/etc/host.conf"]
        command += ["--ro-bind", os.path.realpath(shutil.which("etcd")), "/opt/bin/etcd"]
        volumes = {volume["name"]: volume for volume in self._pod["spec"]["volumes"]}
        for mount in self.spec["volumeMounts"]:
            source = self._filled(volumes[mount["name"]])
            command += ["--ro-bind" if mount.get("readOnly") else "--bind", source]
            command.append(mount["mountPath"])
        for path in IMAGE_FOLDERS:
            command += ["--ro-bind-try", path, path]
        if self.spec["securityContext"].get("readOnlyRootFilesystem"):
            command += ["--remount-ro", "/"]
        return command

    def _filled(self, volume):
        if claim := volume.get("persistentVolumeClaim"):
            found = self._read("persistentvolumeclaims", claim["claimName"])
            return self._claims / found["spec"]["volumeName"]
        folder = self._folder / volume["name"]
        folder.mkdir(exist_ok=True)
        for source in volume.get("projected", {}).get("sources", [volume]):
            for path, content in self._files_of(source).items():
                (folder / path).parent.mkdir(exist_ok=True)
                (folder / path).write_text(content)
        return folder

    def _files_of(self, source):
        match source:
            case {"emptyDir": _}:
                return {}
            case {"configMap": {"name": name, "items": items}}:
                data = self._read("configmaps", name)["data"]
                return {item["path"]: data[item["key"]] for item in items}
            case {"secret": {"secretName": name}}:
                return self._secret(name)
            case {"downwardAPI": {"items": items}}:
                return {item["path"]: self._field(item["fieldRef"]) for item in items}
            case {"serviceAccountToken": {"path": path}}:
                account = self._pod["spec"]["serviceAccountName"]
                request = f"{self._namespace}/serviceaccounts/{account}/token"
                return {path: self._kubernetes.call("POST", request, {})["status"]["token"]}
        raise AssertionError(f"the drill cannot mount {source}")

    def _read_environment(self):
        found = {"KUBERNETES_SERVICE_HOST": BRIDGE_IP, "KUBERNETES_SERVICE_PORT": str(API_PORT)}
        for variable in self.spec["env"]:
            match variable:
                case {"valueFrom": {"fieldRef": reference}}:
                    value = self._field(reference)
                case {"valueFrom": {"secretKeyRef": {"name": name, "key": key}}}:
                    value = self._secret(name)[key]
                case _:
                    value = self._expanded(variable["value"], found)
            found[variable["name"]] = value
        return IMAGE_ENVIRONMENT | found

    def _field(self, reference):
        if label := re.fullmatch(r"metadata\.labels\['(.*)'\]", reference["fieldPath"]):
            return self._pod["metadata"]["labels"].get(label[1], "")
        part, name = reference["fieldPath"].split(".")
        return self._pod[part][name]

    def _secret(self, name):
        data = self._read("secrets", name)["data"]
        return {key: b64decode(value).decode() for key, value in data.items()}

    def _read(self, kind, name):
        return self._kubernetes.call("GET", f"{self._namespace}/{kind}/{name}")

    @staticmethod
    def _expanded(text, variables):
        return re.sub(r"\$\((\w+)\)", lambda found: variables.get(found[1], found[0]), text)
