"""The shape of a visit, for engines that repeat one segment of work."""

import math
from collections.abc import Callable
from time import perf_counter

from energy.backend import Visit, Window

BURST_S = 0.1  # outside the window, work in stretches about this long


def steady_window(
    visit: Visit,
    run: Callable[[int], None],
    segment_steps: int,
    tokens_per_step: int,
    most_segments: float = math.inf,
) -> Window:
    """Lead in, measure whole segments, then go on until the sensor has reported past the end.

    `run(n)` rewinds, does the first n steps of a segment, and waits until the device has finished.
    """
    lead_in_end_s = perf_counter() + visit.lead_in_s
    steps = _burst(run, 1, segment_steps)
    while perf_counter() < lead_in_end_s:
        steps = _burst(run, steps, segment_steps)

    start_s = visit.edge()
    segments = 0
    while segments < most_segments and not visit.warming:
        run(segment_steps)
        segments += 1
        if perf_counter() - start_s >= visit.seconds:
            break
    end_s = visit.edge()

    while not visit.reported(end_s):
        steps = _burst(run, steps, segment_steps)
    tokens = segments * segment_steps * tokens_per_step
    return Window(start_s, end_s, tokens, {"achieved_batch": visit.batch or 0})


def seconds_of(work: Callable[[], object]) -> float:
    began_s = perf_counter()
    work()
    return max(perf_counter() - began_s, 1e-9)


def step_seconds(run: Callable[[int], None], segment_steps: int) -> float:
    """The time of one step, from a moment's work."""
    steps = _burst(run, _burst(run, 1, segment_steps), segment_steps)
    return seconds_of(lambda: run(steps)) / steps


def _burst(run: Callable[[int], None], steps: int, most: int) -> int:
    """Do these steps, and give the number that would take BURST_S."""
    return max(1, min(most, int(steps * BURST_S / seconds_of(lambda: run(steps)))))
