"""Where the gap between two runs comes from."""

import math
from dataclasses import dataclass

import pandas as pd

from energy.errors import UsageError
from energy.findings.caveats import caveats
from energy.findings.limits import best_row
from energy.findings.pooling import Estimate, mean_row, ratio_of, replicates_of, resolved
from energy.findings.setups import with_setups
from energy.results.roofs import roofline_of, sequences_per_pass
from energy.results.rows import Row, known, measured, rows_of
from energy.results.sweeps import one_sweep
from energy.words import count, item, listed
from energy.workloads import workload_of


@dataclass(frozen=True)
class Gap:
    """`ratio` is a's J/token ÷ b's, and equals model_size × sequences_per_pass × remainder.

    A factor that cannot be known is NaN.
    """

    a: str
    b: str
    ratio: float
    ratio_lo: float  # of its 95% interval, as in `table`
    ratio_hi: float
    model_size: float  # the weight bytes that a step reads: a's ÷ b's
    sequences_per_pass: float  # b's ÷ a's
    remainder: float  # compute, KV cache, prefill, idle and host
    beyond_size: float  # sequences_per_pass × remainder: firm even where they are bounds
    bound: str | None  # "at least" or "at most": where sequences_per_pass is only a bound
    caveats: tuple[str, ...]
    resolved: bool | None  # never with one run on each side; None without an interval

    @property
    def remainder_bound(self) -> str | None:
        return {"at least": "at most", "at most": "at least"}.get(self.bound or "")


def split_gap(
    a: pd.DataFrame, b: pd.DataFrame, at: tuple[int | None, int | None] = (None, None)
) -> Gap:
    """Compare two runs at their main boundaries: at these batch sizes, or each at its cheapest."""
    return gap_between(*rows_at(a, b, at))


def rows_at(a: pd.DataFrame, b: pd.DataFrame, at: tuple[int | None, int | None]) -> list[Row]:
    """Two runs may have one name, and one run may be held against itself."""
    rows = []
    for key, run, size in zip(("a", "a" if a.equals(b) else "b"), (a, b), at, strict=True):
        row = row_at(rows_of(one_sweep(with_setups(run))), size)
        rows.append(mean_row([row | {"run_id": key}]) | {"run_id": row["run_id"]})
    return rows


def row_at(rows: list[Row], batch: int | None) -> Row:
    rows = measured(rows) or rows
    if batch is None:
        return best_row(rows)
    for row in rows:
        if row["batch"] == batch:
            return row
    sizes = [count(row["batch"]) for row in measured(rows, "batch")]
    raise UsageError(
        f"{rows[0]['run_id']} has no batch {count(batch)}.",
        f"It has {listed(sizes)}." if sizes else "Its batch is unknown: write `best` in its place.",
    )


def gap_between(a: Row, b: Row) -> Gap:
    same_unit = item(a["workload"]) == item(b["workload"])
    sides = replicates_of(a), replicates_of(b)
    found = ratio_of(*sides, "j_per_token") if same_unit else Estimate()
    ratio = found.value
    size = roofline_of(a).step_bytes / roofline_of(b).step_bytes if known(ratio) else math.nan
    (batch_a, least_a), (batch_b, least_b) = _batch(a), _batch(b)
    # One lower bound over another bounds nothing.
    per_pass = batch_b / batch_a if known(ratio) and not (least_a and least_b) else math.nan
    bound = "at least" if least_b else "at most" if least_a else None
    return Gap(
        a["run_id"],
        b["run_id"],
        *found,
        size,
        per_pass,
        ratio / size / per_pass,
        ratio / size,
        bound if known(per_pass) else None,
        tuple(caveats(a, b)),
        resolved(*sides, found),
    )


def _batch(row: Row) -> tuple[float, bool]:
    """The sequences in a pass, and whether that is only the least that the speed implies."""
    batch = sequences_per_pass(row)
    if known(batch) or not workload_of(row["workload"]).generates:
        return batch, False
    return roofline_of(row).min_implied_batch(row["tokens_per_s"]), True
