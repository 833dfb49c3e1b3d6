import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.chaos.hosts import SANDBOX


def has_namespaces():
    if not all(shutil.which(tool) for tool in ("unshare", "ip")):
        return False
    bridge = ["ip", "link", "add", "bridge0", "type", "bridge"]
    return subprocess.run([*SANDBOX, *bridge], capture_output=True).returncode == 0


def run_drill(module, *options):
    drill = subprocess.run(
        [sys.executable, "-m", module, *options],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert drill.returncode == 0, drill.stdout + drill.stderr
    return drill.stdout


def test_a_cluster_of_named_hosts_goes_on_without_a_node_that_is_cut_off():
    if not has_namespaces():
        pytest.skip("needs Linux's user and network namespaces, and iproute2")
    options = ["--minutes", "0", "--faults", "isolate", "--lasting", "3", "--seed", "1"]
    report = run_drill("tests.chaos", *options)
    assert "for 3 s: confirms paused" in report
    for protocol in ("AMQP 0-9-1", "Stream protocol", "MQTT"):
        assert re.search(rf"^{protocol}: [1-9]", report, re.MULTILINE)


def test_nothing_is_lost_when_a_core_is_killed():
    if not has_namespaces():
        pytest.skip("needs Linux's user and network namespaces, and iproute2")
    options = ["--minutes", "0", "--cores", "2", "--faults", "kill_core", "--lasting", "0.3"]
    # With this seed it is the first core, which alone answers warrenctl.
    assert "kill_core at" in run_drill("tests.chaos", *options, "--seed", "534280")


def test_a_kill_and_a_drain_cost_clients_on_other_nodes_only_a_pause(etcd_installed):
    drill = run_drill("tests.chaos.failovers", "--kills", "1", "--drains", "1", "--rate", "10")
    assert "kill: confirms paused" in drill
    assert "drain: confirms paused" in drill
