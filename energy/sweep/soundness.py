"""What a run's windows show of each other: which are spoiled, and whether the meter saw the work.

Pure functions. Meters and engines report what they can see themselves, as flags.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median, median_low

from energy.flags import split_flags
from energy.machine import BUSY_CORES
from energy.power import checks
from energy.power.integrate import Spans, mean_power
from energy.power.sensor import Sensor
from energy.power.trace import Span
from energy.results.quality import ABOVE_IDLE
from energy.store.folder import SPOILED, WindowRow
from energy.sweep.plan import LEAST_ROUNDS, Load

# An outlier lies above the median of its load by all three of these.
OUTLIER_SHARE = 0.04
OUTLIER_S = 0.15  # of the window's length
OUTLIER_MADS = 9  # of the whole run's median deviation: six standard deviations
LEAST_DEVIATIONS = 4  # fewer say little of the spread, and then it takes a share between these:
FAR_SHARES = 0.15, 0.5
FEW_CORES = BUSY_CORES / 4  # enough to move idle power
LEAST_WORKING_W = 0.1  # no processor decodes on less
UNUSED_PCT = 5  # a GPU that runs kernels for less of the time does not hold a load

Verdicts = dict[int, str]  # the flag that spoils each window, by its index


@dataclass(frozen=True)
class Evidence:
    """A run's windows, spoiled ones included, with the readings of its main boundary."""

    windows: Sequence[WindowRow]
    spans: Sequence[Spans]
    sensor: Sensor | None  # None if no sensor is read
    boundary: str = ""

    def of_kind(self, kind: str) -> list[int]:
        return [index for index, window in enumerate(self.windows) if window["kind"] == kind]

    def seconds(self, index: int) -> float:
        return float(self.windows[index]["end_s"] - self.windows[index]["start_s"])

    def watts(self, index: int) -> float:
        if not self.sensor:
            return math.nan
        return mean_power(self.sensor, self.boundary, self.spans[index], self.seconds(index)).watts

    def rails(self, index: int) -> list[Span]:
        if not (sensor := self.sensor):
            return []
        names = sensor.boundaries[self.boundary]
        return [self.spans[index].get((sensor.meter, name), Span()) for name in names]


def spoiled_in(run: Evidence, with_outliers: bool) -> Verdicts:
    """Among the windows that still count."""
    found = _bursts(run) | _stuck(run)
    if with_outliers:
        found = _outliers(run, found) | found
    return {index: flag for index, flag in found.items() if run.windows[index]["kind"] != SPOILED}


def _bursts(run: Evidence) -> Verdicts:
    """Other programs on a metered CPU, beyond the background of every idle or working window."""
    if not run.sensor or run.boundary == "gpu":
        return {}
    cores = {i: w["other_cores"] for i, w in enumerate(run.windows) if "other_cores" in w}
    working = {index: used for index, used in cores.items() if "round" in run.windows[index]}
    resting = {index: used for index, used in cores.items() if index not in working}
    usual = quietest = min((resting or working).values(), default=0)
    if len(working) >= LEAST_ROUNDS:  # what comes with all work is its own, such as a driver's
        usual = max(usual, min(working.values()))
    most = usual + BUSY_CORES
    if len(working) > LEAST_DEVIATIONS:  # on a quiet machine, less stands out
        middle = median(working.values())
        spread = median(abs(used - middle) for used in working.values())
        most = min(most, middle + max(FEW_CORES, OUTLIER_MADS * spread))
    busy = [index for index, used in working.items() if used > most]
    busy += [index for index, used in resting.items() if used > quietest + FEW_CORES]
    return dict.fromkeys(busy, "other_program")


def _stuck(run: Evidence) -> Verdicts:
    """A sensor that has moved, and then holds one value through a change of load."""
    found: Verdicts = {}
    for rail in zip(*map(run.rails, range(len(run.windows))), strict=True):
        moved = False
        for index, (one, other) in enumerate(pairwise(rail)):
            loads = {Load.of(window) for window in run.windows[index : index + 2]}
            held = one.min_w == one.max_w == other.min_w == other.max_w
            # Whole watts may repeat under two loads, as at a power limit, or on an unused GPU.
            telling = one.min_w % 1 or (Load() in loads and len(run.rails(0)) == 1)
            if moved and held and len(loads) > 1 and telling:
                found |= dict.fromkeys((index, index + 1), "dropout")
            moved |= not held
    return found


def _outliers(run: Evidence, spoiled: Verdicts) -> Verdicts:
    """What nothing else shows: a stall in lock-step, or a neighbour that the driver does not list.

    Earlier outliers stay in the median, so that a slowing which lasts is accepted in the end.
    """
    loads = defaultdict(list)
    for index, window in enumerate(run.windows):
        sound = window["kind"] == "work" or "outlier" in split_flags(window.get("flags"))
        if sound and "batch" in window and index not in spoiled:
            loads[window["batch"]].append(index)
    found = {}
    for cost in (lambda i: run.seconds(i) / run.windows[i]["tokens"], run.watts):
        excess: dict[int, float] = {}
        for indices in loads.values():
            costs = {index: value for index in indices if (value := cost(index)) > 0}
            if costs:
                usual = median_low(costs.values())
                del costs[next(index for index, value in costs.items() if value == usual)]
                excess |= {index: value / usual - 1 for index, value in costs.items()}
        least = _least_outlier([abs(share) for share in excess.values()])
        for index, share in excess.items():
            if share > least and run.seconds(index) * share / (1 + share) > OUTLIER_S:
                found[index] = "outlier"
    return found


def _least_outlier(deviations: list[float]) -> float:
    if len(deviations) >= LEAST_DEVIATIONS:
        return max(OUTLIER_SHARE, OUTLIER_MADS * median(deviations))
    return min(max(FAR_SHARES[0], OUTLIER_MADS * min(deviations, default=0)), FAR_SHARES[1])


def void_in(run: Evidence, round_is_over: bool, presumed: bool) -> tuple[str, str] | None:
    """The flag that voids the readings so far, with its cause. `presumed` is the Target's."""
    idle, work = run.of_kind("idle"), run.of_kind("work")
    if not run.sensor or not work:
        return None
    watts, devices = run.watts(work[-1]), float(run.sensor.columns.get("n_devices", 0))
    doubt = checks.unit_doubt(watts / (devices or 1), run.boundary if devices else None)
    if doubt or watts < LEAST_WORKING_W:
        return "implausible_power", doubt or f"The sensor reads only {watts:.2g} W under load."
    use_pct = [run.windows[i].get("utilisation_pct", math.inf) for i in work]
    held = all("batch" in run.windows[i] for i in work)  # under a rate, the device mostly rests
    if presumed and held and run.boundary == "gpu" and max(use_pct) < UNUSED_PCT:
        return "wrong_device", "The measured GPU stays unused while the model runs."
    if not idle:
        return None
    resting, working = ([*zip(*map(run.rails, some), strict=True)] for some in (idle, work))
    if run.boundary != "gpu":  # its rails are parts of one device, of which some may rest
        rose = [any(map(_rose, resting, working, [held] * len(working)))]
    else:
        rose = [_rose(rest, load, held) for rest, load in zip(resting, working, strict=True)]
    spans = [span for index in (*idle, *work) for span in run.rails(index)]
    if len({(span.min_w, span.max_w) for span in spans}) == 1 and spans[0].min_w == spans[0].max_w:
        return "frozen", f"The sensor reads {spans[0].min_w:g} W both at idle and under load."
    if all(rose) or not round_is_over:
        return None
    if any(rose):
        return "wrong_device", f"{rose.count(False)} of the {len(rose)} measured GPUs stay at idle."
    return "wrong_device", "Power is no higher under load than at idle."


def _rose(rest: Sequence[Span], load: Sequence[Span], held: bool) -> bool:
    def means(spans: Sequence[Span]) -> list[float]:
        return [span.joules / span.covered_s for span in spans if span.covered_s]

    highest = max(means(load) if held else [span.max_w for span in load], default=math.inf)
    return highest > ABOVE_IDLE * min(means(rest), default=0.0)
