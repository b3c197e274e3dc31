"""Timing an array operation, for the roofline of a device that has no published figures."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter

import numpy as np
import psutil

from energy import machine

BUFFER_BYTES = 1 << 30  # far larger than any cache
SECONDS = 0.3


def buffer_bytes(free_bytes: int) -> int:
    return min(BUFFER_BYTES, free_bytes // 2)


def peak_rate(
    run: Callable[[int], object], amount: float, seconds: float, queued: int = 1, tries: int = 3
) -> float:
    """The bytes or FLOPs a second in the quickest try, of an operation that does `amount` of them.

    `run(n)` does it n times and waits for the device. A GPU is given several in a queue, to hide
    the time that a launch takes.
    """
    times_s: list[float] = []
    while len(times_s) < tries or sum(times_s) < seconds:
        began_s = perf_counter()
        run(queued)
        times_s.append(perf_counter() - began_s)
    return amount * queued / min(times_s)


def cpu_bandwidth_gb_s() -> float:
    """Every core only reads, as decode does. In our threads: OMP_NUM_THREADS limits BLAS's."""
    cores = psutil.cpu_count() or 1
    each = buffer_bytes(machine.free_memory_bytes()) // cores // 8
    with ThreadPoolExecutor(cores) as threads:
        parts = list(threads.map(lambda _: np.ones((2, each), np.float32), range(cores)))

        def read(_: int) -> None:
            list(threads.map(lambda part: np.dot(*part), parts))

        return peak_rate(read, sum(part.nbytes for part in parts), seconds=0, tries=5) / 1e9
