"""Everything that is said of a watch, as text."""

import math
from collections.abc import Callable, Sequence

from energy.findings.cost import JOULES_PER_KWH, Tariff, describe_tariff
from energy.findings.pooling import Estimate
from energy.flags import VOIDS, flag_named, with_effect
from energy.power.sensor import WHOLE_MACHINE
from energy.report.text import grids, subject
from energy.report.text.grids import NOTES, Grid, Lines, Summary
from energy.results.rows import Row, flags_of, known, measured
from energy.results.sweeps import load_name
from energy.watch.cost_model import CostModel
from energy.watch.samples import gap_reason
from energy.watch.usage import Findings, Totals, Usage
from energy.words import capital, duration, energy, energy_unit, figure, listed, percent

MONTH_S = 365 * 86400 / 12
MOSTLY = 0.3  # a share of the energy that is worth the headline
MOST_IN_FULL = 3  # set-ups; any more get a line each
_EACH = {
    "steps": "step",
    "output_tokens": "output token",
    "computed_tokens": "prompt token",
    "kv_steps": "step, more at a full KV cache",
}


def summarise_watch(findings: Findings, tariff: Tariff | None = None) -> Summary:
    usages, totals = findings.usages, findings.totals
    rows = [usage.constant for usage in usages]
    tables = [_setups_grid(usages)] if usages[1:] else []
    tables += [_split_grid(totals, usages)]
    details: Lines = []
    for usage in usages[:MOST_IN_FULL]:
        name = _name(usage) if usages[1:] else ""
        tables += [_batch_grid(usage, name), _terms_grid(usage, name)]
        details += [("Set-up", name)] if name else []
        details += fit_lines(usage) + _requests(usage)
    if "estimated" not in flags_of(*rows):
        tables.append(_bill_grid(totals, rows, tariff or Tariff()))
    elif tariff:
        details.append(("Cost", grids.NO_COST))
    details += _gaps(findings) + [("" if i else "Notes", n) for i, n in enumerate(findings.notes)]
    heading = subject.heading(rows[:1], usages[0].setup.note) if len(usages) == 1 else _shared(rows)
    heading = [line for line in heading if line[0] != "Work"] + [("Watched", _watched(totals))]
    title = subject.title_of(rows[0]) if len(usages) == 1 else f"{len(usages)} set-ups"
    flags = flags_of(*rows, *findings.rows)
    return Summary(title, heading, tables, _finding(findings), details, flags)


def _name(usage: Usage) -> str:
    return subject.title_of(usage.constant)


def _shared(rows: list[Row]) -> Lines:
    meters = subject.each(row["meter"] for row in rows)
    return [
        ("Meter", subject.joined(meters, *subject.marks(rows), by="; ")),
        ("Covers", subject.each(map(subject.coverage, rows))),
    ]


def _watched(totals: Totals) -> str:
    prompts = "uncounted" if math.isnan(totals.prompt_tokens) else f"{totals.prompt_tokens:,.0f}"
    tokens = f"{totals.output_tokens:,.0f} output and {prompts} prompt tokens"
    text = f"{duration(totals.seconds)}: {tokens}"
    if totals.cached_tokens > 0:
        text += f", {percent(100 * totals.cached_tokens / totals.prompt_tokens)} of those cached"
    return text


def _finding(findings: Findings) -> str:
    totals, main = findings.totals, findings.usages[0]
    flags = flags_of(*(usage.constant for usage in findings.usages))
    watts = figure(totals.joules / totals.seconds)
    text = f"no token was generated, at {watts} W."
    if totals.output_tokens > 0:
        text = f"a token cost {energy(totals.j_per_token)}, waiting and prompts included. "
        text += _advice(None if findings.usages[1:] else main, totals)
    text = f"by this estimate, {text}" if "estimated" in flags else text
    voids = [flag_named(name).reason for name in with_effect(VOIDS, flags)]
    doubt = f"This may not be the work's energy: {'; '.join(voids)}. " if voids else ""
    return doubt + capital(text.strip())


def _advice(usage: Usage | None, totals: Totals) -> str:
    waiting, prompts = (part / (totals.joules or 1) for part in (totals.waiting_j, totals.prompt_j))
    if waiting >= MOSTLY:
        return (
            f"{percent(100 * waiting)} of the energy went to waiting: "
            "put more traffic on each server, or let it sleep between requests."
        )
    if prompts >= MOSTLY:
        return (
            f"{percent(100 * prompts)} of the energy went to prompts: shorten them, or cache more."
        )
    rows = measured(usage.rows, "j_per_token") if usage else []
    if usage and rows:
        usual = max(rows, key=lambda row: usage.seconds_by_size.get(int(row["batch"]), 0))
        text = f"At {load_name(usual)}, the most usual, it cost {energy(usual['j_per_token'])}"
        if cheaper := [row for row in rows if row["j_per_token_hi"] < usual["j_per_token_lo"]]:
            best = min(cheaper, key=lambda row: row["j_per_token"])
            text += f"; at {load_name(best)} only {energy(best['j_per_token'])}"
            text += ", so fuller batches would save" * bool(best["batch"] > usual["batch"])
        return f"{text}."
    return f"{percent(100 * waiting)} of the energy went to waiting." if waiting > 0 else ""


def _setups_grid(usages: Sequence[Usage]) -> Grid:
    scale, unit = energy_unit(usage.totals.j_per_token for usage in usages)
    of_all = set.intersection(*({*subject.marks([usage.constant])} for usage in usages))
    cells = [
        [
            subject.noted(_name(usage), "; ".join(m for m in own if m not in of_all)),
            duration(totals.seconds),
            _amount(totals.joules),
            f"{totals.output_tokens:,.0f}",
            figure(scale * totals.j_per_token),
            percent(100 * totals.waiting_j / (totals.joules or 1)),
            usage.constant["run_id"],
        ]
        for usage in usages
        for totals, own in [(usage.totals, subject.marks([usage.constant]))]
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


def _split_grid(totals: Totals, usages: Sequence[Usage]) -> Grid:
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
    note = "Prompts are by the fitted term, and output is the rest." if any(prompts) else ""
    if any(idle) and not all(prompts) and usages[1:]:
        note += " A set-up's idle power or prompts stay in the rest where they are not resolved."
    return Grid(
        ["", "Energy", "Share", f"{unit}/token"],
        cells,
        "",
        f"{note} {_marked(usages)}".strip(),
        labelled=True,
    )


def _batch_grid(usage: Usage, name: str) -> Grid:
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
    notes = ["Figures are of time without a pause, with idle power and prompts."] if rows else []
    notes += ["Intervals are 95%."] if rows else []
    notes += [grids.PREDICTED] if "predicted" in flags_of(*usage.rows) else []
    if (untold_s := whole_s - sum(spent.values())) > 0.02 * whole_s:
        notes.append(f"For {percent(100 * untold_s / whole_s)} of the time the batch is not known.")
    title = subject.joined("By the batch achieved", name, by=": ")
    return grids.grid([{"size": size} for size in sizes], columns, title, " ".join(notes))


def _terms_grid(usage: Usage, name: str) -> Grid:
    if not usage.model.terms:
        return Grid([], [])
    cells = [[capital(_EACH[n]), _with_interval(term)] for n, term in usage.model.terms.items()]
    title = subject.joined("Fitted energy above idle power, with 95% intervals", name, by=": ")
    return Grid(["Each", "Energy"], cells, title, _marked([usage]), labelled=True)


def _with_interval(term: Estimate) -> str:
    scale, unit = energy_unit([term.value])
    value, low, high = (scale * end for end in term)
    return f"{figure(value)} {grids.interval_text(value, low, high)} {unit}"


def fit_lines(usage: Usage) -> Lines:
    return _idle(usage) + _model(usage.model)


def _idle(usage: Usage) -> Lines:
    watts, low, high = usage.idle_w
    if not known(watts):
        text = (
            "Not known: the server was never at rest for long enough. The split and the fit "
            "need it: give --idle-w, here or to `energy report`."
        )
    elif usage.idle_is_given:
        text = f"{figure(watts)} W, as given."
    else:
        text = subject.joined(
            f"{figure(watts)} W", grids.interval_text(watts, low, high, " to "), by=" "
        )
        text += ", measured at rest."
    return [("Idle power", text)]


def _model(model: CostModel) -> Lines:
    sentences = [f"No term is given: {model.why_none}."] if model.why_none else []
    unresolved = [name for name in model.unresolved if name != "kv_steps"]
    if model.is_steady:
        sentences.append(
            "This traffic cannot separate steps from output tokens: "
            "that takes a batch that varies more."
        )
        unresolved = [name for name in unresolved if name not in ("steps", "output_tokens")]
    if unresolved and model.terms:
        sentences.append(
            f"Not resolved: the energy of each {listed([_EACH[n] for n in unresolved])}."
        )
    if model.terms:
        sentences.append(
            f"Fitted on the first half, it is off by {percent(model.held_out_pct)} on the second "
            f"(median, in bins of {duration(round(model.bin_s))}). Constant watts are off by "
            f"{percent(model.constant_watts_pct)}, and constant J/token by "
            f"{percent(model.constant_j_per_token_pct)}."
        )
    return [("Fit", " ".join(sentences))]


def _requests(usage: Usage) -> Lines:
    if not usage.attributed:
        return []
    number, median_j, high_j = usage.attributed
    text = (
        f"{number:,} requests: {energy(median_j)} at the median, and {energy(high_j)} at the 95th "
        "percentile. This is an attribution: each moment's energy is shared equally among the "
        "requests in it. requests.csv has each."
    )
    return [("Per request", text)]


def bill(totals: Totals, tariff: Tariff) -> dict[str, float]:
    """The month is a projection of the time that was watched."""
    kwh = totals.joules / JOULES_PER_KWH * tariff.pue
    amounts = {
        "per_month": kwh * MONTH_S / totals.seconds,
        "per_m_tokens": kwh * 1e6 / (totals.output_tokens or math.nan),
    }
    return {
        f"{name}_{per}": amount * rate
        for per, amount in amounts.items()
        for name, rate in tariff.rates.items()
    }


def _bill_grid(totals: Totals, rows: list[Row], tariff: Tariff) -> Grid:
    amounts, partial = bill(totals, tariff), any(r["boundary"] not in WHOLE_MACHINE for r in rows)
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


def _gaps(findings: Findings) -> Lines:
    causes = [
        f"{duration(seconds)} in which {gap_reason(cause)}"
        + (f" ({number:,} times)" if number > 1 else "")
        for cause, (number, seconds) in findings.gaps.items()
    ]
    return (
        [("Gaps", f"Left out of energy and tokens alike: {'; '.join(causes)}.")] if causes else []
    )
