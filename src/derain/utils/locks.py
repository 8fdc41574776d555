"""Lock files that the operating system releases when their process dies."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def try_lock(path: Path) -> Iterator[bool]:
    """Create and lock the file `path` without waiting, and remove it when the block ends.

    Yields:
        Whether the lock is held. It is not if another holder is alive or the file system has no locks.
    """
    descriptor = None
    try:
        with suppress(OSError):
            descriptor = _open_locked(path)
        yield descriptor is not None
    except (KeyboardInterrupt, SystemExit):
        if descriptor is None:  # the signal may have arrived between creating the file and locking it
            with suppress(OSError):
                descriptor = _open_locked(path)
        raise
    finally:
        if descriptor is not None:
            with suppress(OSError):
                path.unlink()
            os.close(descriptor)


if sys.platform == "win32":

    def _open_locked(path: Path) -> int:
        path.unlink(missing_ok=True)  # fails while another process has the file open
        return os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_TEMPORARY)

else:
    import fcntl

    def _open_locked(path: Path) -> int:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.path.samestat(os.fstat(descriptor), path.lstat()):
                raise BlockingIOError  # the previous holder removed the file that was opened
        except BaseException as error:
            os.close(descriptor)
            if isinstance(error, OSError) and not isinstance(error, BlockingIOError | FileNotFoundError):
                path.unlink()  # this file system has no locks
            raise
        return descriptor
