"""The `cluster_formation.*` settings: how a node without a cluster finds one, or founds it."""

from collections.abc import Callable
from pathlib import Path
from typing import Final, NamedTuple, TypeVar

from warrenmq.server.config import values
from warrenmq.server.config.file import ConfigFile
from warrenmq.server.links.discovery import DnsDiscovery, KubernetesDiscovery
from warrenmq.server.links.names import endpoint_text, full_name, parse_port

T = TypeVar("T")

_BACKEND: Final = "cluster_formation.peer_discovery_backend"
_BACKENDS: Final = {
    "classic_config": "classic_config",
    "classic": "classic_config",
    "rabbit_peer_discovery_classic_config": "classic_config",
    "dns": "dns",
    "rabbit_peer_discovery_dns": "dns",
    "k8s": "k8s",
    "kubernetes": "k8s",
    "rabbit_peer_discovery_k8s": "k8s",
}
_SERVICE_ACCOUNT: Final = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class FormationSettings(NamedTuple):
    # The nodes that are listed by name, or else how they are found.
    nodes: tuple[str, ...]
    discovery: DnsDiscovery | KubernetesDiscovery | None
    # How many nodes the cluster is meant to have. 0 if that is not known.
    target_size: int
    # The node that may found the cluster without hearing from all the others.
    bootstrap_node: str | None

    @property
    def names_peers(self) -> bool:
        return bool(self.nodes or self.discovery or self.bootstrap_node)


def formation_settings(file: ConfigFile) -> FormationSettings:
    # Any other backend is refused: each node would quietly start a cluster of its own.
    backend = _BACKENDS[file.take(_BACKEND, values.one_of(*_BACKENDS), "classic_config")]
    for other in {*_BACKENDS.values()} - {backend}:
        file.dismiss(f"cluster_formation.{other}", f"the peer discovery backend is {backend}")
    nodes: tuple[str, ...] = ()
    discovery: DnsDiscovery | KubernetesDiscovery | None = None
    bootstrap_node = None
    if backend == "dns":
        hostname = file.take("cluster_formation.dns.hostname", values.text, None)
        if hostname is None:
            raise file.error(_BACKEND, "cluster_formation.dns.hostname must be set too")
        discovery = DnsDiscovery(hostname)
    elif backend == "k8s":
        discovery = _kubernetes(file)
        bootstrap_node = file.take("cluster_formation.k8s.seed_node", full_name, None)
    else:
        listed = file.take_all("cluster_formation.classic_config.nodes", values.node_name)
        nodes = tuple(listed.values())
    return FormationSettings(
        nodes,
        discovery,
        file.take("cluster_formation.target_cluster_size_hint", values.integer(0, 1000), 0),
        file.take("cluster_formation.bootstrap_node", full_name, bootstrap_node),
    )


def _kubernetes(file: ConfigFile) -> KubernetesDiscovery:
    def setting(key: str, read: Callable[[str], T], default: T) -> T:
        in_file = file.take(f"cluster_formation.k8s.{key}", read, default)
        return file.variable(f"K8S_{key.upper()}", read) or in_file

    def tls_file(key: str) -> Path | None:
        return file.take(f"cluster_formation.k8s.tls.{key}", values.existing_file, None)

    # The token is sent only to a server that has shown a trusted certificate.
    file.take("cluster_formation.k8s.tls.verify", values.one_of("verify_peer"), None)
    file.take("cluster_formation.k8s.tls.fail_if_no_peer_cert", values.boolean, None)
    scheme = setting("scheme", values.one_of("https", "http"), "https")
    host = setting("host", values.text, "kubernetes.default.svc.cluster.local")
    ca_file = setting("cert_path", values.existing_file, _SERVICE_ACCOUNT / "ca.crt")
    return KubernetesDiscovery(
        api_url=f"{scheme}://{endpoint_text(host, setting('port', parse_port, 443))}",
        service=setting("service_name", values.text, "rabbitmq"),
        namespace_file=setting(
            "namespace_path", values.existing_file, _SERVICE_ACCOUNT / "namespace"
        ),
        token_file=setting("token_path", values.existing_file, _SERVICE_ACCOUNT / "token"),
        ca_file=tls_file("cacertfile") or ca_file,
        certfile=tls_file("certfile"),
        keyfile=tls_file("keyfile"),
        by_hostname=setting("address_type", values.one_of("ip", "hostname"), "ip") == "hostname",
        suffix=setting("hostname_suffix", str, ""),
    )
