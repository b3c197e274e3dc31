"""Where batching stops paying, and which batch size to choose."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from energy.findings.ceiling import FLAT, ceiling_cause, queued_rows
from energy.results.rows import Row, first_known, flags_of, known, measured, rows_of
from energy.results.sweeps import load_name, one_sweep, with_time_per_token
from energy.words import capital, count, energy, figure, item, listed, percent, rate

LINEAR = 0.8  # the share of proportional speed below which scaling no longer counts as linear
BEYOND = 1.5  # a limit counts as reached once a batch this many times larger has done no better
WIDE = 0.1  # an interval wider than this could move a limit
FEW_REQUESTS = 100  # in a window with fewer, the 99th percentile is about the slowest request
LARGER = "try a larger batch"

Targets = Mapping[str, float]  # the most that each of these columns may be

TITLES = {
    "linear_scaling": "Linear scaling",
    "ceiling": "Throughput ceiling",
    "cheapest": "Cheapest batch",
    "overload": "Overload",
    "fast_enough": "Latency target",
}
_WAITS = {
    "ms_per_token": "ms a token",
    "ttft_ms": "ms to the first token",
    "latency_p99_s": "s (p99)",
}


@dataclass(frozen=True)
class Limit:
    """A limit that is not `reached` has the best load so far, or none if a column is missing."""

    text: str
    reached: bool = False
    batch: int | None = None
    rate_per_s: float | None = None
    tokens_per_s: float | None = None
    j_per_token: float | None = None
    cause: str | None = None  # of a server's ceiling: server, device or client
    needs: tuple[str, ...] = ()  # the columns that are missing


def find_limits(
    results: pd.DataFrame,
    boundary: str | None = None,
    *,
    max_ms_per_token: float | None = None,
    max_ttft_ms: float | None = None,
    max_latency_s: float | None = None,
) -> dict[str, Limit]:
    """A run's `linear_scaling`, `ceiling` and `cheapest`, given two batch sizes; `overload`, given
    arrival rates; and `fast_enough`, given a maximum. Predicted rows do not count.
    """
    rows = measured(rows_of(one_sweep(results, boundary)), queued=True)
    limits = {}
    by_batch, with_queued = measured(rows, "batch"), measured(rows, "batch", queued=True)
    if len(by_batch) > 1:
        limits = {
            "linear_scaling": _linear_scaling(by_batch),
            "ceiling": _ceiling(with_queued),
            "cheapest": _cheapest(by_batch),
        }
    elif len(with_queued) > 1:
        limits = {"ceiling": _ceiling(with_queued)}
    if by_rate := measured(rows, "rate_per_s"):
        limits["overload"] = _overload(by_rate)
    if targets := targets_of(max_ms_per_token, max_ttft_ms, max_latency_s):
        limits["fast_enough"] = fast_enough(measured(rows), targets)[0]
    return limits


def targets_of(
    max_ms_per_token: float | None, max_ttft_ms: float | None, max_latency_s: float | None
) -> Targets:
    asked = zip(_WAITS, (max_ms_per_token, max_ttft_ms, max_latency_s), strict=True)
    return {name: value for name, value in asked if value is not None}


def describe_targets(targets: Targets) -> str:
    return listed([f"{count(value)} {_WAITS[name]}" for name, value in targets.items()])


def has_few_requests(row: Row) -> bool:
    windows = first_known(row["repeats"], 1)
    return known(row["latency_p99_s"]) and bool(row["requests"] < FEW_REQUESTS * windows)


def best_row(rows: list[Row]) -> Row:
    """The cheapest row, or without energy the fastest; the smallest load, on a tie."""
    if priced := measured(rows, "j_per_token"):
        least = min(row["j_per_token"] for row in priced)
        return next(row for row in priced if row["j_per_token"] <= least * (1 + 1e-6))
    return max(measured(rows, "tokens_per_s") or rows, key=lambda row: row["tokens_per_s"])


def _at(row: Row, reached: bool, text: str, cause: str | None = None) -> Limit:
    names = ("batch", "rate_per_s", "tokens_per_s", "j_per_token")
    return Limit(text, reached, **{n: row[n] for n in names if known(row[n])}, cause=cause)


def _needs(*columns: str) -> Limit:
    return Limit(f"Needs {listed(columns)}.", needs=columns)


def _doubt(*rows: Row) -> str:
    """Speed has no interval of its own, but it varies whenever energy per token does."""
    wide = any(row["j_per_token_hi"] > (1 + WIDE) * row["j_per_token"] for row in rows)
    return " The rounds vary widely, so this may be chance." if wide else ""


def _linear_scaling(rows: list[Row]) -> Limit:
    rows = measured(rows, "tokens_per_s")
    if len(rows) < 2:
        return _needs("tokens_per_s")
    each = [row["tokens_per_s"] / row["batch"] for row in rows]
    held = max(i for i, speed in enumerate(each) if speed >= LINEAR * each[0])
    at = min(held + 1, len(rows) - 1)
    keeps = (
        f"{load_name(rows[at])}, where each sequence runs at {percent(100 * each[at] / each[0])} "
        f"of its speed at {load_name(rows[0])}"
    )
    if "kernel_change" in flags_of(*rows):
        keeps += "; part of that is from another kernel"
    elif "superlinear" in flags_of(*rows):
        keeps += "; something slowed a smaller size, so that is overstated"
    if at == held:
        return _at(rows[at], False, f"Not reached: {LARGER}. It holds to {keeps}.")
    return _at(rows[at], True, f"Breaks down at {keeps}.{_doubt(rows[0], rows[at])}")


def _ceiling(rows: list[Row]) -> Limit:
    rows = measured(rows, "tokens_per_s", queued=True)
    if len(rows) < 2:
        return _needs("tokens_per_s")
    last, top = rows[-1], max(row["tokens_per_s"] for row in rows)
    knee = next(row for row in rows if row["tokens_per_s"] >= (1 - FLAT) * top)
    queue = queued_rows(rows)
    if queue and queue[0]["batch"] <= knee["batch"]:
        knee = queue[0]  # more requests only wait, so a faster row after it is chance
    elif not queue and last["batch"] < BEYOND * knee["batch"]:
        return _at(knee, False, f"Not reached: {LARGER}.")
    about = figure(float(f"{top:.3g}"))
    text = f"About {about} {item(knee['workload'])}s/s, reached at {load_name(knee)}"
    if last["tokens_per_s"] < (1 - FLAT) * knee["tokens_per_s"]:
        text += f"; {load_name(last)} is slower"
    elif last["latency_s"] > knee["latency_s"]:
        waits = f"{figure(knee['latency_s'])} s to {figure(last['latency_s'])} s"
        text += f"; beyond it only latency grows, from {waits}"
    cause, why = ceiling_cause(knee, [row for row in rows if row["batch"] > knee["batch"]], queue)
    text = f"{text}. {why}".strip() + ("" if queue else _doubt(knee, last))
    return _at(knee | {"tokens_per_s": top}, True, text, cause)


def _cheapest(rows: list[Row]) -> Limit:
    rows = measured(rows, "j_per_token")
    if len(rows) < 2:
        return _needs("j_per_token")
    best, last = best_row(rows), rows[-1]
    cost = f"{load_name(best)}, at {energy(best['j_per_token'])} per {item(best['workload'])}"
    alike = [r for r in rows if r is not best and r["j_per_token_lo"] <= best["j_per_token_hi"]]
    excess = last["j_per_token"] / best["j_per_token"] - 1
    worse = excess > FLAT and last not in alike
    if not worse and last["batch"] < BEYOND * best["batch"]:
        return _at(best, False, f"Not reached: {LARGER}. The best so far is {cost}.")
    text = capital(cost) + (
        f"; {load_name(last)} is worse by {percent(100 * excess)}." if worse else "."
    )
    if alike:
        text += f" Its interval overlaps with batch {listed([count(r['batch']) for r in alike])}."
    return _at(best, True, text)


def _overload(rows: list[Row]) -> Limit:
    over = [row for row in rows if "overloaded" in flags_of(row)]
    if not over:
        return _at(rows[-1], False, f"Not reached: the server kept up with {load_name(rows[-1])}.")
    rates = listed([rate(row["rate_per_s"]) for row in over])
    text = f"The server is overloaded at {rates} requests/s, where its queue keeps growing."
    return _at(over[0], True, text)


def fast_enough(rows: list[Row], targets: Targets) -> tuple[Limit, Row | None]:
    """The cheapest load within the targets, with its row if there is one."""
    within = f"within {describe_targets(targets)}"
    if "ms_per_token" in targets and not measured(rows, "ms_per_token"):
        within += " (taken as batch ÷ speed)"
        rows = with_time_per_token(rows) if rows else rows
    if missing := [name for name in targets if not any(known(row[name]) for row in rows)]:
        return _needs(*missing), None
    quick = [row for row in rows if all(row[name] <= most for name, most in targets.items())]
    sound = [
        row
        for row in quick
        if not (row["errors"] > 0 or flags_of(row) & {"failed_requests", "overloaded"})
    ]
    if not sound:
        failed = " without failed requests or overload" if quick else ""
        return Limit(f"No load that was measured stays {within}{failed}."), None
    best = best_row(sound)
    if known(best["j_per_token"]):
        merit = (
            f"the cheapest {within}, at {energy(best['j_per_token'])} per {item(best['workload'])}"
        )
    else:
        merit = f"the fastest {within}; the cheapest needs j_per_token"
    text = f"{capital(load_name(best))} is {merit}."
    if "latency_p99_s" in targets and has_few_requests(best):
        text += f" Its p99 rests on only {count(best['requests'])} requests."
    if best is rows[-1]:
        text += " It is the largest load measured: try a larger one."
    return _at(best, best is not rows[-1], text), best
