"""One writer for a folder, on a laptop's disk or a cluster's."""

import errno
from _thread import interrupt_main
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLease, Timeout

from energy.errors import EnergyError
from energy.store.files import writing

LOCK = ".lock"  # the name of every file of a lock starts so
LEASE_S = 60.0
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524)  # the last is Linux's ENOTSUPP


@contextmanager
def locked(folder: Path, wait: bool = False, if_taken: str = "") -> Iterator[None]:
    """Be the folder's only writer. A folder that is made for this goes again if it stays empty."""
    with writing(folder):
        is_new = not folder.exists()
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = _acquired(folder / LOCK, wait)
        except Timeout as error:
            raise EnergyError(
                if_taken or f"Another run is writing {folder}.",
                f"Wait for it to end. If its machine died, remove {error.lock_file}.",
            ) from None
    try:
        yield
    finally:
        with suppress(OSError):
            (folder / LOCK).unlink()
        lock.release()
        if is_new:
            with suppress(OSError):
                folder.rmdir()


def _acquired(path: Path, wait: bool) -> BaseFileLock:
    """The system's lock lasts exactly as long as its process. Lustre and NFS may have none.

    There filelock's own substitute would outlive a dead node, so a lease is taken, which runs out.
    """
    lock: BaseFileLock = FileLock(path, fallback_to_soft=False)
    try:
        lock.acquire(timeout=-1 if wait else 0)
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        lock = SoftFileLease(
            f"{path}.lease", lease_duration=LEASE_S, on_compromise=lambda _: interrupt_main()
        )
        lock.acquire(timeout=-1 if wait else 1.5 * LEASE_S, poll_interval=LEASE_S / 60)
    return lock
