"""The verbs of `rabbitmq-plugins`. They work on the node's file, or on this machine's."""

import os
import re
from collections.abc import Sequence
from typing import Final

from warrenmq import __version__
from warrenmq.cli.ctl.output import printable
from warrenmq.cli.ctl.session import CtlSession, VerbError, failure, usage_error
from warrenmq.server.config.locations import Locations
from warrenmq.server.config.plugins import BUILT_IN, SWITCHED, change_plugins, read_plugins
from warrenmq.server.links.cookie import CookieError
from warrenmq.server.links.errors import UnreachableError


def list_(
    ctl: CtlSession,
    pattern: str = ".*",
    *,
    enabled: bool = False,
    implicitly_enabled: bool = False,
    minimal: bool = False,
    offline: bool = False,
) -> None:
    """List the plugins whose features are built in."""
    try:
        matches = re.compile(pattern).search
    except re.error as error:
        raise usage_error(f"'{pattern}' is not a regular expression: {error}") from None
    listed, running = _update(ctl, (), (), offline, online=False)
    states = {
        name: "enabled" if name in listed else "not_enabled" if name in SWITCHED else "implicit"
        for name in sorted(BUILT_IN)
        if matches(name)
    }
    if enabled or implicitly_enabled:
        wanted = ("enabled", "implicit") if implicitly_enabled else ("enabled",)
        states = {name: state for name, state in states.items() if state in wanted}
    is_running = {name: running is not None and name in running for name in states}
    if not minimal:
        ctl.announce(f'Listing plugins with pattern "{pattern}" ...')
        ctl.announce(" Configured: E = explicitly enabled; e = always on")
        ctl.announce(f" | Status: {'[not asked]' if running is None else f'* = on {ctl.name}'}")
        ctl.announce(" |/")
    marks, width = {"enabled": "E", "implicit": "e", "not_enabled": " "}, max(map(len, BUILT_IN))
    lines = [
        f"[{marks[state]}{'*' if is_running[name] else ' '}] {name:<{width}} {__version__}"
        for name, state in states.items()
    ]
    rows = [
        {"name": name, "version": __version__, "enabled": state, "running": is_running[name]}
        for name, state in states.items()
    ]
    status = "node_down" if running is None else "running"
    ctl.show({"status": status, "plugins": rows}, list(states) if minimal else lines)
    for name in sorted(listed - BUILT_IN):
        ctl.warn(f"{name} is enabled, but WarrenMQ lacks it")


def enable(ctl: CtlSession, *plugins: str, offline: bool = False, online: bool = False) -> None:
    """Add plugins to the enabled-plugins file."""
    if missing := [name for name in plugins if name not in BUILT_IN]:
        raise VerbError(os.EX_SOFTWARE, f"plugins_not_found: WarrenMQ lacks {', '.join(missing)}")
    _report(ctl, "enabled", plugins, *_update(ctl, _some(plugins), (), offline, online))


def disable(ctl: CtlSession, *plugins: str, offline: bool = False, online: bool = False) -> None:
    """Remove plugins from the enabled-plugins file."""
    _report(ctl, "disabled", plugins, *_update(ctl, (), _some(plugins), offline, online))
    for name in sorted((BUILT_IN - SWITCHED).intersection(plugins)):
        ctl.warn(f"{name} is built in, and stays on")


def is_enabled(ctl: CtlSession, *plugins: str, offline: bool = False, online: bool = False) -> None:
    """Fail unless the node has the features of all these plugins."""
    listed, running = _update(ctl, (), (), offline, online=not offline)
    active = BUILT_IN - (SWITCHED - listed) if running is None else running
    if lacking := [name for name in _some(plugins) if name not in active]:
        raise failure(f"Not enabled on node {ctl.name}: {', '.join(lacking)}")
    ctl.conclude(f"Enabled on node {ctl.name}: {', '.join(plugins)}")


def _some(plugins: Sequence[str]) -> Sequence[str]:
    if not plugins:
        raise usage_error("name at least one plugin")
    return plugins


def _update(
    ctl: CtlSession, add: Sequence[str], remove: Sequence[str], offline: bool, online: bool
) -> tuple[set[str], set[str] | None]:
    """What the file lists afterwards, and what runs if the node was reached."""
    if not offline:
        try:
            reply = ctl.call("update_plugins", enable=add, disable=remove)
            return set(reply["listed"]), set(reply["running"])
        except (UnreachableError, CookieError):
            # This machine's file is not that of a node elsewhere.
            if online or ctl.node != (os.environ.get("RABBITMQ_NODENAME", "").strip() or "rabbit"):
                raise
    plugins = read_plugins(Locations(None, os.environ).plugins_file(None), os.environ)
    return set(change_plugins(plugins, add, remove).listed or ()), None


def _report(
    ctl: CtlSession, verb: str, names: Sequence[str], listed: set[str], running: set[str] | None
) -> None:
    lines = [f"The following plugins have been {verb}:", *(f"  {name}" for name in names)]
    waiting = sorted(SWITCHED & (listed ^ running)) if running is not None else []
    if running is None:
        lines.append("Offline change; it takes effect when the node starts.")
    elif waiting:
        ctl.warn(f"restart the process of {ctl.name} for {', '.join(waiting)} to follow")
    facts = {verb: names, "set": sorted(listed), "restart_needed": waiting}
    ctl.show(facts, [] if ctl.quiet or ctl.silent else list(map(printable, lines)))


VERBS: Final = (list_, enable, disable, is_enabled)
