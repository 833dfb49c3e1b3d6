import pytest

from warrenmq.server.cgroups import memory_limit

UNLIMITED_V1 = "9223372036854771712"
V2 = "30 23 0:26 {root} {at} rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = "40 36 0:36 {root} {at} rw,relatime - cgroup cgroup rw,memory"
V1_CPU = "41 36 0:37 {root} {at} rw,relatime - cgroup cgroup rw,cpu,cpuacct"
UNIT = "system.slice/warrenmq.service"

CASES = {
    "a systemd unit": (V2, "/", f"0::/{UNIT}", {f"{UNIT}/memory.max": "500"}, 500),
    "a slice that is tighter than its unit": (
        *(V2, "/", f"0::/{UNIT}"),
        {f"{UNIT}/memory.max": "500", "system.slice/memory.max": "300"},
        300,
    ),
    "a throttle below the limit": (
        *(V2, "/", f"0::/{UNIT}"),
        {f"{UNIT}/memory.max": "500", f"{UNIT}/memory.high": "400"},
        400,
    ),
    "no limit but a neighbour's": (
        *(V2, "/", f"0::/{UNIT}"),
        {f"{UNIT}/memory.max": "max", "user.slice/memory.max": "100"},
        None,
    ),
    "a container with a namespace": (V2, "/", "0::/", {"memory.max": "500"}, 500),
    "a colon in the name": (V2, "/", "0::/pod:cri:1", {"pod:cri:1/memory.max": "500"}, 500),
    "version 1, nested": (
        *(V1, "/", "5:cpu,cpuacct:/other\n4:memory:/a/b\n0::/"),
        {"a/b/memory.limit_in_bytes": UNLIMITED_V1, "a/memory.limit_in_bytes": "700"},
        700,
    ),
    "version 1, mounted from the container's group": (
        *(V1, "/docker/abc", "4:memory:/docker/abc/inner"),
        {"memory.limit_in_bytes": "700", "inner/memory.limit_in_bytes": "600"},
        600,
    ),
    "a group outside the mount": (V1, "/x", "4:memory:/", {"memory.limit_in_bytes": "700"}, 700),
    "another controller": (V1_CPU, "/", "4:memory:/", {"memory.limit_in_bytes": "700"}, None),
}


@pytest.mark.parametrize("case", CASES)
def test_the_lowest_limit_on_the_way_to_the_root_counts(tmp_path, case):
    mount, root, groups, files, expected = CASES[case]
    mount_point = tmp_path / "control gröups"
    for name, content in files.items():
        (mount_point / name).parent.mkdir(parents=True, exist_ok=True)
        (mount_point / name).write_text(f"{content}\n")
    mount = mount.format(root=root, at=str(mount_point).replace(" ", r"\040"))
    (tmp_path / "mountinfo").write_text(f"22 1 8:1 / / rw - ext4 /dev/sda1 rw\n{mount}\n")
    (tmp_path / "cgroup").write_text(f"{groups}\n")
    assert memory_limit(tmp_path) == expected


def test_a_system_without_control_groups_has_no_limit(tmp_path):
    assert memory_limit(tmp_path) is None
