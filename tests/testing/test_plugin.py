"""The fixtures, as a project that has merely installed WarrenMQ meets them."""

import os
import signal

import psutil
import pytest

from tests.support.messaging import eventually
from tests.testing.project import ROOT, documented_examples

EXAMPLE_TESTS, EXAMPLE_SCRIPT = documented_examples()


def test_the_documented_tests_pass_and_leave_nothing(project, etcd_installed):
    project.write("test_orders.py", EXAMPLE_TESTS)
    output = project.pytest("-W", "error::warrenmq.testing.NoEtcdWarning")
    assert "2 passed" in output, output
    assert project.leftovers() == []


def test_under_xdist_and_without_etcd_they_pass_with_a_warning(project):
    project.environment["PATH"] = str(project.home)
    project.write("test_orders.py", EXAMPLE_TESTS)
    output = project.pytest("-n", "2")
    assert "2 passed" in output, output
    assert "NoEtcdWarning" in output and "one disc node (the first) and 2 RAM nodes" in output
    assert "no failover" in output and "apt install etcd-server" in output
    assert project.leftovers() == []


def test_the_documented_script_needs_no_pytest(project):
    project.write("pytest.py", "raise ImportError")
    output = project.python("-c", EXAMPLE_SCRIPT)
    assert "shop" in output and "Traceback" not in output, output
    assert project.leftovers() == []


IMPORTS = """
import sys

def test_at_first():
    assert {name for name in sys.modules if name.startswith("warrenmq.")} == {
        "warrenmq.core", "warrenmq.core.errors", "warrenmq.server", "warrenmq.server.errors",
        "warrenmq.testing", "warrenmq.testing.interface", "warrenmq.testing.plugin",
    }

def test_with_a_node(warrenmq_node):
    assert not {"asyncio", "cryptography", "msgspec"} & set(sys.modules)
"""


def test_the_plugin_imports_next_to_nothing(project):
    project.write("test_imports.py", IMPORTS)
    output = project.pytest()
    assert "2 passed" in output, output


def test_a_failed_test_shows_the_log_and_its_frozen_node_is_cleared_away(project):
    project.write("test_it.py", "def test(warrenmq_node): warrenmq_node.freeze(); assert False")
    output = project.pytest()
    assert "1 failed" in output and output.count("log of rabbit1@localhost") == 1, output
    assert "rabbit1@localhost is ready for clients" in output
    assert project.leftovers() == []


WAITS = """
import signal

def test(request):
    # A shell starts its background jobs with Ctrl-C ignored, and we would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    nodes = request.getfixturevalue({fixture!r})
    (nodes[0] if isinstance(nodes, list) else nodes).freeze()
    print("frozen", flush=True)
    input()
"""


@pytest.mark.parametrize(
    ("ending", "fixture", "etcd_members"),
    [(signal.SIGKILL, "warrenmq_cluster", 3), (signal.SIGINT, "warrenmq_node", 0)],
)
def test_nothing_outlives_pytest(project, etcd_installed, ending, fixture, etcd_members):
    project.write("test_it.py", WAITS.format(fixture=fixture))
    with project.launch_pytest("-s") as run:
        assert any("frozen" in line for line in run.stdout)
        eventually(
            lambda: psutil.STATUS_STOPPED in [each.status() for each in project.processes()],
            "a frozen node",
        )
        assert [each.name() for each in project.processes()].count("etcd") == etcd_members
        assert list(project.temp.iterdir())
        os.killpg(run.pid, ending)
        run.stdout.read()
    eventually(lambda: not project.leftovers(), "all to be cleared away")


OUR_RULES = """
def test_traceback(warrenmq_node):
    with warrenmq_node.log_file.open("a") as log:
        log.write("Traceback (most recent call last):\\n")

def test_no_etcd(warrenmq_cluster):
    raise SystemExit("it ran")
"""


def test_our_own_tests_fail_on_a_traceback_and_without_etcd(project):
    project.environment["PATH"] = str(project.home)
    project.write("conftest.py", (ROOT / "tests/conftest.py").read_text())
    project.write("test_it.py", OUR_RULES)
    output = project.pytest()
    assert "1 failed, 1 error" in output, output
    assert "rabbit1@localhost logged a traceback" in output and "run `make etcd`" in output
    assert output.count("log of rabbit1@localhost") == 1
