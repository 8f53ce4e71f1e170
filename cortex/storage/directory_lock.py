"""An exclusive lock on a directory, which a killed holder does not keep."""

import errno
import logging
import os
from pathlib import Path

from filelock import BaseFileLock, FileLock, LeaseCompromise, SoftFileLease, Timeout

from cortex.errors import StorageError
from cortex.storage.files import translate_os_errors

logger = logging.getLogger("cortex")

_LOCK_FILE, _LEASE_FILE = LOCK_FILES = ".lock", ".lease"
LEASE_SECONDS = 30.0
_FLOCK_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


def acquire_lock(directory: Path) -> BaseFileLock:
    """Lock `directory` with `flock`, or with a lease on a file system that lacks it."""
    with translate_os_errors(f"lock {directory}"):
        try:
            return _acquire_flock(directory) or _acquire_lease(directory)
        except Timeout:
            raise StorageError(f"{directory} is locked: it is in use by another run") from None


def _acquire_flock(directory: Path) -> BaseFileLock | None:
    # The library's own fallback is a marker that outlives a holder killed on another node.
    lock = FileLock(directory / _LOCK_FILE, timeout=0, fallback_to_soft=False)
    try:
        lock.acquire()
    except OSError as error:
        if error.errno in _FLOCK_UNSUPPORTED:
            return None
        raise
    return lock


def _acquire_lease(directory: Path) -> BaseFileLock:
    """Take a lease, which its holder renews. One that is not renewed in time is taken over."""
    lease = SoftFileLease(
        directory / _LEASE_FILE, lease_duration=LEASE_SECONDS, on_compromise=_exit_if_taken_over
    )
    try:
        lease.acquire(timeout=0)
    except Timeout:
        logger.info("%s has a lease; waiting %g s for it to expire", directory, LEASE_SECONDS)
        lease.acquire(timeout=1.5 * LEASE_SECONDS)
    return lease


def _exit_if_taken_over(compromise: LeaseCompromise) -> None:
    """Exit at once, as two runs must never write one directory. A suspended job gets here."""
    if compromise.reason != "refresh-failed":
        logger.error("another run took over %s; exiting", compromise.lock_file)
        os._exit(1)
