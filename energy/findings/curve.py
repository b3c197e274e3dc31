"""A curve through energy per token, and predictions from it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from energy.errors import EnergyError, UsageError
from energy.flags import join_flags
from energy.power.trace import Floats
from energy.results.columns import CONSTANT_IN_A_SWEEP
from energy.results.rows import (
    Row,
    first_known,
    flags_of,
    load_key,
    measured,
    row_of,
    rows_of,
    table_of,
)
from energy.results.sweeps import one_sweep
from energy.words import count, energy_unit, figure, item, percent

LEAST_SIZES = 4  # one more than the curve has parameters, so that a poor fit can show
FURTHEST = 8  # times the largest batch measured
# The range, as a logarithm: it holds over nine in ten true values of public datacenter sweeps.
RANGE_AT_EDGE, RANGE_PER_DOUBLING = 0.03, 0.12
# A step cannot get cheaper as it gains sequences, so energy per token falls no faster than 1/B.
_EXPONENTS = np.linspace(0.05, 1, 96)


@dataclass(frozen=True)
class Curve:
    """J/token = a·B^-k + b."""

    a: float
    k: float
    b: float
    misfit: float = 0.0  # root mean square of log(measured ÷ curve)

    def at(self, batch: Floats) -> Floats:
        return self.a * batch**-self.k + self.b


def fit_curve(rows: list[Row]) -> Curve | None:
    """The curve with the least relative error and no negative term; None with too few sizes."""
    batch, joules = _points(rows)
    if len(set(batch)) < LEAST_SIZES:
        return None
    # The fit minimises the error and the misfit its logarithm, so each term alone may still win.
    choices = [*((k, terms) for terms in ((1, 1), (1, 0)) for k in _EXPONENTS), (0.05, (0, 1))]
    fits = (_fit_at(k, terms, batch, joules) for k, terms in choices)
    return min(filter(None, fits), key=lambda curve: curve.misfit)


def _fit_at(k: float, terms: tuple[int, int], batch: Floats, joules: Floats) -> Curve | None:
    shares = np.column_stack([batch**-k, np.ones(len(batch))]) * terms / joules[:, None]
    a, b = weights = np.linalg.lstsq(shares, np.ones(len(batch)), rcond=None)[0] * terms
    if min(a, b) < 0:
        return None
    return Curve(float(a), float(k), float(b), math.sqrt((np.log(shares @ weights) ** 2).mean()))


def predict(
    results: pd.DataFrame, batches: Iterable[int], boundary: str | None = None
) -> pd.DataFrame:
    """One sweep, with a row flagged `predicted` for each of these sizes that it lacks.

    `j_per_token_lo` and `_hi` hold the range. A curve cannot foresee a throughput ceiling.
    """
    sweep = one_sweep(results, boundary)
    every = rows_of(sweep)
    rows = measured(every, "batch", "j_per_token")
    curve = fit_curve(rows)
    if curve is None:
        raise EnergyError(
            f"A prediction needs energy at {LEAST_SIZES} batch sizes; this run has {len(rows)}.",
            "Measure more sizes, as with `--batch 1..8`.",
        )
    smallest, largest = rows[0]["batch"], rows[-1]["batch"]
    wanted = sorted(set(batches) - {row["batch"] for row in every})
    for batch in wanted:
        if not smallest <= batch <= FURTHEST * largest:
            raise UsageError(
                f"Batch {count(batch)} is too far from what was measured to predict.",
                f"Predict from {count(smallest)} to {count(FURTHEST * largest)} ({FURTHEST}× the "
                "largest batch measured), or measure more sizes.",
            )
    predicted = [_predicted(rows, curve, batch) for batch in wanted]
    return table_of(sorted([*every, *predicted], key=load_key))


def describe_curve(rows: list[Row], curve: Curve) -> str:
    scale, unit = energy_unit(row["j_per_token"] for row in rows)
    text = (
        f"{figure(scale * curve.a)} × batch^-{curve.k:.2f} + {figure(scale * curve.b)} {unit} per "
        f"{item(rows[0]['workload'])}, typically off by {percent(100 * curve.misfit)}."
    )
    if "predicted" in flags_of(*rows):
        text += (
            " The ranges come from datacenter sweeps. The curve cannot foresee a throughput "
            "ceiling: past one, the true figure can lie above the range."
        )
    return text


def range_at(doublings: float) -> float:
    """The logarithmic half-width of a prediction this far from the nearest size measured."""
    return RANGE_AT_EDGE + RANGE_PER_DOUBLING * doublings


def _points(rows: list[Row]) -> tuple[Floats, Floats]:
    pairs = [(r["batch"], r["j_per_token"]) for r in measured(rows, "batch", "j_per_token")]
    batch, joules = np.array(pairs, dtype=float).reshape(-1, 2).T
    return batch, joules


def _predicted(rows: list[Row], curve: Curve, batch: int) -> Row:
    sizes, joules = _points(rows)
    # Carry the neighbours' offsets from the curve along, so that predictions join the measurements.
    offset = np.interp(math.log(batch), np.log(sizes), np.log(joules / curve.at(sizes)))
    value = float(curve.at(np.array(float(batch))) * np.exp(offset))
    distances = np.abs(np.log2(sizes / batch))
    nearest, doublings = rows[int(distances.argmin())], float(distances.min())
    width = math.hypot(
        range_at(doublings),
        2 * curve.misfit * (1 + doublings),
        first_known(nearest["j_per_token_hi"] / nearest["j_per_token"] - 1, 0),
    )
    low, high = value * math.exp(-width), value * math.exp(width)
    row = {name: nearest[name] for name in CONSTANT_IN_A_SWEEP}
    row |= {"batch": batch, "j_per_token": value, "j_per_token_lo": low, "j_per_token_hi": high}
    for end, joule in (("", value), ("_lo", high), ("_hi", low)):
        row[f"total_saving_pct{end}"] = 100 * (1 - joule / joules[0])
    return row_of(row | {"flags": join_flags(flags_of(*rows) | {"predicted"})})
