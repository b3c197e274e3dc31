"""Which window comes next. A pure function of the windows so far, so a resumed run agrees."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import pandas as pd

from energy.flags import SPOILS, VOIDS, split_flags, with_effect
from energy.results.quality import relative_width_pct
from energy.settings import Settings
from energy.settings.batches import AUTO_SIZES, FIRST_SIZES
from energy.store.folder import SPOILED, WindowRow

LEAST_ROUNDS = 3
TRIES = 3  # at each window, in each start or resume
GAIN = 0.03  # a smaller gain on the best so far does not count as one


class Load(NamedTuple):
    batch: int | None = None
    rate_per_s: float | None = None

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> "Load":
        return cls(row.get("batch"), row.get("rate_per_s"))

    @property
    def size(self) -> float:
        return self.batch or self.rate_per_s or 0

    def __str__(self) -> str:
        return f"batch {self.batch}" if self.batch else f"{self.rate_per_s:g} requests/s"


@dataclass(frozen=True)
class Step:
    round: int
    load: Load
    remaining: int  # windows known to be needed, this one included


def next_step(
    settings: Settings,
    windows: Sequence[WindowRow],
    largest: float,
    results: Callable[[], pd.DataFrame],
    spent_s: float,
    part: int,
) -> Step | None:
    """The next window to measure, or None at the end. `largest` is the limit found so far."""
    spoilt = [w for w in windows if w["kind"] == SPOILED and "round" in w]
    tries = Counter(_slot(w) for w in spoilt if w["part"] == part)
    done = {_slot(w) for w in windows if w["kind"] == "work"}
    done |= {slot for slot, number in tries.items() if number >= TRIES}
    loads = loads_of(settings, largest)
    if not loads:
        return None
    planned = settings.repeats or LEAST_ROUNDS
    for number in count(1):
        # Up, then down: a steady drift adds to a size in one round what it takes in the next.
        order = loads if number % 2 else loads[::-1]
        missing = [load for load in order if (number, load) not in done]
        if not missing:
            continue
        if number > max(planned, last_round(windows)):
            next_end_s = spent_s + spent_s / (number - 1)
            if settings.repeats or next_end_s > settings.max_time:
                return None
            if within_tolerance(results(), settings.tolerance):
                return None
        if settings.batch is None and largest == math.inf:  # the climb's end is not known yet
            known = max(len(FIRST_SIZES), len(done) + 1)
            return Step(number, missing[0], max(planned * known - len(done), 1))
        # A spoiled window waits for the end of its round, by when the trouble may have passed.
        load = min(missing, key=lambda load: tries[number, load])
        return Step(number, load, len(missing) + max(planned - number, 0) * len(loads))
    raise AssertionError


def last_round(windows: Sequence[WindowRow]) -> int:
    return max((window.get("round", 0) for window in windows), default=0)


def largest_load(limit: Mapping[str, Any] | None) -> float:
    """For a manifest's `limit`."""
    return Load.of(limit).size if limit else math.inf


def holes(windows: Sequence[WindowRow]) -> set[tuple[int, Load]]:
    """Each round and load that was tried, and has no sound window."""
    tried = [window for window in windows if "round" in window]
    return set(map(_slot, tried)) - {_slot(w) for w in tried if w["kind"] == "work"}


def causes_of(windows: Sequence[WindowRow]) -> list[str]:
    """The flags that spoiled these windows, the most frequent first."""
    flags = (split_flags(w.get("flags")) for w in windows if w["kind"] == SPOILED)
    causes = (name for own in flags for name in with_effect(SPOILS, own) or with_effect(VOIDS, own))
    return [name for name, _ in Counter(causes).most_common()]


def _slot(window: WindowRow) -> tuple[int, Load]:
    return window["round"], Load.of(window)


def main_boundary(results: pd.DataFrame) -> pd.DataFrame:
    boundaries = results["boundary"].fillna("")
    return results[boundaries == boundaries.iloc[0]] if len(results) else results


def within_tolerance(results: pd.DataFrame, tolerance_pct: float) -> bool:
    return not (relative_width_pct(main_boundary(results)) > tolerance_pct).any()


def stopped_improving(results: pd.DataFrame) -> bool:
    """Have two doublings in a row brought neither more speed nor less energy than any size before?

    One flat step is not the end: Macs stall between 4 and 16, and then climb again.
    """
    rows = main_boundary(results)
    if (rows["batch"] > FIRST_SIZES[-1]).sum() < 2:
        return False
    speed, energy = rows["tokens_per_s"], rows["j_per_token"]
    faster = speed > (1 + GAIN) * speed.cummax().shift()
    cheaper = energy < (1 - GAIN) * energy.cummin().ffill().shift()
    return not (faster | cheaper).iloc[-2:].any()


def loads_of(settings: Settings, largest: float) -> list[Load]:
    rates = [Load(rate_per_s=round(rate, 6)) for rate in settings.rate]
    loads = rates or [Load(size) for size in settings.batch or AUTO_SIZES]
    return [load for load in loads if load.size <= largest]
