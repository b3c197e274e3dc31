"""Telling a slow start from one that hangs. CPU time is no sign: a worker that waits may spin."""

import re
from collections.abc import Iterable
from contextlib import suppress
from time import perf_counter

import psutil

STEP_BYTES = 4 << 20


class StartProgress:
    """A start goes on while it logs something new, or its memory or its use of the disk moves."""

    def __init__(self) -> None:
        self._lines: set[str] = set()
        self._bytes, self._since_s = 0, perf_counter()

    def stalled_s(self, log: str, processes: Iterable[psutil.Process]) -> float:
        # A message that only repeats, at another time or for another port, is nothing new.
        lines = set(re.sub(r"\d+(?![\d%])", "", log).splitlines()[1:])
        used = sum(map(_bytes_used, processes))
        if not lines <= self._lines or abs(used - self._bytes) > STEP_BYTES:
            self._lines |= lines
            self._bytes, self._since_s = used, perf_counter()
        return perf_counter() - self._since_s


def _bytes_used(process: psutil.Process) -> int:
    used = 0
    with suppress(psutil.Error, AttributeError):  # macOS does not count a process's disk traffic
        used = process.memory_info().rss
        disk = process.io_counters()
        used += disk.read_bytes + disk.write_bytes
    return used
