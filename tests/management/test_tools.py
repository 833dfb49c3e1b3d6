"""The routes and verbs that monitoring and provisioning tools use. Values are RabbitMQ's."""

import pytest

from tests.support.operating import run_ctl_in_process
from warrenmq.testing.nodes import LocalNode


@pytest.fixture(autouse=True)
def quick_ctl(monkeypatch):
    monkeypatch.setattr(LocalNode, "run_ctl", run_ctl_in_process)


def test_a_protected_vhost_cannot_be_deleted_through_any_node(shared, api, vhost):
    shared[1].ctl("enable_vhost_deletion_protection", vhost)
    api.put(f"vhosts/{vhost}", description="still protected")
    assert api.send("DELETE", f"vhosts/{vhost}").status_code == 412
    refusal = shared[1].run_ctl("delete_vhost", vhost)
    assert (refusal.returncode, "is protected from deletion" in refusal.stderr) == (69, True)

    (entry,) = [each for each in api.get("definitions")["vhosts"] if each["name"] == vhost]
    shared[0].ctl("disable_vhost_deletion_protection", vhost)
    api.call("DELETE", f"vhosts/{vhost}")
    api.post("definitions", vhosts=[{"name": vhost, "metadata": entry["metadata"]}])
    assert api.get(f"vhosts/{vhost}")["protected_from_deletion"] is True
    api.call("DELETE", f"vhosts/{vhost}/deletion/protection")
    assert api.get(f"vhosts/{vhost}")["protected_from_deletion"] is False


def test_a_vhosts_tags_are_replaced_and_cleared(shared, api, vhost):
    for tags in (["a", "b"], ["c"], []):
        shared[1].ctl("set_vhost_tags", vhost, *tags)
        assert api.get(f"vhosts/{vhost}")["tags"] == tags
    assert shared[1].run_ctl("set_vhost_tags", "absent").returncode == 65


def test_a_vhost_needs_no_starting(shared, api, vhost):
    assert "is already running" in shared[0].ctl("restart_vhost", "-p", vhost)
    assert shared[0].run_ctl("restart_vhost", "-p", "absent").returncode == 65
    assert api.send("POST", f"vhosts/{vhost}/start/{shared[1].name}").status_code == 204
    assert api.send("POST", f"vhosts/{vhost}/start/other@host").status_code == 400


def test_permissions_are_set_in_every_vhost(shared, api, vhost):
    api.add_user("everywhere", "")
    shared[0].ctl("set_permissions_globally", "everywhere", "c", "w", "r")
    granted = {each["vhost"]: each["write"] for each in api.get("users/everywhere/permissions")}
    assert granted == {each["name"]: "w" for each in api.get("vhosts")}
    api.call("DELETE", "users/everywhere")
