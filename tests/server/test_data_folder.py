import json
import os
import shutil
import socket
from contextlib import closing
from pathlib import Path

import pytest

from warrenmq.server.config.settings import Options, load_config
from warrenmq.server.data_folder import DataFolder
from warrenmq.server.errors import NodeError


@pytest.fixture
def open_folder(tmp_path):
    def open_folder(name=None, data_dir=None):
        options = Options(name, data_dir=data_dir, config_file=Path(os.devnull))
        return closing(DataFolder(load_config(options, {"RABBITMQ_MNESIA_BASE": str(tmp_path)})))

    return open_folder


def test_a_node_keeps_its_id_until_it_is_reset(open_folder, tmp_path):
    with open_folder("a@h") as folder:
        first = folder.node_id
        assert folder.path == tmp_path / "a@h"
        folder.messages.mkdir()
        (folder.path / "notes.txt").touch()
    with open_folder("a@h") as folder:
        assert folder.node_id == first
        folder.reset()
        assert folder.node_id != first
        assert sorted(os.listdir(folder.path)) == ["node.json", "notes.txt"]


def test_a_reset_that_was_cut_short_is_finished_at_the_next_start(open_folder, monkeypatch):
    with open_folder("a@h") as folder, monkeypatch.context() as patch:
        first = folder.node_id
        folder.messages.mkdir()
        patch.setattr(shutil, "rmtree", os.unlink)
        with pytest.raises(NodeError):
            folder.reset()
    with open_folder("a@h") as folder:
        assert folder.node_id != first
        assert not folder.messages.exists()


def test_the_default_folder_is_found_after_the_machine_is_renamed(open_folder, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "before")
    with open_folder() as folder:
        first = (folder.path, folder.name, folder.node_id)
    monkeypatch.setattr(socket, "gethostname", lambda: "after.example")
    with open_folder() as folder:
        assert (folder.path, folder.name, folder.node_id) == first
    with open_folder("rabbit@after") as folder:
        assert folder.node_id != first[2]


def test_a_folder_serves_one_node(open_folder, tmp_path):
    with open_folder("a@h", tmp_path), pytest.raises(NodeError, match="is locked"):
        open_folder("a@h", tmp_path)
    with pytest.raises(NodeError, match="belongs to a@h, not b@h"):
        open_folder("b@h", tmp_path)


@pytest.mark.parametrize(
    ("entry", "content", "problem"),
    [
        ("node.json", json.dumps({"format": 99}), "has format 99"),
        ("node.json", '{"format": 1, "na', "is damaged"),
        ("schema.DAT", "", "RabbitMQ's data"),
        ("messages", "", "has data but no node.json"),
    ],
)
def test_a_folder_that_is_not_understood_is_left_alone(
    open_folder, tmp_path, entry, content, problem
):
    (tmp_path / entry).write_text(content)
    with pytest.raises(NodeError, match=problem):
        open_folder("a@h", tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {entry: content}
