"""clusters/slurm.sbatch on a real two-node SLURM, in namespaces that have no route out."""

import os
import re
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from local_nodes import can_isolate
from support.samples import FEEDBACK, ROOT, read_summary, run_cli
from support.waiting import wait_until

from cortex.runtime.slurm_job import parse_core_counts, parse_time_left

PACKAGE_ROOT = ROOT / ".venv/slurm"
UNSHARE_COMMAND = [
    "unshare",
    "--net",
    "--mount",
    "--uts",
    "--pid",
    "--fork",
    "--kill-child",
    "--mount-proc",
]

# Its results are the same everywhere, but it is too slow to finish before the job's first requeue.
MODEL_SOURCE = """
import os, resource, time
import numpy as np
import cortex

class Counter(cortex.PlainModel):
    def ports(self, up):
        return {"count": cortex.Port("dense", number="int64")}

    def initial(self, sources, rng):
        return {"count": np.zeros((), np.int64)}

    def commit(self, memory, view):
        if "SLURM_JOB_ID" in os.environ:
            assert resource.getrlimit(resource.RLIMIT_NOFILE)[0] > 1024
            if "SLURM_RESTART_COUNT" not in os.environ:
                time.sleep(0.2)
        memory["count"] += view.read()[0]["bits"].sum()
        return memory
"""


class SlurmHosts:
    """Runs commands on the first host."""

    def __init__(self, init_process, directory):
        self.init_process, self.directory = init_process, directory
        self._initial_temporary_paths = self._list_temporary_paths()

    def call(self, *command):
        namespaces = f"--target={self.init_process.pid}", "--net", "--mount", "--uts", "--pid"
        environment = os.environ | {
            "SLURM_CONF": str(self.directory / "slurm.conf"),
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HOME": str(self.directory),
        }
        hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        limit = "prlimit", f"--nofile=1024:{hard_limit}"
        command = ["nsenter", *namespaces, *limit, "env", f"--chdir={self.directory}", *command]
        return subprocess.check_output(command, env=environment, text=True).strip()

    def submit_job(self, *arguments, minutes=10):
        options = "--parsable", "--nodes=2", "--cpus-per-task=1", f"--time={minutes}"
        return self.call("sbatch", *options, ROOT / "clusters/slurm.sbatch", *arguments)

    def read_log(self, job_id):
        path = self.directory / f"slurm-{job_id}.out"
        return path.read_text() if path.exists() else ""

    def wait_for_job(self, job_id):
        """Return the fields of `scontrol show job` once the job has ended."""

        def get_final_fields():
            fields = dict(re.findall(r"(\w+)=(\S*)", self.call("scontrol", "show", "job", job_id)))
            is_active = fields["JobState"] in ("PENDING", "RUNNING", "COMPLETING")
            return None if is_active else fields

        return wait_until(get_final_fields, timeout=400, interval=1)

    def list_raylets(self):
        return [p for p in self.init_process.children(recursive=True) if p.name() == "raylet"]

    def check_nothing_is_left(self):
        wait_until(lambda: self._list_temporary_paths() == self._initial_temporary_paths, 20)
        assert not self.list_raylets()

    def _list_temporary_paths(self):
        patterns = "n[12]/tmp/*", ".ray", ".cortex*"  # the directory is also the jobs' home
        return {path for pattern in patterns for path in self.directory.glob(pattern)}


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    if not PACKAGE_ROOT.exists() or not can_isolate():
        if os.environ.get("CORTEX_REQUIRE_SLURM"):
            pytest.fail("SLURM is not unpacked, or network namespaces are unavailable")
        pytest.skip("needs root, and .ci/unpack-slurm")
    directory = tmp_path_factory.mktemp("slurm")
    script = Path(__file__).with_name("slurm_hosts.sh")
    command = [*UNSHARE_COMMAND, script, PACKAGE_ROOT, directory, ROOT, sys.prefix]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline(), (directory / "daemons.log").read_text()
            hosts = SlurmHosts(psutil.Process(process.pid).children()[0], directory)
            assert "default" not in hosts.call("ip", "route")
            yield hosts
        finally:
            process.kill()  # which ends the PID namespace


def test_job_reaches_its_time_limit_requeues_and_completes(slurm, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    directory = slurm.directory
    (directory / "slow.py").write_text(MODEL_SOURCE)
    np.save(directory / "x.npy", np.random.default_rng(0).random((500, 4)) < 0.5)
    (directory / "x.toml").write_text(
        "data.path = 'x.npy'\ninput = [{name = 'x', shape = [4]}]\n"
        "level = [{name = 'a', model = 'slow:Counter', grid = [1, 2]}]"
    )
    options = f"--models={directory / 'slow.py'}", "--set=seed=3"
    job_id = slurm.submit_job("x.toml", "run", *options, "--actors=2", minutes=1)
    assert (
        run_cli("run", directory / "x.toml", *options, "--actors=0", "--out", directory / "0") == 0
    )
    wait_until(lambda: "requeueing" in slurm.read_log(job_id), timeout=400)
    # On a busy machine, start-up alone can take the minute.
    slurm.call("scontrol", "update", f"JobId={job_id}", "TimeLimit=10")
    fields, log = slurm.wait_for_job(job_id), slurm.read_log(job_id)
    assert fields["JobState"] == "COMPLETED" and int(fields["Restarts"]) >= 1, log
    summary = read_summary(directory / "run")
    assert summary["digest"] == read_summary(directory / "0")["digest"]
    assert summary["nodes"] == 2 and summary["resumed_from"] > 0
    problems = re.findall(r"(?i).*(?:error|warning|traceback).*", log)
    assert all("DUE TO JOB REQUEUE" in line for line in problems), log
    slurm.check_nothing_is_left()

    job_id = slurm.submit_job("x.toml", "run", options[0], "--set=seed=4")
    assert slurm.wait_for_job(job_id)["ExitCode"] == "2:0"
    assert "holds a run whose `seed` differs" in slurm.read_log(job_id)


def test_a_sweep_and_a_benchmark_share_the_nodes(slurm):
    job_ids = [
        slurm.submit_job("sweep", FEEDBACK, "--seeds=2", "--steps=20", "--out=sweep"),
        slurm.submit_job("bench", "--study=exchange", "--seconds=0.01", "--out=bench"),
    ]
    for job_id in job_ids:
        assert slurm.wait_for_job(job_id)["JobState"] == "COMPLETED", slurm.read_log(job_id)
    assert pd.read_csv(slurm.directory / "sweep/sweep.csv").digest.nunique() == 2
    assert pd.read_csv(slurm.directory / "bench/bench.csv").nodes.tolist() == [1, 2]
    slurm.check_nothing_is_left()


def test_job_fails_when_a_ray_node_dies(slurm):
    job_id = slurm.submit_job(FEEDBACK, "killed", "--steps=100000000", "--actors=2")
    wait_until(lambda: "Ray is up" in slurm.read_log(job_id))
    (raylet,) = [p for p in slurm.list_raylets() if "--node_ip_address=10.78.0.2" in p.cmdline()]
    raylet.kill()
    assert slurm.wait_for_job(job_id)["JobState"] == "FAILED"
    assert "the Ray node on n2 exited" in slurm.read_log(job_id)
    slurm.check_nothing_is_left()


def test_cancelled_job_leaves_nothing(slurm):
    job_id = slurm.submit_job(FEEDBACK, "cancelled", "--steps=100000000", "--actors=2")
    wait_until(lambda: "Ray is up" in slurm.read_log(job_id))
    slurm.call("scancel", job_id)
    assert slurm.wait_for_job(job_id)["JobState"] == "CANCELLED"
    slurm.check_nothing_is_left()


def test_invalid_arguments_fail_before_ray_starts(slurm):
    for arguments, expected_message in (
        ([FEEDBACK], "expected EXPERIMENT.toml RUN_DIR"),
        ([FEEDBACK, "invalid", "--set=level.L1.params.k=1"], 'level "L1"'),
    ):
        job_id = slurm.submit_job(*arguments)
        assert slurm.wait_for_job(job_id)["ExitCode"] == "2:0"
        log = slurm.read_log(job_id)
        assert expected_message in log and "Ray is up" not in log


def test_core_counts_and_times_are_parsed():
    assert parse_core_counts("32(x2),16") == [32, 32, 16]
    expected_seconds = {"0:59": 59, "3:50:00": 13800, "2-00:00:01": 172801, "UNLIMITED": None}
    assert {text: parse_time_left(text) for text in expected_seconds} == expected_seconds
