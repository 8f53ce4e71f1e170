"""The home directory of a Ray instance that cortex starts, and the removal of both.

Run as a script, this file waits for its parent to exit and then cleans up, which covers SIGKILL.
It therefore imports nothing from cortex.
"""

import os
import secrets
import shutil
import signal
import site
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_HOME_VARIABLE = "CORTEX_RAY_HOME"  # identifies the processes of an instance that cortex started
_EXIT_TIMEOUT_SECONDS = 0.5


@contextmanager
def create_private_home(token: str | None = None) -> Iterator[dict[str, str]]:
    """Yield the environment for Ray's processes. On exit, kill all that inherited it.

    Ray skips its cloud metadata queries if its home directory has a cluster launcher file.
    The home holds `token`, or else a new one.
    """
    home = Path(tempfile.mkdtemp(prefix="cortex-", dir="/tmp"))  # socket paths must be short
    with subprocess.Popen(
        [sys.executable, "-P", __file__, home],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as monitor:
        try:
            (home / "ray_bootstrap_config.yaml").write_text("{}\n")
            token_path = get_token_path(home)
            token_path.parent.mkdir(0o700)
            token_path.touch(0o600)
            token_path.write_text(token or secrets.token_hex(32))
            yield {
                "HOME": str(home),
                _HOME_VARIABLE: str(home),
                "PYTHONUSERBASE": site.getuserbase(),
            }
        finally:
            _remove_instance(home)
            monitor.kill()


def get_token_path(home: str | Path) -> Path:
    return Path(home, ".ray/auth_token")


def get_temp_directory(home: str) -> str:
    """Return Ray's temporary directory. Ray makes it world-writable, so it is not `home` itself."""
    return f"{home}/ray"


def _remove_instance(home: Path) -> None:
    killed_ids: set[int] = set()
    # Repeat, because a process may start another one before it is killed.
    while processes := [p for p in _find_instance_processes(home) if p.pid not in killed_ids]:
        for process in processes:
            killed_ids.add(process.pid)
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(processes, timeout=_EXIT_TIMEOUT_SECONDS)
    shutil.rmtree(home, ignore_errors=True)


def _find_instance_processes(home: Path) -> Iterator[psutil.Process]:
    for process in psutil.process_iter():  # orphans are no longer in this process's tree
        with suppress(psutil.Error):
            if process.pid != os.getpid() and process.environ().get(_HOME_VARIABLE) == str(home):
                yield process


if __name__ == "__main__":
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)  # a job scheduler signals every process
    sys.stdin.read()  # returns when the parent's end of the pipe closes
    _remove_instance(Path(sys.argv[1]))
