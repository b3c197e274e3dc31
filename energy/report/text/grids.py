"""A sweep's tables for people, as text."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

import pandas as pd

from energy.findings.cost import Tariff, describe_tariff, with_costs
from energy.findings.limits import has_few_requests
from energy.findings.pooling import Estimate, pooled
from energy.flags import FLAGS, in_order
from energy.results.rows import Row, flags_of, known, measured, rows_of, unresolved
from energy.words import capital, count, energy_unit, figure, item, percent, rate

Columns = Mapping[str, Callable[[Row], str]]
Lines = list[tuple[str, str]]  # each a label and its text

NOTES = "Notes"
NO_COST = "An estimate gets no cost or carbon: they need measured energy."
PREDICTED = "A prediction has its range in brackets."
LOWER_BOUND = "≥ marks a lower bound: the meter is not known to see the whole machine."
IN_EVERY_ROW = {name for name, flag in FLAGS.items() if flag.noted_in == "tables"}
_SERVER_COLUMNS = ("peak_batch", "ttft_ms", "latency_s", "latency_p99_s", "errors")


@dataclass(frozen=True)
class Grid:
    headers: list[str]
    cells: list[list[str]]
    title: str = ""
    note: str = ""
    labelled: bool = False  # the first column holds names, not figures


@dataclass
class Summary:
    """All that a command says. The terminal and the HTML page both lead with its finding."""

    title: str
    heading: Lines
    grids: list[Grid]
    finding: str
    details: Lines = field(default_factory=list)
    flags: set[str] = field(default_factory=set)
    key: Lines = field(default_factory=list)  # the letters by which the finding names its runs


def grid(rows: list[Row], columns: Columns, title: str = "", note: str = "") -> Grid:
    """A table of these rows, less the columns that would be empty."""
    cells = {header: [show(row) for row in rows] for header, show in columns.items()}
    kept = {header: texts for header, texts in cells.items() if set(texts) - {"", "-"}}
    return Grid(list(kept), [list(row) for row in zip(*kept.values(), strict=True)], title, note)


def by_load(
    rows: list[Row], columns: Columns, title: str = "", note: str = "", by_run: bool = False
) -> Grid:
    """A table with the load on the left, and on the right the marks that the rows must carry."""
    loads: Columns = {
        "Run": lambda row: row["run_id"] if by_run else "",
        "Batch": lambda row: count(row["batch"]),
        "Requests/s": lambda row: rate(row["rate_per_s"]),
    }
    shared = {flag for flag in IN_EVERY_ROW if by_run and all(flag in flags_of(r) for r in rows)}
    marks: Columns = {NOTES: lambda row: _names(flags_of(row) & IN_EVERY_ROW - shared)}
    note = f"All rows: {_names(shared)}. {note}".strip() if shared else note
    return grid(rows, {**loads, **columns, NOTES: columns.get(NOTES, marks[NOTES])}, title, note)


def main_grid(rows: list[Row], alone: bool = False) -> Grid:
    """`alone`, it has a server's latency too, but no saving per sequence and only brief notes."""
    scale, unit = energy_unit(row["j_per_token"] for row in rows)
    unit_of_work = item(rows[0]["workload"]).split()[-1]
    priced, sized = measured(rows, "j_per_token"), measured(rows, "batch", "j_per_token")
    common = set.intersection(*(flags_of(row) for row in measured(rows) or rows)) - IN_EVERY_ROW
    columns: dict[str, Callable[[Row], str]] = {
        f"{capital(unit_of_work)}s/s": lambda row: figure(row["tokens_per_s"])
    }
    timed = measured(rows, "batch", "tokens_per_s")
    if timed and (not priced or (timed[1:] and "estimated" in flags_of(*rows))):
        columns["Speed-up"] = lambda row: figure(row["tokens_per_s"] / timed[0]["tokens_per_s"])
    columns |= {
        "Watts": lambda row: figure(row["power_w"]),
        f"{unit}/{unit_of_work}": with_interval(rows, scale),
        "Saving": lambda row: _saving(row, "saving_pct"),
    }
    notes = []
    if len(sized) > 1:
        notes.append("Saving is against the previous batch size, Total against the smallest.")
    if not alone and any(b["batch"] - a["batch"] > 1 for a, b in pairwise(sized)):
        columns[f"{unit}/seq"] = lambda row: figure(scale * row["saving_j_per_seq"])
        notes.append(f"{unit}/seq is the saving per added sequence.")
    columns["Total"] = lambda row: "-" if row in sized[:1] else _saving(row, "total_saving_pct")
    if measured(rows, "rate_per_s") or (alone and is_served(rows)):
        columns["Latency s"] = lambda row: figure(row["latency_s"])
    elif not priced and not is_served(rows):
        columns["ms/token"] = lambda row: figure(row["ms_per_token"])
    if not alone:
        columns[NOTES] = lambda row: _names(flags_of(row) - common)
    if any(known(row["j_per_token_hi"]) for row in priced):
        notes.append(rounds_note(priced))
    if "predicted" in flags_of(*rows):
        notes.append(PREDICTED)
    if any(unresolved(row, name) for row in sized for name in ("saving_pct", "total_saving_pct")):
        notes.append("? marks a saving that is within the noise.")
    return by_load(rows, columns, note=" ".join(notes))


def is_served(rows: list[Row]) -> bool:
    return any(known(row[name]) for row in rows for name in _SERVER_COLUMNS)


def waiting_grid(rows: list[Row]) -> Grid:
    served = is_served(rows)
    columns: Columns = {
        "Mean batch": lambda row: figure(row["achieved_batch"]) if served else "",
        "Peak": lambda row: count(row["peak_batch"]),
        "ms/token": lambda row: figure(row["ms_per_token"]),
        "TTFT ms": lambda row: figure(row["ttft_ms"]),
        "Latency s": lambda row: figure(row["latency_s"]),
        "p99 s": p99_text,
        "Errors": lambda row: count(row["errors"]),
        NOTES: lambda row: "",  # times are measured, even where energy is estimated
    }
    return by_load(measured(rows, queued=True), columns, "How long requests wait", p99_note(rows))


def p99_text(row: Row) -> str:
    of = f" (of {count(row['requests'])})" if has_few_requests(row) else ""
    return figure(row["latency_p99_s"]) + of


def p99_note(rows: list[Row]) -> str:
    note = "A p99 of few requests is about the slowest of them, so their count is shown."
    return note if any(map(has_few_requests, rows)) else ""


def steps_grid(rows: list[Row], steps: list[Row]) -> Grid:
    """`steps` are the rows of `split_savings`."""
    sized = measured(rows, "batch", "j_per_token")
    scale, unit = energy_unit(row["j_per_token"] for row in rows)
    columns: Columns = {
        "Batch": lambda row: f"{count(row['from_batch'])} to {count(row['batch'])}",
        "Speed": lambda row: percent(row["speed_gained_pct"], signed=True),
        "Power": lambda row: percent(row["power_added_pct"], signed=True),
        "Saving": lambda row: _saving(row, "saving_pct"),
        f"Marginal {unit}": with_interval(sized[1:], scale, "marginal_j"),
    }
    return by_load(
        [step | row for row, step in zip(sized[1:], steps, strict=True)],
        columns,
        "Each step in batch size (energy per token is power ÷ speed)",
        "Marginal is the extra energy of one more sequence in a decode step.",
    )


def cost_grid(sweep: pd.DataFrame, tariff: Tariff, by_run: bool = False) -> Grid:
    rows = [r for r in rows_of(with_costs(sweep, tariff), not by_run) if r["kwh_per_m_tokens"] > 0]
    names = {"kWh": "kwh", "Cost": "cost", "g CO2": "gco2"}
    columns = {header: partial(amount, f"{name}_per_m_tokens") for header, name in names.items()}
    items = " or ".join(dict.fromkeys(f"{item(row['workload'])}s" for row in rows))
    title = f"Per million {items}, at {describe_tariff(tariff)}"
    return by_load(rows, columns, title, _lower_bound_note(rows), by_run)


def request_grid(sweep: pd.DataFrame, tariff: Tariff | None, by_run: bool = False) -> Grid:
    priced = rows_of(with_costs(sweep, tariff or Tariff()), not by_run)
    rows = measured(priced, "j_per_request")
    scale, unit = energy_unit(row["j_per_request"] for row in rows)
    columns: dict[str, Callable[[Row], str]] = {
        "Answer tokens": lambda row: count(row["new_tokens"]) if by_run else "",
        f"{unit}/request": with_interval(rows, scale, "j_per_request"),
    }
    names = {"Wh/1k": "wh", "Cost/1k": "cost", "g CO2/1k": "gco2"}
    columns |= {header: partial(amount, f"{n}_per_k_requests") for header, n in names.items()}
    title = "Energy of a request with its prompt"
    if not any(known(row["wh_per_k_requests"]) for row in rows):
        return by_load(rows, columns, title, by_run=by_run)
    title += ", and of 1,000 requests" + (f", at {describe_tariff(tariff)}" if tariff else "")
    return by_load(rows, columns, title, "" if tariff else _lower_bound_note(rows), by_run)


def amount(name: str, row: Row) -> str:
    if not known(row.get(name, math.nan)):
        return ""
    return f"≥ {figure(row[name])}" if row["cost_is_lower_bound"] else figure(row[name])


def _lower_bound_note(rows: list[Row]) -> str:
    return LOWER_BOUND if any(row["cost_is_lower_bound"] > 0 for row in rows) else ""


def with_interval(rows: list[Row], scale: float, name: str = "j_per_token") -> Callable[[Row], str]:
    """Shows a row of these with its interval. A prediction has a range instead."""

    def scaled(row: Row) -> Estimate:
        return Estimate(*(scale * end for end in pooled([row], name)))

    mark = range_mark(map(scaled, measured(rows)))

    def show(row: Row) -> str:
        estimate = scaled(row)
        own_mark = (mark or "–") if "predicted" in flags_of(row) else mark
        return f"{figure(estimate.value)} {interval_text(*estimate, own_mark)}".rstrip()

    return show


def rounds_note(rows: list[Row]) -> str:
    ranges = range_mark(pooled([row], "j_per_token") for row in rows)
    return f"{'Brackets hold' if ranges else '± is'} a 95% interval over rounds."


def range_mark(estimates: Iterable[Estimate]) -> str:
    """A table has one notation: `±`, unless the ends of some interval are not equally far.
    Then this is what stands between the ends of each range.
    """
    every = list(estimates)
    if not any(
        abs(hi + lo - 2 * mid) > 0.05 * (hi - lo) + 1e-12 * abs(mid) for mid, lo, hi in every
    ):
        return ""
    return " to " if any(estimate.low < 0 for estimate in every) else "–"


def interval_text(value: float, low: float, high: float, mark: str = "") -> str:
    if not known(value + low + high) or value == low == high == 0:
        return ""
    if mark:
        return f"({figure(low)}{mark}{figure(high)})"
    half = (high - low) / 2
    decimals = len(figure(max(abs(value), half)).partition(".")[2])
    if half <= 1e-9 * abs(value):
        return "± 0"
    return f"± {half:,.{decimals}f}" if half >= 10**-decimals else f"± {half:.1g}"


def _saving(row: Row, name: str) -> str:
    return percent(row[name]) + ("?" if unresolved(row, name) else "")


def _names(flags: set[str]) -> str:
    return ", ".join(in_order(flags))
