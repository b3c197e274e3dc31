"""The cheapest power limit or clock within a slowdown, from trials against a starting setting."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from energy.findings.pooling import Estimate
from energy.findings.setups import key_of
from energy.results.columns import BY_NAME, DEVICE_SETTINGS
from energy.results.rows import Row, first_known, known
from energy.words import count

LIMIT, CLOCK = DEVICE_SETTINGS
MAX_SLOWDOWN_PCT = 10.0
LEAST_SAVING_PCT = 1.0  # less is not worth changing a machine for

_SAME = Estimate(1.0, 1.0, 1.0)


@dataclass(frozen=True)
class Trial:
    """One batch size under one setting. `energy` and `speed` are shares of those of `start`."""

    row: Row
    start: Row
    energy: Estimate = _SAME
    speed: Estimate = _SAME
    confirmed: bool = False  # in rounds that took turns with the start's, after it was chosen

    @property
    def changes(self) -> dict[str, float]:
        """The settings that are not the start's, by column."""
        names = (n for n in DEVICE_SETTINGS if key_of(self.row, [n]) != key_of(self.start, [n]))
        return {name: self.row[name] for name in names}

    @property
    def saving_pct(self) -> Estimate:
        return _fall_pct(self.energy)

    @property
    def slowdown_pct(self) -> Estimate:
        return _fall_pct(self.speed)

    @property
    def saves(self) -> bool:
        """Enough; if it is confirmed, then even at the low end of its interval."""
        saving = self.saving_pct
        return (
            first_known(saving.low if self.confirmed else math.nan, saving.value)
            >= LEAST_SAVING_PCT
        )

    @property
    def host_w(self) -> float:
        """An unmetered host that draws this much uses up the saving, by running for longer."""
        if not self.speed.value < 1:
            return math.inf
        saved = (1 - self.energy.value) * self.start["power_w"]
        return float(saved / (1 / self.speed.value - 1))


@dataclass(frozen=True)
class Tuning:
    starts: list[Row]  # by rising batch size
    trials: list[Trial]  # one for each other setting and batch size
    max_slowdown_pct: float = MAX_SLOWDOWN_PCT
    # What the trials are: a tune's, whose winners it confirms; or else runs made one by one,
    # held against the device's stock setting or the highest among them.
    basis: Literal["tune", "stock", "highest"] = "tune"
    finished: bool = True
    trusts_search: bool = False  # an unconfirmed trial may win over a confirmed one

    def trials_at(self, start: Row) -> list[Trial]:
        return [trial for trial in self.trials if trial.row["batch"] == start["batch"]]

    def allows(self, trial: Trial) -> bool:
        return round(trial.slowdown_pct.value, 9) <= self.max_slowdown_pct

    def is_settled(self, start: Row) -> bool:
        return any(trial.confirmed and self.allows(trial) for trial in self.trials_at(start))

    def cheapest(self, start: Row) -> Trial:
        """Within the slowdown, whether or not it saves enough."""
        allowed = [trial for trial in self.trials_at(start) if self.allows(trial)]
        if self.is_settled(start) and not self.trusts_search:
            allowed = [trial for trial in allowed if trial.confirmed]
        return min(allowed, key=lambda trial: trial.energy.value, default=Trial(start, start))

    def best(self, start: Row) -> Trial:
        """The start itself, if nothing is to be gained."""
        return cheapest if (cheapest := self.cheapest(start)).saves else Trial(start, start)


def best_record(trial: Trial) -> dict[str, object]:
    record = {name: trial.row[name] for name in ("batch", LIMIT, CLOCK, "j_per_token")}
    record |= {"tokens_per_s": trial.row["tokens_per_s"]}
    for name in ("saving_pct", "slowdown_pct"):
        record |= zip((name, f"{name}_lo", f"{name}_hi"), getattr(trial, name), strict=True)
    return record | {"confirmed": trial.confirmed, "run_id": trial.row["run_id"]}


def setting_text(values: Mapping[str, float]) -> str:
    """`345 W`, for a row or a trial's changes."""
    names = (name for name in DEVICE_SETTINGS if known(values.get(name, math.nan)))
    return ", ".join(f"{count(values[name])} {BY_NAME[name].unit}" for name in names)


def speed_of(row: Row) -> float:
    """A table may have only the time between tokens."""
    speed = row["tokens_per_s"]
    return float(speed if known(speed) else 1000 * row["batch"] / row["ms_per_token"])


def _fall_pct(share: Estimate) -> Estimate:
    return Estimate(*(100 * (1 - end) for end in (share.value, share.high, share.low)))
