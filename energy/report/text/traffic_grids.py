"""The tables of a watch, as text."""

import math
from collections.abc import Callable, Sequence

from energy.findings.cost import JOULES_PER_KWH, Tariff, describe_tariff
from energy.findings.pooling import Estimate
from energy.power.sensor import WHOLE_MACHINE
from energy.report.text import grids, subject
from energy.report.text.grids import NOTES, Grid
from energy.results.rows import Row, flags_of, known
from energy.watch.usage import Totals, Usage
from energy.words import capital, duration, energy_unit, figure, percent

MOST_IN_FULL = 3  # set-ups; any more get a line each
TERM_NAMES = {
    "steps": "step",
    "output_tokens": "output token",
    "computed_tokens": "prompt token",
    "kv_steps": "step, extra at a full KV cache",
}


def setups_grid(usages: Sequence[Usage]) -> Grid:
    scale, unit = energy_unit(usage.totals.j_per_token for usage in usages)
    _, marks = subject.split_marks([[usage.constant] for usage in usages])
    cells = [
        [
            subject.noted(subject.title_of(usage.constant), own),
            duration(totals.seconds),
            _amount(totals.joules),
            f"{totals.output_tokens:,.0f}",
            figure(scale * totals.j_per_token),
            percent(100 * totals.waiting_j / (totals.joules or 1)),
            usage.constant["run_id"],
        ]
        for usage, own in zip(usages, marks, strict=True)
        for totals in [usage.totals]
    ]
    more = usages[MOST_IN_FULL:]
    note = f"The first {MOST_IN_FULL} follow. `energy report --run` shows any." if more else ""
    headers = ["Set-up", "Time", "Energy", "Tokens", f"{unit}/token", "Waiting", "Run"]
    return Grid(headers, cells, note=note, labelled=True)


def _marked(usages: Sequence[Usage]) -> str:
    marks = "; ".join(subject.marks([usage.constant for usage in usages]))
    return marks and f"{capital(marks)}."


def _amount(joules: float) -> str:
    if joules >= JOULES_PER_KWH:
        return f"{figure(joules / JOULES_PER_KWH)} kWh"
    return f"{figure(joules / 1000)} kJ" if joules >= 10_000 else f"{figure(joules)} J"


def split_grid(totals: Totals, usages: Sequence[Usage]) -> Grid:
    idle, prompts = (
        [known(usage.idle_w.value) for usage in usages],
        ["computed_tokens" in usage.model.terms for usage in usages],
    )
    parts = {
        "Idle power, waiting": totals.waiting_j if any(idle) else None,
        "Idle power, under load": totals.idle_j - totals.waiting_j if any(idle) else None,
        "Prompts": totals.prompt_j if any(prompts) else None,
        "Output" if any(prompts) else "Output and prompts": totals.output_j if any(idle) else None,
        "All": totals.joules,
    }
    scale, unit = energy_unit([totals.j_per_token])
    cells = [
        [
            name,
            _amount(joules),
            percent(100 * joules / (totals.joules or math.nan)),
            figure(scale * joules / (totals.output_tokens or math.nan)),
        ]
        for name, joules in parts.items()
        if joules is not None
    ]
    note = "The prompts' share is fitted, and output is the rest." if any(prompts) else ""
    if any(idle) and not all(prompts) and usages[1:]:
        note += " Output also holds any idle power or prompts that could not be told apart."
    return Grid(
        ["", "Energy", "Share", f"{unit}/token"],
        cells,
        "",
        f"{note} {_marked(usages)}".strip(),
        labelled=True,
    )


def batch_grid(usage: Usage, name: str) -> Grid:
    spent, rows = usage.seconds_by_size, {int(row["batch"]): row for row in usage.rows}
    whole_s = usage.intervals["seconds"].sum()
    sizes = sorted({*rows, *(size for size, s in spent.items() if s >= 0.005 * whole_s)})
    scale, unit = energy_unit(row["j_per_token"] for row in usage.rows)

    def of_row(show: Callable[[Row], str]) -> Callable[[Row], str]:
        return lambda line: show(rows[line["size"]]) if line["size"] in rows else "-"

    columns: grids.Columns = {
        "Batch": lambda line: f"{line['size']:,}" if line["size"] else "none",
        "Time": lambda line: (
            percent(100 * spent[line["size"]] / whole_s) if line["size"] in spent else "-"
        ),
        "Tokens/s": of_row(lambda row: figure(row["tokens_per_s"])),
        "Watts": of_row(lambda row: figure(row["power_w"])),
        f"{unit}/token": of_row(grids.with_interval(usage.rows, scale)),
        NOTES: lambda line: (
            ", ".join(sorted(flags_of(rows[line["size"]]) & grids.IN_EVERY_ROW))
            if line["size"] in rows
            else ""
        ),
    }
    notes = ["These are for busy time only, idle power and prompts included."] if rows else []
    notes += ["Intervals are 95%."] if rows else []
    notes += [grids.PREDICTED] if "predicted" in flags_of(*usage.rows) else []
    if (untold_s := whole_s - sum(spent.values())) > 0.02 * whole_s:
        notes.append(f"For {percent(100 * untold_s / whole_s)} of the time the batch is not known.")
    title = subject.joined("By the number of requests running at once", name, by=": ")
    return grids.grid([{"size": size} for size in sizes], columns, title, " ".join(notes))


def terms_grid(usage: Usage, name: str) -> Grid:
    if not usage.model.terms:
        return Grid([], [])
    cells = [
        [capital(TERM_NAMES[n]), _with_interval(term)] for n, term in usage.model.terms.items()
    ]
    title = subject.joined("Fitted energy above idle power, with 95% intervals", name, by=": ")
    return Grid(["Each", "Energy"], cells, title, _marked([usage]), labelled=True)


def _with_interval(term: Estimate) -> str:
    scale, unit = energy_unit([term.value])
    value, low, high = (scale * end for end in term)
    return f"{figure(value)} {grids.interval_text(value, low, high)} {unit}"


def bill_grid(totals: Totals, rows: list[Row], tariff: Tariff) -> Grid:
    amounts, partial = totals.bill(tariff), any(r["boundary"] not in WHOLE_MACHINE for r in rows)
    names = {"kwh": ("kWh", 1.0), "cost": ("Cost", 1.0), "gco2": ("kg CO2", 1e-3)}
    cells = [
        [
            label,
            *("≥ " * partial + figure(amounts[f"{n}_{per}"] * names[n][1]) for n in tariff.rates),
        ]
        for label, per in (("A month like this", "per_month"), ("A million tokens", "per_m_tokens"))
        if known(amounts[f"kwh_{per}"])
    ]
    title = "Projected" + ("" if tariff == Tariff() else f", at {describe_tariff(tariff)}")
    note = grids.LOWER_BOUND if partial else ""
    return Grid(["", *(names[n][0] for n in tariff.rates)], cells, title, note, labelled=True)
