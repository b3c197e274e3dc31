"""Why each step in batch size saved what it did: energy per token is power ÷ speed."""

from itertools import pairwise

import pandas as pd

from energy.flags import VOIDS, flag_named, with_effect
from energy.results.rows import Row, flags_of, known, measured, rows_of, unresolved
from energy.results.sweeps import one_sweep
from energy.words import capital, change, count, energy, figure, item, listed, percent, rate
from energy.workloads import workload_of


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


def finding(rows: list[Row]) -> str:
    """A sweep's main result, in plain words."""
    by_batch, by_rate = (measured(rows, load, "j_per_token") for load in ("batch", "rate_per_s"))
    if len(by_batch) > 1:
        text = _savings(by_batch)
    elif len(by_rate) > 1:
        text = _waiting(by_rate)
    elif priced := measured(rows, "j_per_token"):
        text = (
            f"each {item(priced[0]['workload'])} cost {energy(priced[0]['j_per_token'])}. "
            "A saving needs energy at two batch sizes."
        )
    elif not measured(rows) and "queued" in flags_of(*rows):
        return "The server queued requests at every size, so no batch size was reached."
    else:
        return _speed_alone(rows)
    # Of an estimate, only the speed was measured.
    text = f"{_speed_up(rows)} By this estimate, {text}" if "estimated" in flags_of(*rows) else text
    voids = [flag_named(name).reason for name in with_effect(VOIDS, flags_of(*rows))]
    doubt = f"This may not be the work's energy: {'; '.join(voids)}. " if voids else ""
    return doubt + capital(text.strip())


def _ratios(before: Row, after: Row) -> tuple[float, float]:
    speed, power = (
        after[name] / before[name] if before[name] > 0 else float("nan")
        for name in ("tokens_per_s", "power_w")
    )
    return speed, power


def _saving_pct(before: Row, after: Row) -> float:
    return float(100 * (1 - after["j_per_token"] / before["j_per_token"]))


def _savings(rows: list[Row]) -> str:
    first, second, last = rows[0], rows[1], rows[-1]
    member = workload_of(first["workload"]).member
    step = f"batch {count(second['batch'])}"
    if second["batch"] == 2:
        step, against = f"the second {member}", ""
    else:
        against = f" against batch {count(first['batch'])}"
    named = [(step, second, against)]
    cheapest = min(rows[1:], key=lambda row: row["j_per_token"])
    for row in (cheapest, last):
        if all(row is not other for _, other, _ in named):
            named.append((f"batch {count(row['batch'])}", row, ""))
    text = "; ".join(f"{name} {saved(first, row)}{tail}" for name, row, tail in named) + "."
    if kernels := kernel_change_note(rows):
        return f"{text} {kernels}"
    if not all(map(known, _ratios(first, second) + _ratios(first, named[-1][1]))):
        return f"{text} Explaining why needs tokens_per_s or power_w."
    why = [f"{name} brought {_trade(first, row)}" for name, row, _ in (named[0], *named[1:][-1:])]
    return f"{text} {capital('; '.join(why))}."


def kernel_change_note(rows: list[Row]) -> str:
    """Where a step got shorter as the batch grew."""
    sizes, odd = (
        [count(row["batch"]) for row in rows if flag in flags_of(row)]
        for flag in ("kernel_change", "superlinear")
    )
    if not sizes:
        return (
            f"At batch {listed(odd)} speed grew far more than the batch did. Batching cannot do "
            "that, so a smaller size ran too slowly, and the savings are overstated."
            if odd
            else ""
        )
    return (
        f"At batch {listed(sizes)} a step took less time than with fewer sequences, so the "
        "software changed kernels: savings from there on come partly from the new kernel, and say "
        "nothing about the hardware."
    )


def saved(first: Row, row: Row) -> str:
    saving = _saving_pct(first, row)
    text = f"saved {percent(saving)}" if saving >= 0 else f"cost {percent(-saving)} more"
    doubts = ["not resolved"] if unresolved(row, "total_saving_pct") else []
    doubts += ["kernel change"] if "kernel_change" in flags_of(row) else []
    doubts += ["overstated"] if "superlinear" in flags_of(row) else []
    return f"{text} ({', '.join(doubts)})" if doubts else text


def _trade(before: Row, after: Row) -> str:
    speed, power = _ratios(before, after)
    return f"{change(speed, 'speed')} for {change(power, 'power')}"


def _waiting(rows: list[Row]) -> str:
    """An overloaded rate has no steady latency, so it is not held up as the busy case."""
    steady = [row for row in rows if "overloaded" not in flags_of(row)]
    quiet, *_, busy = steady if len(steady) > 1 else rows
    text = (
        f"at {rate(quiet['rate_per_s'])} requests/s a token cost {energy(quiet['j_per_token'])}, "
        f"idle gaps included; at {rate(busy['rate_per_s'])} it cost {energy(busy['j_per_token'])}"
    )
    if known(quiet["latency_s"] + busy["latency_s"]):
        latencies = f"{figure(quiet['latency_s'])} s to {figure(busy['latency_s'])} s"
        return f"{text}, and mean latency went from {latencies}."
    return f"{text}."


def _speed_alone(rows: list[Row]) -> str:
    missing = "Savings need power_w or j_per_token."
    if rows[0]["meter"]:
        missing = "No power was measured, so energy is unknown."
    return " ".join(filter(None, [_speed_up(rows), kernel_change_note(rows), missing]))


def _speed_up(rows: list[Row]) -> str:
    if len(timed := measured(rows, "batch", "tokens_per_s")) < 2:
        return ""
    first, last = timed[0], timed[-1]
    gain = change(last["tokens_per_s"] / first["tokens_per_s"], "speed")
    link = "of" if "×" in gain else "as" if "same" in gain else "than"
    return f"Batch {count(last['batch'])} gave {gain} {link} batch {count(first['batch'])}."
