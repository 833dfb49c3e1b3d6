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


def test_a_cluster_of_named_hosts_goes_on_without_a_node_that_is_cut_off():
    if not has_namespaces():
        pytest.skip("needs Linux's user and network namespaces, and iproute2")
    options = ["--minutes", "0", "--faults", "isolate", "--lasting", "3", "--seed", "1"]
    drill = subprocess.run(
        [sys.executable, "-m", "tests.chaos", *options],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert drill.returncode == 0, drill.stdout + drill.stderr
    assert "for 3 s: confirms paused" in drill.stdout
