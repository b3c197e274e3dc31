"""The batch sizes at which the cheaper of two sweeps changes."""

import math
import re
from dataclasses import dataclass
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

import numpy as np
import pandas as pd

from energy.findings.pooling import replicates_of, uncertainty
from energy.results.rows import Row, by_run, first_known, measured, rows_of
from energy.results.sweeps import one_sweep
from energy.words import item

_ENERGY = "j_per_token"


@dataclass(frozen=True)
class Crossover:
    """The batch at which two sweeps cost the same per token, interpolated between their sizes."""

    batch: float
    cheaper_above: str
    tokens_per_s_per_device: dict[str, float]


class Lead(NamedTuple):
    """One sweep's J/token over the other's at a batch size, in logarithms."""

    batch: float
    excess: float
    margin: float  # of its 95% interval, as far as the sweeps have intervals

    @property
    def resolved(self) -> bool:
        return abs(self.excess) > self.margin + 1e-9


def same_model(a: Row, b: Row) -> bool:
    one, other = map(_bare_name, (a, b))
    return bool(one) and one == other and item(a["workload"]) == item(b["workload"])


def _bare_name(row: Row) -> str:
    """Without the owner, and the format and precision that a file's or a repository's name adds."""
    name = str(row["model"]).lower().rpartition("/")[2].replace(" ", "-")
    return re.sub(rf"([-_.:](gguf|{re.escape(row['precision'].lower() or 'gguf')}))+$", "", name)


def crossovers(a: pd.DataFrame, b: pd.DataFrame) -> list[Crossover]:
    """Each batch size at which the cheaper of two sweeps changes, in the range that both cover.

    A lead that lies within the sweeps' intervals counts for neither.
    """
    one, other = (measured(rows_of(one_sweep(run)), "batch", "j_per_token") for run in (a, b))
    every = [lead for lead in leads(one, other) if abs(lead.excess) > 1e-9]
    found = []
    for before, after in pairwise(lead for lead in every if lead.resolved):
        if before.excess * after.excess < 0:
            steps = pairwise(lead for lead in every if before.batch <= lead.batch <= after.batch)
            batch = median_low(_level_at(p, q) for p, q in steps if p.excess * q.excess < 0)
            speeds = {rows[0]["run_id"]: speed_per_device(rows, batch) for rows in (one, other)}
            cheaper = one if after.excess < 0 else other
            found.append(Crossover(batch, cheaper[0]["run_id"], speeds))
    return found


def leads(one: list[Row], other: list[Row]) -> list[Lead]:
    """At each size that either sweep measured, in the range that both cover."""
    if not one or not other:
        return []
    low, high = max(one[0]["batch"], other[0]["batch"]), min(one[-1]["batch"], other[-1]["batch"])
    return [
        Lead(
            batch,
            math.log(value_at(one, "j_per_token", batch) / value_at(other, "j_per_token", batch)),
            uncertainty(
                _runs_at(one, batch), _runs_at(other, batch), _ENERGY, relative=True
            ).margin,
        )
        for batch in sorted({row["batch"] for row in one + other if low <= row["batch"] <= high})
    ]


def _runs_at(rows: list[Row], batch: float) -> list[Row]:
    """The replicates that reach this size. A figure without an interval counts as exact."""
    runs = by_run(run for row in rows for run in replicates_of(row)).values()
    found = []
    for own in [run for run in runs if run[0]["batch"] <= batch <= run[-1]["batch"]] or [rows]:
        bounded = measured(own, f"{_ENERGY}_hi")
        width = value_at(bounded, f"{_ENERGY}_hi", batch) / value_at(bounded, _ENERGY, batch)
        energy = value_at(own, _ENERGY, batch)
        nearest = min(own, key=lambda row: abs(row["batch"] - batch))
        found.append(nearest | {_ENERGY: energy, f"{_ENERGY}_hi": energy * first_known(width, 1)})
    return found


def _level_at(before: Lead, after: Lead) -> float:
    share = before.excess / (before.excess - after.excess)
    return float(before.batch * (after.batch / before.batch) ** share)


def value_at(rows: list[Row], name: str, batch: float) -> float:
    """A column between measured sizes, on a straight line in logarithms."""
    points = np.log([(row["batch"], row[name]) for row in measured(rows, name)]).reshape(-1, 2)
    return float(np.exp(np.interp(math.log(batch), *points.T))) if len(points) else math.nan


def speed_per_device(rows: list[Row], batch: float) -> float:
    return value_at(rows, "tokens_per_s", batch) / max(first_known(rows[0]["n_devices"], 1), 1)
