"""`warrenctl`'s verbs for a node and for the cluster's membership."""

import os
from pathlib import Path
from typing import Final

from warrenmq.cli.ctl.output import Row, printable, section_lines
from warrenmq.cli.ctl.session import CtlSession, failure, integer, size_writer, usage_error
from warrenmq.core.errors import OutcomeUnknownError
from warrenmq.server.links.cookie import CookieError
from warrenmq.server.links.errors import UnreachableError


def status(ctl: CtlSession, *, unit: str = "gb") -> None:
    """Show the node's state, versions, memory, disk and listeners."""
    sized = size_writer(unit)
    ctl.announce(f"Status of node {ctl.name} ...")
    facts = machine_status(ctl)
    totals = facts["totals"]
    build = "compiled" if facts["compiled"] else "interpreted"
    sections = {
        "Runtime": [
            f"OS PID: {facts['pid']}",
            f"OS: {facts['os']}",
            f"Uptime (seconds): {facts['uptime']}",
            f"Broker: {facts['state']}",
            f"Is under maintenance?: {str(facts['is_under_maintenance']).lower()}",
            f"Product name: {facts['product_name']}",
            f"Product version: {facts['product_version']}",
            f"RabbitMQ version: {facts['rabbitmq_version']}",
            f"Node name: {facts['name']}",
            f"Python: {facts['python_version']}, {build}",
        ],
        "Cores": [_core_line(core, sized(core["rss"])) for core in facts.get("cores", ())],
        "Data directory": [f"Node data directory: {facts['data_directory']}"],
        "Config files": [f" * {path}" for path in facts["config_files"]],
        "Alarms": alarm_lines(facts["alarms"]) + _trouble_lines(facts),
        "Memory": [
            f"Total memory used: {sized(facts['memory']['total']['rss'])}",
            f"Memory high watermark setting: {sized(facts['vm_memory_high_watermark_limit'])}",
        ],
        "Free Disk Space": [
            f"Low free disk space watermark: {sized(facts['disk_free_limit'])}",
            f"Free disk space: {sized(facts['disk_free'])}",
        ],
        "Totals": [
            f"Connection count: {totals['connection_count']}",
            f"Queue count: {totals['queue_count']}",
            f"Virtual host count: {totals['virtual_host_count']}",
        ],
        "Listeners": [f"Interface: {listener_text(each)}" for each in facts["listeners"]],
    }
    if not sections["Cores"]:
        del sections["Cores"]
    ctl.show(facts, section_lines(sections))


def machine_status(ctl: CtlSession) -> Row:
    """A node's status over all its cores. Release 0.1.0 has only `status`."""
    facts: Row = ctl.call("status")
    return dict(ctl.call("machine_status")) if facts.get("cores") else facts


def cluster_status(ctl: CtlSession) -> None:
    """Show the members, who is running, and who votes."""
    ctl.announce(f"Cluster status of node {ctl.name} ...")
    facts = ctl.call("cluster_status")
    waiting = f", waiting for {', '.join(facts['waiting_for'])}" if facts["waiting_for"] else ""
    sections = {
        "Basics": [
            f"Cluster name: {facts['cluster_name']}",
            f"Metadata store: {facts['store']}",
            f"Metadata changes: {'possible' if facts['current'] else 'refused'}{waiting}",
            *facts["notes"],
        ],
        "Disk Nodes": facts["disk_nodes"],
        "RAM Nodes": facts["ram_nodes"],
        "Running Nodes": facts["running_nodes"],
        "Down Nodes": facts["down_nodes"],
        "Voters": facts["voters"],
        "Cores": [
            f"{machine}: {sum(cores.values())} of {len(cores)} running"
            for machine, cores in facts.get("cores", {}).items()
        ],
        "Zones": [f"{name}: {printable(zone)}" for name, zone in facts.get("zones", {}).items()],
        "Versions": [
            f"{name}: {version['product_name']} {version['product_version']}"
            for name, version in facts["versions"].items()
        ],
        "Maintenance status": [
            f"Node: {name}, status: {state}" for name, state in facts["maintenance_status"].items()
        ],
        "Alarms": alarm_lines(facts["alarms"]),
        "Network Partitions": [],
        "Listeners": [
            f"Node: {name}, interface: {listener_text(each)}"
            for name, listeners in facts["listeners"].items()
            for each in listeners
        ],
    }
    for title in ("RAM Nodes", "Down Nodes", "Zones", "Cores"):
        if not sections[title]:
            del sections[title]
    ctl.show(facts, section_lines(sections))


def ping(ctl: CtlSession) -> None:
    """Check that the node's process answers, with or without its broker."""
    ctl.call("is_running")
    ctl.announce("Ping succeeded")


def await_startup(ctl: CtlSession) -> None:
    """Wait until the node serves clients, even if it does not listen yet."""
    ctl.wait(ctl.name, lambda: _why_not_running(ctl))


def wait(ctl: CtlSession, pid_file: str | None = None, *, pid: str | None = None) -> None:
    """Like await_startup, but fail if the given process ends."""

    def what_remains() -> str | None:
        known = _pid_in(pid_file) if pid is None else integer(pid, "the process id")
        if known is not None and not _is_alive(known):
            raise failure(f"process {known} is not running")
        return _why_not_running(ctl)

    ctl.announce(f"Waiting for node {ctl.name} to start ...")
    ctl.wait(ctl.name, what_remains)


def await_online_nodes(ctl: CtlSession, count: str) -> None:
    """Wait until at least this many members are running."""
    wanted = integer(count, "the count")
    ctl.announce(f"Will wait for at least {wanted} nodes to join the cluster of {ctl.name}.")

    def what_remains() -> str | None:
        running = len(ctl.call("cluster_status")["running_nodes"])
        return f"{running} are running" if running < wanted else None

    ctl.wait(f"{wanted} nodes", what_remains)


def stop(ctl: CtlSession, pid_file: str | None = None, *, idempotent: bool = False) -> None:
    """End the node's process, and wait for that."""
    ctl.announce(f"Stopping and halting node {ctl.name} ...")
    address, pid = ctl.address, _pid_in(pid_file)
    if idempotent and _is_gone(ctl):
        return
    ctl.call("stop")
    # Once the node has withdrawn its name, that would lead to the default port instead.
    ctl.node = f"{address.node}:{address.port}"
    ctl.wait("the node to stop", lambda: None if _is_gone(ctl) else "it still answers")
    if pid is not None:
        ctl.wait("the node to stop", lambda: f"process {pid} runs" if _is_alive(pid) else None)


def shutdown(ctl: CtlSession, *, wait: bool = False, no_wait: bool = False) -> None:
    """The same as stop. It waits unless told not to."""
    if no_wait:
        ctl.call("stop")
    else:
        stop(ctl)


def stop_app(ctl: CtlSession) -> None:
    """Stop the broker, and leave the process running."""
    ctl.announce(f"Stopping rabbit application on node {ctl.name} ...")
    ctl.call_patiently("Stopping", "stop_app")


def start_app(ctl: CtlSession) -> None:
    """Start the broker again."""
    ctl.announce(f"Starting node {ctl.name} ...")
    ctl.call_patiently("Starting", "start_app")


def reset(ctl: CtlSession) -> None:
    """Leave the cluster, and delete all of this node's data."""
    ctl.announce(f"Resetting node {ctl.name} ...")
    ctl.call_patiently("Resetting", "reset", force=False)


def force_reset(ctl: CtlSession) -> None:
    """Delete all of this node's data without telling its cluster."""
    ctl.announce(f"Forcefully resetting node {ctl.name} ...")
    ctl.call_patiently("Resetting", "reset", force=True)


def force_boot(ctl: CtlSession) -> None:
    """Go on from this node's metadata, as most voters are lost for good."""
    ctl.call_patiently("Recovering", "force_boot")


def join_cluster(ctl: CtlSession, member: str, *, disc: bool = False, ram: bool = False) -> None:
    """Join the cluster of another node."""
    if disc and ram:
        raise usage_error("the node type must be either disc or ram")
    ctl.announce(f"Clustering node {ctl.name} with {member}")
    ctl.call_patiently("Joining", "join_cluster", target=member, ram=ram)


def change_cluster_node_type(ctl: CtlSession, disc_or_ram: str) -> None:
    """Make this node a disc node or a RAM node."""
    if disc_or_ram not in ("disc", "disk", "ram"):
        raise usage_error("the node type must be either disc or ram")
    ctl.announce(f"Turning {ctl.name} into a {disc_or_ram} node")
    ctl.call_patiently("Changing the type", "change_cluster_node_type", disc=disc_or_ram != "ram")


def forget_cluster_node(ctl: CtlSession, member: str, *, dry_run: bool = False) -> None:
    """Remove a stopped node from the cluster, and name the queues that lose by it."""
    if dry_run:
        ctl.announce(f"This is what removing node {member} from the cluster would cost")
        losses = ctl.call("losses_without_node", name=member)
    else:
        ctl.announce(f"Removing node {member} from the cluster")
        # Release 0.1.0 does not say.
        losses = ctl.call_patiently("Removing", "forget_cluster_node", name=member) or []
    if losses:
        ctl.show({"result": "ok", "losses": losses}, [printable(each["text"]) for each in losses])


def set_cluster_name(ctl: CtlSession, name: str) -> None:
    """Set the name that clients and dashboards are told."""
    ctl.announce(f"Setting cluster name to {name} ...")
    ctl.call("set_cluster_name", name=name)


def set_vm_memory_high_watermark(ctl: CtlSession, fraction: str, size: str | None = None) -> None:
    """Block publishers above a fraction of memory, or above 'absolute SIZE'."""
    limit: float | str
    if fraction == "absolute" and size is not None:
        limit = size
    elif size is None and fraction.replace(".", "", 1).isdecimal():
        limit = float(fraction)
    else:
        raise usage_error("give a fraction such as 0.4, or 'absolute' and a size such as 2GB")
    ctl.announce(f"Setting memory threshold on {ctl.name} to {limit} ...")
    ctl.call("set_memory_limit", limit=limit)


def set_disk_free_limit(ctl: CtlSession, size: str, factor: str | None = None) -> None:
    """Block publishers while less disk is free: a size, or 'mem_relative FACTOR'."""
    limit: float | str = size
    if factor is not None:
        if size != "mem_relative" or not factor.replace(".", "", 1).isdecimal():
            raise usage_error("give a size such as 2GB, or 'mem_relative' and a factor such as 1.5")
        limit = float(factor)
    times = "" if factor is None else " times the total memory"
    ctl.announce(f"Setting disk free limit on {ctl.name} to {limit}{times} ...")
    ctl.call("set_disk_limit", limit=limit)


def _why_not_running(ctl: CtlSession) -> str | None:
    try:
        return None if ctl.call("is_running") else "its broker is not running"
    except UnreachableError as error:
        if not error.refused:
            raise
        return "nothing listens yet"
    except CookieError as error:
        # A node's first start creates the cookie.
        return str(error)


def _is_gone(ctl: CtlSession) -> bool:
    try:
        ctl.call("is_running")
    except UnreachableError as error:
        return error.refused
    except OutcomeUnknownError:
        return False
    return False


def _pid_in(pid_file: str | None) -> int | None:
    """None while there is no such file, or it has not been written yet."""
    try:
        return None if pid_file is None else int(Path(pid_file).read_bytes())
    except (OSError, ValueError):
        return None


def _is_alive(pid: int) -> bool:
    try:
        os.getpgid(pid)
    except (ProcessLookupError, OverflowError):
        return False
    return True


def _core_line(core: Row, memory: str) -> str:
    state = f"OS PID {core['pid']}, {memory}" if core["pid"] else "not running"
    surplus = ", handing its queues over" if core["surplus"] else ""
    return f"{core['name']}: {state}, restarts: {core['restarts']}{surplus}"


def _trouble_lines(facts: Row) -> list[str]:
    """Release 0.1.0 reports none of these."""
    hung = ["The disk does not answer"] if facts.get("disk_hung") else []
    cores = [facts["core_trouble"]] if facts.get("core_trouble") else []
    return [*hung, *cores, *facts.get("suspended_queues", {}).get("reasons", ())]


def alarm_lines(alarms: list[Row]) -> list[str]:
    names = {
        "disk": "Free disk space",
        "memory": "Memory",
        "file_descriptors": "File descriptor limit",
    }
    return [f"{names[alarm['resource']]} alarm on node {alarm['node']}" for alarm in alarms]


def listener_text(listener: Row) -> str:
    return f"{listener['interface']}, port: {listener['port']}, protocol: {listener['protocol']}"


VERBS: Final = (
    status,
    cluster_status,
    ping,
    await_startup,
    wait,
    await_online_nodes,
    stop,
    shutdown,
    stop_app,
    start_app,
    reset,
    force_reset,
    force_boot,
    join_cluster,
    change_cluster_node_type,
    forget_cluster_node,
    set_cluster_name,
    set_vm_memory_high_watermark,
    set_disk_free_limit,
)
