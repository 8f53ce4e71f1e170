"""A private Ray instance contacts no external host, and leaks no process or file."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from uuid import uuid4

import psutil
import pytest
import ray
from support.samples import (
    CORTEX_COMMAND,
    ROOT,
    VIDEO,
    build_mac_network,
    read_summary,
    run_cli,
    spawn_cli,
    wait_for_output,
)
from support.waiting import wait_until

import cortex
from cortex.errors import ClusterError
from cortex.runtime import connection

# Loaded by every Python process of a test. It blocks connections to any host but loopback.
AUDIT_HOOK_SOURCE = """
import os, sys

def audit_socket_event(event, args):
    if event in ("socket.connect", "socket.sendto"):
        host = args[1][0] if isinstance(args[1], tuple) else None
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = args[0]
    else:
        return
    with open(os.environ["AUDIT_LOG"], "a") as log:
        print(host or "localhost", file=log)
    if host not in (None, "localhost", "127.0.0.1", "::1"):
        raise OSError("blocked")

sys.addaudithook(audit_socket_event)
"""


def list_marked_processes(audit_log):
    """Return the live processes that inherited an `audited_environment`."""
    processes = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("AUDIT_LOG") == audit_log:
                processes.append(process)
    return processes


def find_private_home(environment):
    """Return the home of the Ray instance that runs in `environment`, or None."""
    for process in list_marked_processes(environment["AUDIT_LOG"]):
        with suppress(psutil.Error, KeyError):
            return Path(process.environ()["CORTEX_RAY_HOME"])
    return None


@pytest.fixture
def audited_environment(tmp_path):
    """An environment that marks processes, and whose home and contacts are checked afterwards."""
    (tmp_path / "sitecustomize.py").write_text(AUDIT_HOOK_SOURCE)
    (home := tmp_path / "home").mkdir()
    log = tmp_path / uuid4().hex
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    yield os.environ | {"HOME": str(home), "PYTHONPATH": path, "AUDIT_LOG": str(log)}
    assert not [process.cmdline() for process in list_marked_processes(str(log))]
    assert not list(home.iterdir())
    assert {"127.0.0.1"} <= set(log.read_text().split()) <= {"localhost", "127.0.0.1", "::1"}


def test_the_main_job_runs_on_actors(tmp_path, audited_environment):
    # As in a clone after `pip install .`: the working directory has packages that must not load.
    for package in ("cortex", "numpy", "zmq"):
        (tmp_path / "clone" / package).mkdir(parents=True)
        (tmp_path / "clone" / package / "__init__.py").write_text("raise ImportError('shadowed')")
    command = [sys.executable, "-P", "-m", "cortex", "run", VIDEO, "--out", tmp_path / "run"]
    driver = subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=audited_environment,
        cwd=tmp_path / "clone",
    )
    log = driver.communicate()[0]
    assert driver.returncode == 0, log
    assert all(
        word in log for word in ("active", "familiarity", "new codes", "saturation", "frozen")
    )
    summary = read_summary(tmp_path / "run")
    assert summary["actors"] == 2 and summary["levels"]["L3"]["active"] > 0.5
    assert run_cli("run", VIDEO, "--actors=0", "--out", tmp_path / "in-process") == 0
    assert read_summary(tmp_path / "in-process")["digest"] == summary["digest"]


def test_ctrl_c_saves_and_cleans_up(tmp_path, audited_environment):
    options = "--steps=100000000", "--out", tmp_path / "run", "--verbose"
    driver = spawn_cli("run", VIDEO, *options, env=audited_environment, start_new_session=True)
    wait_for_output(driver, "stepping")
    os.killpg(driver.pid, signal.SIGINT)
    log = driver.communicate()[0]
    assert driver.returncode == 130 and "cortex resume" in log and "Traceback" not in log, log
    assert len(list((tmp_path / "run/checkpoints").iterdir())) == 1


def test_the_home_is_private_and_is_removed_with_ray_after_sigkill(tmp_path, audited_environment):
    options = "--steps=100000000", "--out", tmp_path / "run", "--verbose"
    with spawn_cli("run", VIDEO, *options, env=audited_environment) as driver:
        wait_for_output(driver, "actor 1 is process")
        home = find_private_home(audited_environment)
        mode = home.stat().st_mode & 0o777
        driver.kill()
    assert mode == 0o700
    # Left alone, two of Ray's agents would run for another minute.
    wait_until(lambda: not list_marked_processes(audited_environment["AUDIT_LOG"]), timeout=45)
    assert not home.exists()


@pytest.mark.parametrize(
    ("arguments", "send_signal", "number", "expected_exit_code"),
    [
        (["run", VIDEO], os.kill, signal.SIGTERM, 143),
        (["run", VIDEO], os.killpg, signal.SIGUSR1, 75),
    ],
)
def test_a_signal_while_ray_starts_sets_the_exit_code(
    tmp_path, audited_environment, arguments, send_signal, number, expected_exit_code
):
    options = "--steps=100000000", "--out", tmp_path / "run"
    driver = spawn_cli(*arguments, *options, env=audited_environment, start_new_session=True)
    home = wait_until(lambda: find_private_home(audited_environment))
    audit_log = Path(audited_environment["AUDIT_LOG"])
    wait_until(lambda: audit_log.exists() and "127.0.0.1" in audit_log.read_text())
    send_signal(driver.pid, number)
    log = driver.communicate()[0]
    assert driver.returncode == expected_exit_code and "Traceback" not in log, log
    assert not home.exists()


def test_sigterm_during_a_blocking_ray_call_sets_the_exit_code(tmp_path, audited_environment):
    options = "--steps=100000000", "--out", tmp_path / "sweep"
    driver = spawn_cli("sweep", VIDEO, *options, env=audited_environment)
    try:
        wait_until(lambda: list(tmp_path.glob("sweep/*/run.json")) or driver.poll(), timeout=400)
    finally:
        driver.terminate()
    log = driver.communicate()[0]
    assert driver.returncode == 143 and "Traceback" not in log, log


def test_a_cluster_other_than_the_connected_one_is_refused(monkeypatch):
    with ExitStack() as user_instance:
        connection._start_instance(user_instance)  # the program's own ray.init, kept offline
        host, _, port = ray.get_runtime_context().gcs_address.rpartition(":")
        for address in (f"{host}:{port}", f"localhost:{port}", "auto", None):
            with connection.connect_ray(address) as is_private:
                assert not is_private
        monkeypatch.setenv("RAY_ADDRESS", f"{host}:1")
        for address in (f"{host}:1", f"127.0.0.2:{port}", "auto"):
            with pytest.raises(ClusterError, match=f"connected this process to {host}:{port}"):
                cortex.Simulator(build_mac_network(), actors=1, cluster=address)
        assert ray.is_initialized()


def test_an_error_cleans_up_and_does_not_modify_the_environment(audited_environment):
    program = (
        "import os, cortex, ray\n"
        "from support.samples import build_mac_network\n"
        "before = dict(os.environ)\n"
        "sim = cortex.Simulator(build_mac_network(), actors=1)\n"
        "raise SystemExit(3 if dict(os.environ) == before else 4)"
    )
    assert (
        subprocess.call(
            [sys.executable, "-c", program], env=audited_environment, cwd=ROOT / "tests"
        )
        == 3
    )


def test_the_launcher_runs_a_command_on_loopback_nodes(tmp_path, audited_environment):
    launcher_command = [sys.executable, ROOT / "clusters/local_nodes.py", "--nodes=2", "--"]
    driver = [*CORTEX_COMMAND, "run", VIDEO, "--cluster=auto", "--out", tmp_path / "run"]
    subprocess.run([*launcher_command, *driver], env=audited_environment, check=True)
    assert read_summary(tmp_path / "run")["nodes"] == 2
