"""Limits are read from the process's own cgroup and its ancestors."""

import pytest

from cortex.protocol import cgroups
from cortex.protocol.machine import count_usable_cores, get_free_memory

VERSION_2 = {
    "cgroup": "0::/job/step",
    "mountinfo": "42 36 0:39 / {root}/v2 rw shared:4 - cgroup2 cgroup2 rw",
    "v2/job/memory.max": "1000",
    "v2/job/memory.current": "700",
    "v2/job/memory.stat": "anon 400\nactive_file 100\ninactive_file 200",
    "v2/job/cpu.max": "150000 100000",
    "v2/job/step/memory.max": "max",
    "v2/job/step/cpu.max": "max 100000",
    "v2/other/memory.max": "5",
}
# A container without a cgroup namespace: the mount's root is the container's cgroup.
VERSION_1 = {
    "cgroup": "4:memory:/docker/a\n2:cpu,cpuacct:/docker/a/task\n1:cpuset:/\n0::/",
    "mountinfo": "1 2 0:3 /docker/a {root}/memory rw - cgroup cgroup rw,memory\n"
    "3 2 0:4 /docker/a {root}/cpu rw - cgroup cgroup rw,cpu,cpuacct",
    "memory/memory.limit_in_bytes": "1000",
    "memory/memory.usage_in_bytes": "700",
    "memory/memory.stat": "inactive_file 1\ntotal_inactive_file 300\ntotal_active_file 0",
    "cpu/cpu.cfs_quota_us": "-1",
    "cpu/task/cpu.cfs_quota_us": "75000",
    "cpu/task/cpu.cfs_period_us": "50000",
}


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2])
def test_limits_of_the_own_cgroup_apply(tmp_path, monkeypatch, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text.format(root=tmp_path) + "\n")
    monkeypatch.setattr(cgroups, "PROCESS_DIRECTORY", tmp_path)
    assert get_free_memory() == 600
    assert list(cgroups.list_core_quotas()) == [1.5]
    assert count_usable_cores() == 1


def test_a_system_without_cgroups_has_no_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "PROCESS_DIRECTORY", tmp_path)
    assert not [*cgroups.list_available_bytes(), *cgroups.list_core_quotas()]
