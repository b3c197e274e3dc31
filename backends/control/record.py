"""The record of a GPU that is held. It keeps other commands off, and tells how it was found.

Anyone may write in its folder, so it holds only numbers, and no text of it is ever shown.
"""

import math
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil
from pydantic import FiniteFloat, PositiveInt, TypeAdapter

from energy.control import RECORDS
from energy.store.files import SCAN_S, remove_file, when_free

from .guard import AMD_ID, NVIDIA_ID, record_path

_CLOCKS_DIFFER_S = 2.0  # a process's start is known by the boot time, which moves a little


def folder() -> Path:
    return Path(tempfile.gettempdir())


def path_of(gpu: str) -> Path:
    return record_path(folder(), gpu)


def is_running(pid: int, since_s: float = math.inf) -> bool:
    """A process that began after `since_s` only has the id of an earlier one."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        is_same = process.create_time() <= since_s + _CLOCKS_DIFFER_S
        return is_same and process.status() != psutil.STATUS_ZOMBIE
    return False


@dataclass(frozen=True)
class Record:
    pids: tuple[PositiveInt, ...]  # of the command, and of its guard
    written_s: FiniteFloat
    limit_w: FiniteFloat | None = None  # as it was found
    locked: bool = False  # its clock may be

    @property
    def is_held(self) -> bool:
        return any(is_running(pid, self.written_s) for pid in self.pids)

    @property
    def is_of_this_boot(self) -> bool:
        """No setting outlasts a restart."""
        return self.written_s > psutil.boot_time()


def read(gpu: str) -> Record | None:
    with suppress(OSError, ValueError):
        if (path := path_of(gpu)).is_file():
            return TypeAdapter(Record).validate_json(path.read_bytes())
    return None


def recorded_gpus() -> Iterator[str]:
    for path in sorted(folder().glob(RECORDS)):
        gpu = path.stem.removeprefix(RECORDS.partition("*")[0]).replace("_", ":")
        if re.fullmatch(f"{NVIDIA_ID}|{AMD_ID}", gpu):
            yield gpu


def write(gpu: str, record: Record, new: bool = False) -> None:
    """Whole or not at all. If `new`, raises FileExistsError where there is one already."""
    descriptor, name = tempfile.mkstemp(prefix=".energy-", dir=folder())
    draft = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(TypeAdapter(Record).dump_json(record))
        draft.chmod(0o644)
        when_free(partial(os.link if new else os.replace, draft, path_of(gpu)))
    finally:
        remove_file(draft)


def remove(gpu: str) -> None:
    with suppress(OSError):  # it may be another user's
        when_free(path_of(gpu).unlink, SCAN_S)
