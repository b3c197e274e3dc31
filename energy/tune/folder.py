"""A tune's folder: tune.json, and a run folder for each setting that it has measured."""

import os
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from energy.findings.pooling import Estimate
from energy.findings.setups import grouped, key_of
from energy.findings.tuning import Trial, Tuning
from energy.results.columns import DEVICE_SETTINGS
from energy.results.formats import to_json
from energy.results.quality import flag_rows
from energy.results.rows import Row, measured, rows_of
from energy.results.savings import ratios_by_round, summarise_rows
from energy.store.derive import counted, read_rounds
from energy.store.files import replace_file
from energy.store.folder import MANIFEST, TUNE, damaged, read_document, read_manifest, read_windows
from energy.store.manifest import FORMAT_VERSION

SEARCH, START = 0, "search-start"

Rounds = dict[int, list[Row]]  # by batch size


@dataclass(frozen=True)
class Planned:
    """A run. It has the starting setting, but for `changes`."""

    stage: Annotated[int, Field(ge=SEARCH)] = SEARCH  # then 1 for the first confirmation, ...
    batches: tuple[PositiveInt, ...] = ()  # none: those of the options
    changes: dict[str, PositiveFloat] = field(default_factory=dict)  # by column

    @property
    def stage_name(self) -> str:
        return f"confirm{self.stage}" if self.stage else "search"

    @property
    def name(self) -> str:
        units = (f"{value:g}{name.rpartition('_')[2]}" for name, value in self.changes.items())
        return f"{self.stage_name}-{'-'.join(units) or 'start'}"


@dataclass
class Plan:
    """The contents of tune.json."""

    max_slowdown_pct: Annotated[float, Field(ge=0, lt=100)]
    repeats: PositiveInt | None  # of each confirmation
    # For the command that keeps a setting, so nothing else may pass for them.
    gpus: tuple[Annotated[str, Field(pattern=r"^[0-9a-f:.]{1,16}$")], ...]
    found_limit_w: float | None
    lowest_clock_mhz: int
    runs: list[Planned] = field(default_factory=lambda: [Planned()])
    finished: bool = False
    format_version: int = FORMAT_VERSION

    def stage(self, number: int) -> list[Planned]:
        """Its run at the starting setting comes first."""
        return [run for run in self.runs if run.stage == number]

    @property
    def last_stage(self) -> int:
        return max(run.stage for run in self.runs)


def holds_tune(folder: Path) -> bool:
    return os.path.isfile(folder / TUNE)  # noqa: PTH113 (Path.is_file raises on a name too long)


def read_plan(folder: Path) -> Plan:
    plan = read_document(folder / TUNE, Plan)
    stages = sorted({run.stage for run in plan.runs})
    is_whole = stages and stages[-1] == len(stages) - 1
    if not is_whole or any(run.changes.keys() - DEVICE_SETTINGS for run in plan.runs):
        raise damaged(folder / TUNE, "runs is damaged")
    return plan


def save_plan(folder: Path, plan: Plan) -> None:
    replace_file(folder / TUNE, to_json(asdict(plan)))


def read_tuning(folder: Path, plan: Plan, boundary: str | None = None) -> Tuning:
    """A setting's confirmation takes the place of its try in the search."""
    trials = {}
    for stage in range(plan.last_stage + 1):
        start, *others = (rounds_of(folder / run.name, boundary) for run in plan.stage(stage))
        for batch, rounds in ((b, r) for run in others for b, r in run.items() if b in start):
            if trial := (_confirmed if stage else _tried)(rounds, start[batch]):
                trials[batch, key_of(trial.row, DEVICE_SETTINGS)] = trial
    means = [_mean(rounds) for _, rounds in sorted(rounds_of(folder / START, boundary).items())]
    starts = measured(flag_rows(means))  # less the sizes that a server only queued
    return Tuning(starts, list(trials.values()), plan.max_slowdown_pct, finished=plan.finished)


def rounds_of(run: Path, boundary: str | None = None) -> Rounds:
    """At this boundary if the run has it, and else at its main one. Each has `unix_s` too."""
    if not (run / MANIFEST).exists():
        return {}
    rows = _read_rounds(run.resolve(), read_manifest(run).seal or object())
    by_boundary = grouped(rows, ["boundary"])
    rows = by_boundary.get((boundary,)) or next(iter(by_boundary.values()), [])
    by_batch = grouped(measured(rows, "batch", "power_w", "tokens_per_s"), ["batch"])
    return {int(own[0]["batch"]): own for own in by_batch.values()}


@lru_cache(maxsize=64)
def _read_rounds(run: Path, _seal: object) -> list[Row]:
    manifest = read_manifest(run)
    offsets_s = {part.number: part.unix_s - part.clock_s for part in manifest.parts}
    windows = {
        (window["round"], window.get("batch")): {
            "unix_s": offsets_s[window["part"]] + window["start_s"],
            "clock_mhz": window.get("clock_mhz"),
        }
        for window in counted(manifest, read_windows(run))
        if window["kind"] == "work"
    }
    rows = rows_of(read_rounds(run, manifest), by_load=False)
    return [row | windows.get((row["round"], row["batch"]), {}) for row in rows]


def _mean(rounds: list[Row]) -> Row:
    return summarise_rows(rounds)[0]


def _tried(rounds: list[Row], start: list[Row]) -> Trial:
    """Against what the start gave at that time, between its windows before and after."""
    own, start = rounds[0], sorted(start, key=lambda row: row["unix_s"])
    times_s = [row["unix_s"] for row in start]
    speed, power = (
        own[name] / float(np.interp(own["unix_s"], times_s, [row[name] for row in start]))
        for name in ("tokens_per_s", "power_w")
    )
    return Trial(_mean(rounds), _mean(start), Estimate(power / speed), Estimate(speed))


def _confirmed(rounds: list[Row], start: list[Row]) -> Trial | None:
    """From the rounds that both have."""
    both = {row["round"] for row in rounds} & {row["round"] for row in start}
    rounds, start = ([row for row in own if row["round"] in both] for own in (rounds, start))
    if not both:
        return None
    energy, speed = (Estimate(v, v - half, v + half) for v, half in ratios_by_round(rounds, start))
    return Trial(_mean(rounds), _mean(start), energy, speed, confirmed=True)
