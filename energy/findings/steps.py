"""Why each step in batch size saved what it did: energy per token is power ÷ speed."""

from itertools import pairwise

import pandas as pd

from energy.results.rows import Row, measured, rows_of
from energy.results.sweeps import one_sweep


def split_savings(results: pd.DataFrame, boundary: str | None = None) -> pd.DataFrame:
    """One row for each step in batch size, with the speed it gained and the power it added.

    1 − saving_pct/100 = (1 + power_added_pct/100) ÷ (1 + speed_gained_pct/100).
    """
    rows = measured(rows_of(one_sweep(results, boundary)), "batch", "j_per_token")
    steps = [
        (a["batch"], b["batch"], *(100 * (r - 1) for r in _ratios(a, b)), _saving_pct(a, b))
        for a, b in pairwise(rows)
    ]
    columns = ["from_batch", "batch", "speed_gained_pct", "power_added_pct", "saving_pct"]
    return pd.DataFrame(steps, columns=columns)


def _ratios(before: Row, after: Row) -> tuple[float, float]:
    speed, power = (
        after[name] / before[name] if before[name] > 0 else float("nan")
        for name in ("tokens_per_s", "power_w")
    )
    return speed, power


def _saving_pct(before: Row, after: Row) -> float:
    return float(100 * (1 - after["j_per_token"] / before["j_per_token"]))
