"""`warrenctl`'s probes, from rabbitmq-diagnostics. A check that fails exits with 69."""

import socket
from typing import Final

from warrenmq.admin.compatibility import RABBITMQ_VERSION, listener_protocol
from warrenmq.admin.errors import BrokerStateError
from warrenmq.cli.ctl.nodes import alarm_lines, listener_text, machine_status
from warrenmq.cli.ctl.output import Row
from warrenmq.cli.ctl.session import CtlSession, failure, integer
from warrenmq.core.catalog.machines import machine_of

_CONNECT_SECONDS: Final = 5.0


def check_running(ctl: CtlSession) -> None:
    """Fail unless the broker serves clients."""
    ctl.announce(f"Checking if the broker is running on node {ctl.name} ...")
    if not ctl.call("is_running"):
        raise failure(f"The broker on node {ctl.name} is not running or has not fully booted yet")
    _status_if_sound(ctl)
    ctl.conclude(f"The broker on node {ctl.name} is fully booted and running")


def is_running(ctl: CtlSession) -> None:
    """Say whether the broker is running, starting or stopped."""
    _show_state(ctl, "running")


def is_booting(ctl: CtlSession) -> None:
    """The same, for scripts that ask whether it is starting."""
    _show_state(ctl, "starting")


def alarms(ctl: CtlSession) -> None:
    """List the memory and disk alarms of every node, and this one's for file descriptors."""
    ctl.announce(f"Asking node {ctl.name} to report any known resource alarms ...")
    found = ctl.call("list_alarms")
    none = f"Node {ctl.name} reported no alarms, local or clusterwide"
    ctl.show({"alarms": found, "node": ctl.name, "result": "ok"}, alarm_lines(found) or [none])


def check_alarms(ctl: CtlSession) -> None:
    """Fail if any node has an alarm."""
    if found := _alarms_of_running(ctl):
        raise failure("\n".join(alarm_lines(found)))
    _status_if_sound(ctl)
    ctl.conclude(f"Node {ctl.name} reported no alarms, local or clusterwide")


def check_local_alarms(ctl: CtlSession) -> None:
    """Fail if this node has an alarm."""
    machine = machine_of(ctl.name)
    if found := [each for each in _alarms_of_running(ctl) if machine_of(each["node"]) == machine]:
        raise failure("\n".join(alarm_lines(found)))
    _status_if_sound(ctl)
    ctl.conclude(f"Node {ctl.name} reported no local alarms")


def check_virtual_hosts(ctl: CtlSession) -> None:
    """Fail unless the broker runs, and none of its queues is suspended."""
    if reasons := machine_status(ctl).get("suspended_queues", {}).get("reasons"):
        raise failure("\n".join(reasons))
    check_running(ctl)


def check_if_metadata_store_is_initialized(ctl: CtlSession) -> None:
    """Fail unless the node has the metadata, and can change it."""
    _check_metadata(ctl)
    ctl.conclude(f"Metadata store on node {ctl.name} has completed its initialization")


def check_if_metadata_store_is_initialized_with_data(ctl: CtlSession) -> None:
    """The same, and fail if there is no virtual host."""
    _check_metadata(ctl)
    if not ctl.call("status")["totals"]["virtual_host_count"]:
        raise failure("There are no virtual hosts")
    ctl.conclude(f"Metadata store on node {ctl.name} has completed its initialization")


def has_reached_target_cluster_size(ctl: CtlSession) -> None:
    """Fail while fewer nodes run than cluster_formation.target_cluster_size_hint."""
    facts = _cluster_of_running(ctl)
    # Release 0.1.0 has no such setting.
    online, target = len(facts["running_nodes"]), facts.get("target_cluster_size", 1)
    if online < target:
        raise failure(f"{online} of {target} nodes are online")
    ctl.conclude(f"The cluster has reached its target size, with {online} nodes online")


def listeners(ctl: CtlSession) -> None:
    """List the node's open ports."""
    ctl.announce(f"Asking node {ctl.name} to report its protocol listeners ...")
    found = _listeners(ctl)
    lines = [f"Interface: {listener_text(each)}" for each in found]
    ctl.show({"listeners": found, "node": ctl.name, "result": "ok"}, lines)


def check_port_listener(ctl: CtlSession, port: str) -> None:
    """Fail unless the node listens on that port."""
    _check_listener(ctl, "port", integer(port, "the port"))


def check_protocol_listener(ctl: CtlSession, protocol: str) -> None:
    """Fail unless the node listens for that protocol."""
    _check_listener(ctl, "protocol", listener_protocol(protocol))


def check_port_connectivity(ctl: CtlSession, *, address: str | None = None) -> None:
    """Fail unless each of the node's ports takes a connection from here."""
    ctl.announce(f"Testing TCP connections to all active listeners on node {ctl.name} ...")
    if not ctl.call("is_running"):
        raise failure(f"The broker on node {ctl.name} is not running")
    found = _status_if_sound(ctl)["listeners"]
    for listener in found:
        is_everywhere = listener["interface"] in ("::", "0.0.0.0")
        host = address or (ctl.address.host if is_everywhere else listener["interface"])
        try:
            socket.create_connection((host, listener["port"]), _CONNECT_SECONDS).close()
        except (OSError, UnicodeError) as error:
            raise failure(f"Cannot connect to {host}:{listener['port']}: {error}") from error
    ports = ", ".join(str(port) for port in sorted({each["port"] for each in found}))
    ctl.conclude(f"Successfully connected to ports {ports} on node {ctl.name}")


def server_version(ctl: CtlSession) -> None:
    """Print the RabbitMQ version that the node is compatible with."""
    found = ctl.call("status")["rabbitmq_version"]
    ctl.show({"node": ctl.name, "result": "ok", "value": found}, [found])


def version(ctl: CtlSession) -> None:
    """Print the RabbitMQ version that this tool is compatible with."""
    ctl.show({"result": "ok", "value": RABBITMQ_VERSION}, [RABBITMQ_VERSION])


def _cluster_of_running(ctl: CtlSession) -> Row:
    if not ctl.call("is_running"):
        raise failure(f"The broker on node {ctl.name} is not running")
    return dict(ctl.call("cluster_status"))


def _check_metadata(ctl: CtlSession) -> None:
    if not _cluster_of_running(ctl)["current"]:
        raise failure(f"Node {ctl.name} cannot commit changes: see cluster_status")


def _show_state(ctl: CtlSession, asked: str) -> None:
    state = ctl.call("status")["state"]
    ctl.show({"result": state == asked}, [f"The broker on node {ctl.name} is {state}"])


def _alarms_of_running(ctl: CtlSession) -> list[Row]:
    ctl.announce(f"Asking node {ctl.name} to report any local resource alarms ...")
    try:
        return list(ctl.call("list_alarms"))
    except BrokerStateError as error:
        raise failure(str(error)) from error


def _status_if_sound(ctl: CtlSession) -> Row:
    status: Row = ctl.call("status")
    # Release 0.1.0 does not say.
    if status.get("disk_hung"):
        raise failure(f"The disk of node {ctl.name} does not answer")
    if trouble := status.get("core_trouble"):
        raise failure(f"{trouble} on node {ctl.name}")
    if status.get("cut_off"):
        raise failure(f"Node {ctl.name} does not reach a majority of the voters")
    return status


def _listeners(ctl: CtlSession) -> list[Row]:
    return list(ctl.call("status")["listeners"])


def _check_listener(ctl: CtlSession, column: str, wanted: object) -> None:
    ctl.announce(f"Asking node {ctl.name} if there's an active listener for {column} {wanted} ...")
    found = [listener[column] for listener in _status_if_sound(ctl)["listeners"]]
    if wanted not in found:
        raise failure(
            f"No listener for {column} {wanted} is active on node {ctl.name}. "
            f"It has listeners for: {', '.join(map(str, found))}"
        )
    ctl.conclude(f"A listener for {column} {wanted} is running on node {ctl.name}.")


VERBS: Final = (
    check_running,
    is_running,
    is_booting,
    alarms,
    check_alarms,
    check_local_alarms,
    check_virtual_hosts,
    check_if_metadata_store_is_initialized,
    check_if_metadata_store_is_initialized_with_data,
    has_reached_target_cluster_size,
    listeners,
    check_port_listener,
    check_protocol_listener,
    check_port_connectivity,
    server_version,
    version,
)
