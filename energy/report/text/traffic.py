"""What is said of a watch: its heading, its finding and its details."""

import math

from energy.findings.cost import Tariff
from energy.report.text import grids, subject
from energy.report.text.grids import Lines, Summary
from energy.report.text.traffic_grids import (
    MOST_IN_FULL,
    TERM_NAMES,
    batch_grid,
    bill_grid,
    setups_grid,
    split_grid,
    terms_grid,
)
from energy.results.rows import Row, flags_of, known, measured
from energy.results.sweeps import load_name
from energy.watch.cost_model import CostModel
from energy.watch.samples import gap_reason
from energy.watch.usage import Findings, Totals, Usage
from energy.words import duration, energy, figure, listed, percent

MOSTLY = 0.3  # a share of the energy that is worth the headline


def summarise_watch(findings: Findings, tariff: Tariff | None = None) -> Summary:
    usages, totals = findings.usages, findings.totals
    rows = [usage.constant for usage in usages]
    tables = [setups_grid(usages)] if usages[1:] else []
    tables += [split_grid(totals, usages)]
    details: Lines = []
    for usage in usages[:MOST_IN_FULL]:
        name = subject.title_of(usage.constant) if usages[1:] else ""
        tables += [batch_grid(usage, name), terms_grid(usage, name)]
        details += [("Set-up", name)] if name else []
        details += fit_lines(usage) + _requests(usage)
    if "estimated" not in flags_of(*rows):
        tables.append(bill_grid(totals, rows, tariff or Tariff()))
    elif tariff:
        details.append(("Cost", grids.NO_COST))
    details += _gaps(findings) + [("" if i else "Notes", n) for i, n in enumerate(findings.notes)]
    heading = subject.heading(rows[:1], usages[0].setup.note) if len(usages) == 1 else _shared(rows)
    heading = [line for line in heading if line[0] != "Work"] + [("Watched", _watched(totals))]
    title = subject.title_of(rows[0]) if len(usages) == 1 else f"{len(usages)} set-ups"
    flags = flags_of(*rows, *findings.rows)
    return Summary(title, heading, tables, _finding(findings), details, flags)


def _shared(rows: list[Row]) -> Lines:
    return [
        ("Meter", subject.each(row["meter"] for row in rows)),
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
    rows = [usage.constant for usage in findings.usages]
    text, advice = f"no token was generated, at {figure(totals.joules / totals.seconds)} W.", ""
    if totals.output_tokens > 0:
        text = f"a token cost {energy(totals.j_per_token)}, waiting and prompts included."
        advice = _advice(None if findings.usages[1:] else main, totals)
    text = subject.joined(text, advice, subject.covers(rows), by=" ")
    return subject.qualified(text, flags_of(*rows))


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
        text = (
            f"At {load_name(usual)}, the most common, a token cost {energy(usual['j_per_token'])}"
        )
        if cheaper := [row for row in rows if row["j_per_token_hi"] < usual["j_per_token_lo"]]:
            best = min(cheaper, key=lambda row: row["j_per_token"])
            text += f"; at {load_name(best)} only {energy(best['j_per_token'])}"
            text += ", so fuller batches would save" * bool(best["batch"] > usual["batch"])
        return f"{text}."
    return f"{percent(100 * waiting)} of the energy went to waiting." if waiting > 0 else ""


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
    sentences = [f"No costs could be fitted: {model.why_none}."] if model.why_none else []
    unresolved = [name for name in model.unresolved if name != "kv_steps"]
    if model.is_steady:
        sentences.append(
            "This traffic cannot separate steps from output tokens: "
            "that takes a batch that varies more."
        )
        unresolved = [name for name in unresolved if name not in ("steps", "output_tokens")]
    if unresolved and model.terms:
        sentences.append(
            f"Too uncertain to give: the cost of each {listed(TERM_NAMES[n] for n in unresolved)}."
        )
    if model.terms:
        sentences.append(
            f"Fitted on the first half, it is off by {percent(model.held_out_pct)} on the second "
            f"(median, in bins of {duration(round(model.bin_s))}). Assuming constant watts is off "
            f"by {percent(model.constant_watts_pct)}, and constant J/token by "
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
        "requests then running. requests.csv lists them."
    )
    return [("Per request", text)]


def _gaps(findings: Findings) -> Lines:
    causes = [
        f"{duration(seconds)} in which {gap_reason(cause)}"
        + (f" ({number:,} times)" if number > 1 else "")
        for cause, (number, seconds) in findings.gaps.items()
    ]
    return (
        [("Gaps", f"Left out of energy and tokens alike: {'; '.join(causes)}.")] if causes else []
    )
