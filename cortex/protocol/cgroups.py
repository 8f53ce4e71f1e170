"""The memory and CPU limits of this process's control group and its ancestors, version 1 or 2."""

from collections.abc import Iterator
from pathlib import Path

PROCESS_DIRECTORY = Path("/proc/self")


def list_available_bytes() -> Iterator[int]:
    """Yield what each memory limit has left. Page cache is reclaimable, so it counts as free."""
    for directory in _list_directories("memory"):
        limit = _read_text(directory / "memory.max", directory / "memory.limit_in_bytes")
        usage = _read_text(directory / "memory.current", directory / "memory.usage_in_bytes")
        if limit.isdigit():
            statistics = dict(map(str.split, _read_text(directory / "memory.stat").splitlines()))
            # In version 1, only the keys that start with "total_" include descendants.
            cache_bytes = sum(
                int(statistics.get(f"total_{key}", statistics.get(key, 0)))
                for key in ("active_file", "inactive_file")
            )
            yield max(0, int(limit) - max(0, int(usage or 0) - cache_bytes))


def list_core_quotas() -> Iterator[float]:
    """Yield each CPU bandwidth limit, in cores."""
    for directory in _list_directories("cpu"):
        limit = _read_text(directory / "cpu.max", directory / "cpu.cfs_quota_us")
        quota, _, period = limit.partition(" ")
        if quota.isdigit():  # unlimited is "max" or "-1"
            yield int(quota) / int(period or _read_text(directory / "cpu.cfs_period_us"))


def _list_directories(controller: str) -> Iterator[Path]:
    """Yield this process's cgroup directory for `controller`, and its visible ancestors."""
    for line in _read_text(PROCESS_DIRECTORY / "cgroup").splitlines():
        _, controllers, cgroup_path = line.split(":", 2)
        is_version_2 = not controllers
        if not is_version_2 and controller not in controllers.split(","):
            continue
        for mount_root, mount_point in _list_mounts(None if is_version_2 else controller):
            if Path(cgroup_path).is_relative_to(mount_root):
                relative_path = Path(cgroup_path).relative_to(mount_root)
                yield from (mount_point / path for path in (relative_path, *relative_path.parents))


def _list_mounts(controller: str | None) -> Iterator[tuple[Path, Path]]:
    """Yield (root, mount point) of the version 1 mounts of `controller`, or of version 2 mounts."""
    for line in _read_text(PROCESS_DIRECTORY / "mountinfo").splitlines():
        mount_fields, _, file_system_fields = line.partition(" - ")
        file_system, *_, options = file_system_fields.split()
        if controller is None:
            is_match = file_system == "cgroup2"
        else:
            is_match = file_system == "cgroup" and controller in options.split(",")
        if is_match:
            mount_root, mount_point = mount_fields.split()[3:5]
            yield Path(mount_root), Path(mount_point)


def _read_text(*paths: Path) -> str:
    """Return the contents of the first readable file, or "" if there is none."""
    for path in paths:
        try:
            return path.read_text(errors="surrogateescape").strip()
        except OSError:
            continue
    return ""
