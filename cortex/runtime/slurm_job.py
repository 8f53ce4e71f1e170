"""The SLURM job that this process runs in: its hosts, its time limit and its requeue."""

import os
import re
import subprocess
from typing import NamedTuple

from cortex.errors import ClusterError, ConfigError


class Host(NamedTuple):
    name: str
    core_count: int


def get_job_id() -> str:
    if "SLURM_JOB_ID" not in os.environ:
        raise ConfigError("SLURM_JOB_ID is not set; submit the job with sbatch, or use salloc")
    return os.environ["SLURM_JOB_ID"]


def list_hosts() -> list[Host]:
    """Return the allocated hosts. A batch script runs on the first."""
    get_job_id()
    names = _call_slurm("scontrol", "show", "hostnames", os.environ["SLURM_JOB_NODELIST"]).split()
    core_counts = parse_core_counts(os.environ["SLURM_JOB_CPUS_PER_NODE"])
    return [Host(name, count) for name, count in zip(names, core_counts, strict=True)]


def get_host_address(name: str) -> str:
    """Return the NodeAddr of a host. Its name need not resolve."""
    return _call_slurm("sinfo", "--all", "--noheader", f"--nodes={name}", "--format=%o").split()[0]


def get_seconds_left() -> int | None:
    """Return the seconds until the job's time limit, or None if it has no limit."""
    listing = _call_slurm("squeue", "--noheader", f"--jobs={get_job_id()}", "--format=%A %L")
    # The id of a job array's last task lists the other tasks too.
    time_left_by_id = dict(line.split() for line in listing.splitlines())
    return parse_time_left(time_left_by_id[get_job_id()])


def requeue_job() -> None:
    job_id = get_job_id()
    if task_id := os.environ.get("SLURM_ARRAY_TASK_ID"):
        job_id = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{task_id}"
    _call_slurm("scontrol", "requeue", job_id)


def parse_core_counts(text: str) -> list[int]:
    """Expand a list such as "32(x2),16" to [32, 32, 16]."""
    core_counts = []
    for core_count, repeat_count in re.findall(r"(\d+)(?:\(x(\d+)\))?", text):
        core_counts += [int(core_count)] * int(repeat_count or 1)
    return core_counts


def parse_time_left(text: str) -> int | None:
    """Convert squeue's [DAYS-][HOURS:]MINUTES:SECONDS to seconds."""
    if text in ("UNLIMITED", "NOT_SET"):
        return None
    match = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", text)
    if not match:  # squeue prints INVALID once the limit has passed
        return 0
    days, hours, minutes, seconds = map(int, match.groups("0"))
    return ((24 * days + hours) * 60 + minutes) * 60 + seconds


def _call_slurm(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except OSError as error:
        raise ClusterError(f"cannot run {command[0]}: {error.strerror}") from None
    except subprocess.CalledProcessError as error:
        raise ClusterError(f"`{' '.join(command)}` failed: {error.stderr.strip()}") from None
