"""Locks on a file system without flock, which a patched `fcntl.flock` stands for."""

import errno
import fcntl
import subprocess
import sys

import pytest

from cortex.errors import StorageError
from cortex.storage import directory_lock
from cortex.storage.run_directory import check_directory_unused, lock_run_directory

# The holder reports another host name, so that its process id proves nothing.
HOLDER_PROGRAM = """
import errno, fcntl, pathlib, socket, sys
def fail(*args): raise OSError(errno.ENOSYS, "not implemented")
fcntl.flock, socket.gethostname = fail, lambda: "another-node"
from cortex.storage import directory_lock
directory_lock.LEASE_SECONDS = 2.0
lock = directory_lock.acquire_lock(pathlib.Path(sys.argv[1]))
print("locked", flush=True)
input()
"""


@pytest.mark.parametrize("error_number", [errno.ENOSYS, errno.ENOLCK])
def test_lease_blocks_while_its_holder_lives_and_expires_after_a_kill(
    tmp_path, monkeypatch, error_number
):
    def fail(*args):
        raise OSError(error_number, "no flock")

    monkeypatch.setattr(fcntl, "flock", fail)
    monkeypatch.setattr(directory_lock, "LEASE_SECONDS", 2.0)
    command = [sys.executable, "-c", HOLDER_PROGRAM, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        try:
            assert holder.stdout.readline() == b"locked\n"
            with pytest.raises(StorageError, match="in use"), lock_run_directory(tmp_path):
                pass
        finally:
            holder.kill()
    assert "another-node" in (tmp_path / ".lease").read_text()
    with lock_run_directory(tmp_path):
        check_directory_unused(tmp_path)
    assert not (tmp_path / ".lease").exists()
