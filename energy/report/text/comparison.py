"""Everything that is said of several runs side by side, as text."""

from collections import defaultdict
from dataclasses import replace

import pandas as pd

from energy.findings.caveats import (
    ONE_RUN_EACH,
    boundaries_of,
    differences,
    doubts,
    favoured_by_boundary,
    like_for_like,
)
from energy.findings.comparison import Comparison
from energy.findings.cost import Tariff
from energy.findings.gap import Gap, gap_between
from energy.findings.limits import describe_targets
from energy.findings.pooling import one_run_each, replicates_of
from energy.report.text import comparison_grids, subject
from energy.report.text.batching import batching_lines, crossover_text, saving_text
from energy.report.text.grids import NO_COST, Grid, Lines, Summary, cost_grid, request_grid
from energy.results.columns import LOADS
from energy.results.rows import Row, flags_of, known, measured
from energy.results.sweeps import load_name
from energy.words import count, figure, item, listed
from energy.workloads import workload_of

MOST_IN_FULL = 3  # with more runs, the finding gives only the range of the ratios


def summarise_comparison(comparison: Comparison, tariff: Tariff | None = None) -> Summary:
    # Runs go by letter from here on, so that tables and sentences stay short.
    letters = {name: chr(ord("A") + place) for place, name in enumerate(comparison.sweeps)}
    sweeps = {
        name: [row | {"run_id": letters[name]} for row in rows]
        for name, rows in comparison.sweeps.items()
    }
    chosen = [row | {"run_id": letters[name]} for name, row in comparison.chosen.items()]
    shown = [comparison.chosen.get(name, rows[0]) for name, rows in comparison.sweeps.items()]
    details = [
        (f"Target on {letters[name]}", limit.text)
        for name, limit in comparison.limits.items()
        if name not in comparison.chosen
    ]
    details += batching_lines(list(sweeps.values()))
    first = next(iter(sweeps.values()))
    details += [
        (f"Crossover, A and {letters[name]}", crossover_text(first, sweeps[name], found, letters))
        for name, found in comparison.crossings.items()
    ]
    for name, found in comparison.savings.items():
        if tested := [one for one in found if known(one.difference_hi)]:
            largest = replace(tested[-1], a="A", b=letters[name])
            details.append((f"Saving, A and {letters[name]}", saving_text(largest)))
    details += _caveats(chosen)
    details += [("Cost", NO_COST)] if tariff and "estimated" in flags_of(*chosen) else []
    names = [f"{row['label'] or row['run_id']} ({letters[row['run_id']]})" for row in shown]
    title = " against ".join(names) if len(names) < 4 else f"{len(names)} runs side by side"
    key = [
        (letter, subject.marked_name([row]))
        for letter, row in zip(letters.values(), shown, strict=True)
    ]
    details += _about(shown, list(letters.values()))
    grids = _grids(comparison, list(sweeps.values()), chosen, tariff)
    finding = _findings(comparison, chosen, list(sweeps.values()))
    return Summary(title, [], grids, finding, details, flags_of(*shown), key)


def _about(rows: list[Row], letters: list[str]) -> Lines:
    """What holds for every run is said once."""
    remarks = [_remarks(row) for row in rows]
    shared = [text for text in remarks[0] if all(text in own for own in remarks)]
    rest = (" ".join(text for text in own if text not in shared) for own in remarks)
    lines = [*zip(letters, rest, strict=True), ("all", " ".join(shared))]
    return [(f"About {label}", text) for label, text in lines if text]


def _remarks(row: Row) -> list[str]:
    runs = len(replicates_of(row))
    sentences = [f"Means of {count(runs)} runs."] if runs > 1 else []
    sentences += subject.describe([row], ["label", *LOADS])
    sentences += [subject.boundary_note(row)] if known(row["j_per_token"]) else []
    return sentences + ([f"Source: {row['source']}"] if subject.source_of(row) else [])


def _grids(
    comparison: Comparison, sweeps: list[list[Row]], chosen: list[Row], tariff: Tariff | None
) -> list[Grid]:
    grids = [comparison_grids.side_by_side(chosen, comparison.targets)] if chosen else []
    if priced := [b for b in chosen[1:] if known(gap_between(chosen[0], b).ratio)]:
        seen = boundaries_of([chosen[0], *priced])
        title = f"Not like for like: the boundaries differ ({', '.join(seen)})"
        gaps = [gap_between(chosen[0], b) for b in priced]
        grids.append(comparison_grids.factors(gaps, title if len(seen) > 1 else ""))
    if len(swept := [rows for rows in sweeps if len(measured(rows, "batch")) > 1]) > 1:
        grids.append(comparison_grids.by_batch(swept))
    if tariff and any("estimated" not in flags_of(row) for row in chosen):
        grids.append(cost_grid(pd.DataFrame(chosen), tariff, by_run=True))
    if measured(chosen, "j_per_request"):
        grids.append(request_grid(pd.DataFrame(chosen), tariff, by_run=True))
    return grids


def _findings(comparison: Comparison, chosen: list[Row], sweeps: list[list[Row]]) -> str:
    if len(chosen) < 2:
        who = f"Only {chosen[0]['run_id']}" if chosen else "No run"
        return (
            f"{who} has a load that is known to be within {describe_targets(comparison.targets)}."
        )
    a, *others = chosen
    texts = []
    if comparison.targets:
        texts.append(f"Each is at its best load within {describe_targets(comparison.targets)}.")
    gaps = [gap_between(a, b) for b in others]
    priced = sorted((gap for gap in gaps if known(gap.ratio)), key=lambda gap: gap.ratio)
    if len(chosen) <= MOST_IN_FULL or len(priced) < 2:
        level_text = _at_one_batch(a, others[0], *sweeps) if len(sweeps) == 2 else ""
        texts += [_finding(gap, a, b, level_text) for gap, b in zip(gaps, others, strict=True)]
    else:
        low, high = (_ratio(gap, others[gaps.index(gap)]) for gap in (priced[0], priced[-1]))
        texts.append(like_for_like(f"{_each(*chosen)} costs from {low} to {high}.", chosen))
        if level := [gap.b for gap in gaps if gap.resolved is False]:
            texts.append(f"Its difference from {listed(level)} may be chance.")
        texts.append("`energy table` and `energy plot` suit many runs better.")
    texts += favoured_by_boundary((a, b) for b in others)
    if priced and not all(row["boundary"] for row in chosen):
        texts.append("Not every run states what its meter covers.")
    alone = (b["run_id"] for b in others if one_run_each(replicates_of(a), replicates_of(b)))
    if set(alone) & {gap.b for gap in priced if known(gap.ratio_lo)}:
        texts.append(ONE_RUN_EACH)
    texts += [_fullness(chosen)] if priced else []
    return " ".join(filter(None, texts))


def _each(a: Row, *others: Row) -> str:
    by = "By estimate, each" if "estimated" in flags_of(a, *others) else "Each"
    return f"{by} {item(a['workload'])} on {_at_load(a)}"


def _at_load(row: Row) -> str:
    stated = any(known(row[name]) for name in LOADS)
    return f"{row['run_id']} at {load_name(row)}" if stated else str(row["run_id"])


def _fullness(rows: list[Row]) -> str:
    """A batch size's figure is that of a machine that always has so much to do."""
    if all(known(row["rate_per_s"]) for row in rows):
        return ""
    text = "This assumes machines that are always busy."
    if all(workload_of(row["workload"]).generates and known(row["batch"]) for row in rows):
        text += " For your own traffic, add its rate, as in --rate 2/min."
    return text


def _ratio(gap: Gap, b: Row) -> str:
    return f"{figure(gap.ratio)}× as much as on {_at_load(b)}{_interval(gap)}"


def _interval(gap: Gap) -> str:
    doubt = "" if gap.resolved else "; may be chance"
    return f" ({figure(gap.ratio_lo)} to {figure(gap.ratio_hi)}{doubt})" * known(gap.ratio_lo)


def _finding(gap: Gap, a: Row, b: Row, more: str) -> str:
    if item(a["workload"]) != item(b["workload"]):
        return f"{gap.a} and {gap.b} count different things, so compare what batching gives each."
    if not known(gap.ratio):
        return f"A ratio of {gap.a} and {gap.b} needs j_per_token in both."
    return like_for_like(f"{_each(a, b)} costs {_ratio(gap, b)}{more}.", [a, b])


def _at_one_batch(a: Row, b: Row, *sweeps: list[Row]) -> str:
    """At the largest size that both measured, if the chosen sizes differ."""
    own, other = ({r["batch"]: r for r in measured(s, "batch", "j_per_token")} for s in sweeps)
    if a["batch"] == b["batch"] or not (shared := own.keys() & other.keys()):
        return ""
    gap = gap_between(own[size := max(shared)], other[size])
    return f", or {figure(gap.ratio)}×{_interval(gap)} with both at batch {count(size)}"


def _caveats(chosen: list[Row]) -> Lines:
    """Each once, with all the runs that it is true of. The boundaries are in the finding."""
    against = defaultdict(list)
    for b in chosen[1:]:
        for text in differences(chosen[0], b):
            against[text].append(b["run_id"])
    labels = {text: f"{chosen[0]['run_id']} and {_span(runs)}" for text, runs in against.items()}
    lines = sorted(((label, text) for text, label in labels.items()), key=lambda line: line[0])
    for text, rows in doubts(chosen).items():
        who = listed([row["run_id"] for row in rows])
        if len(rows) > 1:
            who = "Every run" if len(rows) == len(chosen) else f"Each of {who}"
        lines.append(("Caveats", f"{who} {text}"))
    return [
        ("" if i and lines[i - 1][0] == label else label, t) for i, (label, t) in enumerate(lines)
    ]


def _span(letters: list[str]) -> str:
    unbroken = ord(letters[-1]) - ord(letters[0]) == len(letters) - 1
    return f"{letters[0]}–{letters[-1]}" if unbroken and letters[2:] else ",".join(letters)
