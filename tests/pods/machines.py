"""Six machines in three zones. This plays their kubelets, and the provisioner of their disks."""

import threading
import time
import traceback

from tests.pods.network import PodNetwork
from tests.pods.pod import Pod

ZONE_LABEL = "topology.kubernetes.io/zone"
ZONE_OF = {f"{zone}-{number}": zone for zone in ("east", "north", "west") for number in (1, 2)}
SYNC_S = 0.5


class Machines:
    def __init__(self, kubernetes, folder, random):
        self.problems = []
        self.endpoint_slices = []
        self._kubernetes = kubernetes
        self._folder = folder
        self._network = PodNetwork(random)
        self._pods = {}
        self._dark = set()
        self._lock = threading.Lock()

    def start(self):
        room = {"cpu": "8", "memory": "32Gi", "pods": "10"}
        status = {"capacity": room, "conditions": [{"type": "Ready", "status": "True"}]}
        for name, zone in ZONE_OF.items():
            labels = {ZONE_LABEL: zone, "kubernetes.io/hostname": name}
            node = {"metadata": {"name": name, "labels": labels}, "status": status}
            self._kubernetes.call("POST", "/api/v1/nodes", node)
        default = {"storageclass.kubernetes.io/is-default-class": "true"}
        storage_class = {
            "metadata": {"name": "zonal", "annotations": default},
            "provisioner": "example.com/zonal",
            "volumeBindingMode": "WaitForFirstConsumer",
        }
        self._kubernetes.call("POST", "/apis/storage.k8s.io/v1/storageclasses", storage_class)
        threading.Thread(target=self._sync_for_ever, daemon=True).start()

    @property
    def pods(self):
        return sorted(self._pods.copy().values(), key=lambda pod: pod.name)

    def cut_power(self, machines):
        with self._lock:
            self._dark.update(machines)
            victims = {uid: pod for uid, pod in self._pods.items() if pod.machine in machines}
            for pod in victims.values():
                self._network.silence(pod.name)
            for uid, pod in victims.items():
                pod.lose_power()
                del self._pods[uid]

    def restore_power(self, machines):
        with self._lock:
            self._dark.difference_update(machines)

    def _sync_for_ever(self):
        try:
            while True:
                with self._lock:
                    self._provision()
                    self._sync_pods()
                slices = self._kubernetes.items("/apis/discovery.k8s.io/v1/endpointslices")
                self.endpoint_slices = slices
                self._network.publish(slices)
                time.sleep(SYNC_S)
        except Exception:
            self.problems.append(traceback.format_exc())

    def _sync_pods(self):
        for manifest in self._kubernetes.items("/api/v1/pods"):
            metadata, machine = manifest["metadata"], manifest["spec"].get("nodeName")
            if machine is None or machine in self._dark:
                continue
            pod = self._pods.get(metadata["uid"])
            if "deletionTimestamp" not in metadata:
                self._pods[metadata["uid"]] = pod or Pod(
                    self._kubernetes, self._network, manifest, self._folder, self.problems
                )
            elif pod is None or pod.has_ended:
                self._pods.pop(metadata["uid"], None)
                path = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}"
                self._kubernetes.call("DELETE", f"{path}?gracePeriodSeconds=0")
            else:
                pod.is_deleted = True

    def _provision(self):
        for claim in self._kubernetes.items("/api/v1/persistentvolumeclaims"):
            metadata = claim["metadata"]
            machine = metadata.get("annotations", {}).get("volume.kubernetes.io/selected-node")
            disk = self._folder / "volumes" / f"disk-{metadata['uid']}"
            if machine is None or disk.exists():
                continue
            disk.mkdir(parents=True)
            in_zone = {"key": ZONE_LABEL, "operator": "In", "values": [ZONE_OF[machine]]}
            spec = {
                "storageClassName": "zonal",
                "accessModes": claim["spec"]["accessModes"],
                "capacity": claim["spec"]["resources"]["requests"],
                "claimRef": {key: metadata[key] for key in ("namespace", "name", "uid")},
                "local": {"path": str(disk)},
                "nodeAffinity": {
                    "required": {"nodeSelectorTerms": [{"matchExpressions": [in_zone]}]}
                },
            }
            volume = {"metadata": {"name": disk.name}, "spec": spec}
            self._kubernetes.call("POST", "/api/v1/persistentvolumes", volume)
