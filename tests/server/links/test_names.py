from contextlib import closing

import pytest

from warrenmq.server.links.names import Address, default_name, short_hostname
from warrenmq.server.links.registry import FOLDER_VARIABLE, Registration, RegistryError, locate


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path))
    return tmp_path


def test_the_default_name_is_completed_with_the_hostname():
    assert default_name({}) == f"rabbit@{short_hostname()}"
    assert default_name({"RABBITMQ_NODENAME": "hare"}) == f"hare@{short_hostname()}"
    assert default_name({"RABBITMQ_NODENAME": "hare@mq.example"}) == "hare@mq.example"


@pytest.mark.parametrize("text", ["", "@h", "a@", "a@b@c", "../a@h", "a b@h", "a@h\n", "a@h:0"])
def test_a_malformed_name_is_refused(text):
    with pytest.raises(ValueError, match="is not a"):
        locate(text)


def test_a_node_is_found_at_its_own_port_only_while_it_runs():
    address = Address("127.0.0.1", 30001, "a@localhost")
    with closing(Registration("a@localhost", address)):
        assert locate("a@localhost") == address
        assert locate("a@localhost:7") == Address("localhost", 7, "a@localhost")
        with pytest.raises(RegistryError, match="a@localhost is already running"):
            Registration("a@localhost", address)
    assert locate("a@localhost") == Address("localhost", 25672, "a@localhost")


def test_what_a_killed_node_left_behind_is_ignored(folder):
    (folder / "a@localhost").write_text("127.0.0.1 30001 a@localhost and more\n")
    assert locate("a@localhost").port == 25672
    with closing(Registration("a@localhost", Address("::1", 9, "a@localhost"))):
        assert locate("a@localhost").port == 9


def test_a_folder_that_others_can_change_is_not_used(folder):
    folder.chmod(0o777)
    with pytest.raises(RegistryError, match="other users can change"):
        Registration("a@localhost", Address("127.0.0.1", 9, "a@localhost"))
