"""Whether a new build costs more per token than an old one, by more than a limit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from energy.errors import EnergyError
from energy.findings.pooling import Estimate, one_run_each, ratio_of, replicates_of, uncertainty
from energy.findings.selection import key_text
from energy.findings.setups import differ
from energy.flags import VOIDS, flag_named, with_effect
from energy.results.columns import DEVICE_SETTINGS
from energy.results.rows import Row, flags_of, load_key, measured
from energy.results.sweeps import load_name
from energy.words import count, listed

FALSE_ALARMS = 0.05  # the most of unchanged builds that fail, whatever the noise
SURE = 0.90  # a build passes once a clear regression is ruled out with this confidence
LEAST_MARGIN_PCT = 5.0  # a clear regression is twice the limit, and at least this far above it
# The work, the machine and the meter. Software and weights are free to differ.
_SAME = (
    *("boundary", "meter", "device", "n_devices", *DEVICE_SETTINGS, "conditions", "model"),
    *("workload", "prompt_tokens", "new_tokens", "asked_prompt_tokens", "asked_new_tokens"),
    *("prompts_sha256", "prompt_set", "power_mode"),
)

Verdict = Literal["pass", "fail", "unknown"]


@dataclass(frozen=True)
class LoadVerdict:
    old: Row
    new: Row
    ratio: Estimate  # new ÷ old
    verdict: Verdict


@dataclass(frozen=True)
class Gate:
    limit_pct: float
    loads: list[LoadVerdict]
    doubt: EnergyError | None = None  # why the runs cannot tell

    @property
    def verdict(self) -> Verdict:
        if any(load.verdict == "fail" for load in self.loads):
            return "fail"
        return "unknown" if self.doubt else "pass"


def clear_regression_pct(limit_pct: float) -> float:
    return limit_pct + max(limit_pct, LEAST_MARGIN_PCT)


def judge(old: list[Row], new: list[Row], limit_pct: float) -> Gate:
    """For two sweeps of mean rows. A load fails if it rose past the limit, and not by chance."""
    before = {load_key(row): row for row in measured(old, "j_per_token")}
    pairs = [
        (before[load_key(r)], r) for r in measured(new, "j_per_token") if load_key(r) in before
    ]
    if doubt := _unfit(pairs):
        return Gate(limit_pct, [], doubt)
    sides = [(replicates_of(after), replicates_of(was)) for was, after in pairs]
    level = FALSE_ALARMS / _independent_loads(sides)
    loads = [
        LoadVerdict(*pair, ratio_of(*side, "j_per_token"), _verdict(*side, limit_pct, level))
        for pair, side in zip(pairs, sides, strict=True)
    ]
    unknown = [load for load in loads if load.verdict == "unknown"]
    return Gate(limit_pct, loads, _too_few(unknown, limit_pct) if unknown else None)


def _verdict(new: Sequence[Row], old: Sequence[Row], limit_pct: float, level: float) -> Verdict:
    if one_run_each(new, old):
        return "unknown"
    rise = math.log(ratio_of(new, old, "j_per_token").value)
    spread = uncertainty(new, old, "j_per_token", relative=True)
    if rise > math.log1p(limit_pct / 100) and rise > spread.bound(1 - level):
        return "fail"
    clear = math.log1p(clear_regression_pct(limit_pct) / 100)
    return "pass" if rise + spread.bound(SURE) < clear else "unknown"


def _independent_loads(sides: list[tuple[Sequence[Row], Sequence[Row]]]) -> float:
    """How many chances of a false alarm the loads give.

    A start that reads high does so at every load, so Bonferroni's count would miss regressions.
    It is lowered by the mean correlation of the loads between runs, to 1 where that is perfect.
    `benchmarks/gate.py` shows that the rate of false alarms holds.
    """
    deviations = [
        {
            (side, run["run_id"]): run["j_per_token"] / mean - 1
            for side, runs in enumerate(load)
            for mean in [np.mean([run["j_per_token"] for run in runs])]
            for run in runs
        }
        for load in sides
    ]
    everywhere = sorted(set.intersection(*map(set, deviations)))
    matrix = np.array([[load[run] for run in everywhere] for load in deviations])
    lengths, loads = np.linalg.norm(matrix, axis=1, keepdims=True), len(sides)
    # With fewer runs, loads seem to go together by chance.
    if loads < 2 or len(everywhere) < 5 or not lengths.all():
        return loads
    correlation = (np.square((matrix / lengths).sum(axis=0)).sum() - loads) / (loads * (loads - 1))
    return float(loads ** math.sqrt(1 - np.clip(correlation, 0, 1) ** 2))


def _unfit(pairs: list[tuple[Row, Row]]) -> EnergyError | None:
    if not pairs:
        return EnergyError(
            "The two builds have no batch size or rate at which both have an energy.",
            "Measure both with a meter, and with the same --batch or --rate.",
        )
    old, new = pairs[0]
    flags = flags_of(*(row for pair in pairs for row in pair))
    for flag in map(flag_named, with_effect(VOIDS, flags)):
        return EnergyError(f"Their energy cannot be trusted: {flag.reason}.", flag.remedy)
    if unlike := [name for name in _SAME if name in old and differ([old, new], name)]:
        values = (f"{n} ({key_text(old[n])} against {key_text(new[n])})" for n in unlike)
        return EnergyError(
            f"They differ in {listed(values)}, which could be mistaken for a regression.",
            "Measure both with the same workload, machine and meter.",
        )
    names = ({run["run_id"] for run in replicates_of(row)} for row in (old, new))
    if set.intersection(*names):
        return EnergyError("A run is on both sides.", "Give each build a folder with its own runs.")
    return None


def _too_few(unknown: list[LoadVerdict], limit_pct: float) -> EnergyError:
    runs = min(len(replicates_of(row)) for load in unknown for row in (load.old, load.new))
    where = listed([load_name(load.new) for load in unknown])
    if all(one_run_each(replicates_of(load.old), replicates_of(load.new)) for load in unknown):
        cause = f"There is one run on each side at {where}, so run-to-run variation is unknown."
    else:
        cause = (
            f"The runs vary too much at {where}: a rise is not significant, and one of "
            f"{count(clear_regression_pct(limit_pct))}% is not ruled out."
        )
    wanted = 3 if runs < 2 else 2 * runs
    return EnergyError(
        cause, f"Measure each build {wanted} times or more, into a folder of its own."
    )
