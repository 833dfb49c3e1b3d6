"""The pods' addresses, and the names that Kubernetes' DNS would give them."""

import threading
import time
from collections import deque

from tests.chaos.hosts import SUBNET, run

# So few that a pod often gets the address at which the others remember another.
ADDRESSES = range(1, 8)
# A cluster's DNS caches its answers, so a name leads to the old address for a while.
DNS_LAG_S = 3
HOSTS_FILE_BYTES = 4096


class PodNetwork:
    def __init__(self, random):
        self._random = random
        self._lock = threading.Lock()
        self._numbers = {}
        self._former = {}
        self._hosts_files = {}
        self._records = deque([(0.0, "")])

    def attach(self, pod, full_name, hosts_file):
        """Make a network namespace named `pod`. Returns its address, which is never its last."""
        with self._lock:
            taken = {*self._numbers.values(), self._former.get(pod)}
            number = self._random.choice([each for each in ADDRESSES if each not in taken])
            self._numbers[pod] = self._former[pod] = number
            ip, hardware = f"{SUBNET}.{number}", f"02:00:00:00:00:{number:02x}"
            run(f"ip netns add {pod}")
            run(f"ip link add pod{number} type veth peer name eth0 address {hardware} netns {pod}")
            run(f"ip link set dev pod{number} master bridge0 up")
            run(f"ip -n {pod} address add {ip}/24 dev eth0")
            run(f"ip -n {pod} link set eth0 up")
            run(f"ip -n {pod} link set lo up")
            hosts_file.touch()
            self._hosts_files[pod] = hosts_file, f"127.0.0.1 localhost\n{ip} {full_name} {pod}\n"
            self._write_hosts_files()
        return ip

    def silence(self, pod):
        with self._lock:
            run(f"ip link set dev pod{self._numbers[pod]} nomaster")

    def detach(self, pod):
        with self._lock:
            run(f"ip link delete pod{self._numbers.pop(pod)}")
            run(f"ip netns delete {pod}")
            del self._hosts_files[pod]

    def publish(self, endpoint_slices):
        now = time.monotonic()
        with self._lock:
            self._records.append((now, "".join(_records_of(endpoint_slices))))
            while self._records[1][0] <= now - DNS_LAG_S:
                self._records.popleft()
            self._write_hosts_files()

    def _write_hosts_files(self):
        """In place and at one length, since each is mounted, and may be read at any moment."""
        for path, own in self._hosts_files.values():
            with path.open("r+") as file:
                file.write((own + self._records[0][1]).ljust(HOSTS_FILE_BYTES, "\n"))


def ready_endpoints(endpoint_slice):
    return [each for each in endpoint_slice["endpoints"] or () if each["conditions"]["ready"]]


def _records_of(endpoint_slices):
    for each in endpoint_slices:
        metadata = each["metadata"]
        service = metadata["labels"]["kubernetes.io/service-name"]
        domain = f"{service}.{metadata['namespace']}.svc.cluster.local"
        for endpoint in ready_endpoints(each):
            if "hostname" in endpoint:
                yield f"{endpoint['addresses'][0]} {endpoint['hostname']}.{domain} {domain}\n"
