"""How long a sweep will take."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from energy.backend import Pace, meter_traits
from energy.settings import Settings
from energy.store.folder import WindowRow
from energy.sweep.plan import LEAST_ROUNDS, Load, loads_of
from energy.sweep.warm_up import least_warm_up_s
from energy.workloads import workload_of

SETTLE_S = 0.3  # beyond the sensor's lag, for clocks to follow a change of load
NEW_SETTING_S = 3.0  # likewise, for the work to follow a change of limit or clock
IDLE_S = 2.0
USUAL_CLIMB = 128  # where `--batch auto` is taken to end


class TimeLeft(NamedTuple):
    windows: int
    least_s: float
    most_s: float  # with all of the warm-up, slow large batches, and the rounds that noise adds


def warm_up_limit_s(settings: Settings) -> float:
    """Without a sensor there is no power to settle."""
    blind = any(name == "none" or meter_traits(name).estimates for name in settings.meter)
    return 0.0 if blind else settings.warm_up


def estimate(
    settings: Settings,
    done: Sequence[WindowRow],
    lead_in_s: float,
    window_s: float,
    pace: Pace | None = None,
    largest: float = math.inf,
    sparsity: float = 1.0,
) -> TimeLeft:
    """For the windows that `done` lacks. Without a pace, prefill and long segments are left out.

    `sparsity` is the model's parameters ÷ those that a token uses.
    """
    loads = loads_of(settings, min(largest, math.inf if settings.batch else USUAL_CLIMB))
    rounds = range(1, (settings.repeats or LEAST_ROUNDS) + 1)
    had = {(window["round"], Load.of(window)) for window in done}
    left = [load for number in rounds for load in loads if (number, load) not in had]
    idle_s = 0 if "none" in settings.meter else 2 * (lead_in_s + 2 * min(IDLE_S, settings.window))

    def rounds_s(slowing: bool) -> float:
        if pace is None:
            return len(left) * (lead_in_s + window_s)
        work = _Work(settings, pace, loads[0].batch or 1, sparsity if slowing else None)
        batches = [load.batch or 1 for load in left]
        once_s = work.first_use_s(set(batches))
        return once_s + sum(work.visit_s(batch, lead_in_s, window_s) for batch in batches)

    warm_up_s = warm_up_limit_s(settings)
    least_s = idle_s + rounds_s(False) + min(warm_up_s, least_warm_up_s(window_s))
    added_s = 0 if settings.repeats else settings.max_time - len(done) * (lead_in_s + window_s)
    return TimeLeft(len(left), least_s, max(idle_s + rounds_s(True), added_s) + warm_up_s)


class _Work:
    """At best a sequence adds no time to a step.

    With a `sparsity`, it adds what a prompt's token takes, and calls on further experts.
    """

    def __init__(
        self, settings: Settings, pace: Pace, smallest: int, sparsity: float | None
    ) -> None:
        self._settings, self._workload, self._pace = settings, workload_of(settings.workload), pace
        self._smallest, self._sparsity = smallest, sparsity

    def first_use_s(self, batches: set[int]) -> float:
        """Each prompt is prefilled, and each size may run a segment before its first window."""
        return max(batches, default=0) * self._pace.prefill_s + sum(map(self._segment_s, batches))

    def visit_s(self, batch: int, lead_in_s: float, window_s: float) -> float:
        segment_s = max(self._segment_s(batch), 1e-6)
        # Part of a request would not do as a lead-in, nor after the window.
        extra = max(self._pace.extra_segments, 0 if self._workload.decode_only else 2)
        prefills_s = self._pace.prefills_per_visit * batch * self._pace.prefill_s
        inside_s = segment_s * math.ceil(window_s / segment_s)
        return prefills_s + max(lead_in_s, extra * segment_s) + inside_s

    def _segment_s(self, batch: int) -> float:
        step_s = self._pace.step_s
        if self._sparsity:
            step_s *= min(batch / self._smallest, self._sparsity)
            step_s += (batch - self._smallest) * self._pace.prefill_s / self._settings.prompt_tokens
        decode_s = self._settings.new_tokens * step_s if self._workload.generates else 0
        return decode_s + (0 if self._workload.decode_only else batch * self._pace.prefill_s)
