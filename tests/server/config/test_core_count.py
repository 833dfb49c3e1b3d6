import os
import re

import pytest

from warrenmq.server import cgroups
from warrenmq.server.config.settings import Options, load_config
from warrenmq.server.errors import NodeError


def load(folder, text, **options):
    (folder / "rabbitmq.conf").write_text(text)
    return load_config(Options(config_file=folder / "rabbitmq.conf", **options), {})


def test_one_core_is_the_default_and_the_option_beats_the_key(tmp_path):
    assert load(tmp_path, "").cores == 1
    assert load(tmp_path, "cores = 4").cores == 4
    assert load(tmp_path, "cores = 4", cores=1).cores == 1


@pytest.mark.parametrize(("quota", "cores"), [(None, 8), (0.5, 1), (2.5, 2), (64.0, 8)])
def test_auto_keeps_within_the_quota(tmp_path, monkeypatch, quota, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    monkeypatch.setattr(cgroups, "cpu_quota", lambda: quota)
    assert load(tmp_path, "cores = auto").cores == cores


@pytest.mark.parametrize(
    ("mount", "group", "files", "quota"),
    [
        ("cgroup2 none rw", "0::/pod/app", {"pod/cpu.max": "250000 100000"}, 2.5),
        ("cgroup2 none rw", "0::/pod/app", {"pod/app/cpu.max": "max 100000"}, None),
        *(
            (
                "cgroup none rw,cpu,cpuacct",
                "3:cpu,cpuacct:/pod",
                {"pod/cpu.cfs_quota_us": text, "pod/cpu.cfs_period_us": "50000"},
                quota,
            )
            for text, quota in (("150000", 3), ("-1", None))
        ),
    ],
)
def test_the_quota_is_read_from_either_version(tmp_path, mount, group, files, quota):
    (tmp_path / "groups/pod/app").mkdir(parents=True)
    (tmp_path / "cgroup").write_text(f"{group}\n")
    (tmp_path / "mountinfo").write_text(f"30 20 0:26 / {tmp_path}/groups rw - {mount}\n")
    for name, text in files.items():
        (tmp_path / "groups" / name).write_text(f"{text}\n")
    assert cgroups.cpu_quota(tmp_path) == quota


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("cores = 0", {}, "from 1 to 32, or auto"),
        ("cores = many", {}, "from 1 to 32, or auto"),
        ("distribution.listener.port_range.max = 25673", {"cores": 3}, "ports 25672 to 25674"),
        ("", {"name": "rabbit~2@here"}, "'~' is kept for its cores"),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, text, options, cause):
    with pytest.raises(NodeError, match=re.escape(cause)):
        load(tmp_path, text, **options)
