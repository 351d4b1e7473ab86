"""File locks that the system frees when their holder dies."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock


def system_lock(path: Path) -> BaseFileLock:
    """Never a marker file, which a killed machine would leave behind for good."""
    return FileLock(path, fallback_to_soft=False)


def is_unsupported(error: OSError) -> bool:
    return error.errno in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextmanager
def locked(path: Path, timeout: float = -1) -> Iterator[None]:
    """Hold the lock, unless the disk has no locks. May raise `filelock.Timeout`."""
    lock = system_lock(path)
    try:
        lock.acquire(timeout)
    except OSError as error:
        if not is_unsupported(error):
            raise
    try:
        yield
    finally:
        lock.release()
