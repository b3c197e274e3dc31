"""One paragraph on how runs were measured, from what they recorded, with what to cite."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from energy.backend import meter_traits
from energy.findings.caveats import flag_clause
from energy.findings.setups import grouped, missing_keys, setup_keys, with_setups
from energy.flags import in_order
from energy.report.text import subject
from energy.report.text.protocol import protocol_sentences
from energy.report.text.subject import each
from energy.results.columns import TOOL
from energy.results.rows import Row, by_run, flags_of, known, measured, rows_of
from energy.sources.shipped import credit_for
from energy.version import VERSION
from energy.watch.curve import NEAR
from energy.watch.intervals import GROUPS
from energy.words import capital, count, item
from energy.workloads import workload_of


@dataclass(frozen=True)
class Methods:
    paragraph: str  # cites as [key]
    references: dict[str, dict[str, str]]  # BibTeX fields, by key
    of_a_sweep: bool = True  # as against watched traffic alone


def methods_of(results: pd.DataFrame, folders: Mapping[str, Path]) -> Methods:
    """`results` has one boundary a run. `folders` has those runs that have one, by name."""
    every = rows_of(with_setups(results), by_load=False)
    watched = [row for row in every if workload_of(row["workload"]).watched]
    rows = [row for row in every if not workload_of(row["workload"]).watched]
    own = [row for row in rows if row["source"] == TOOL and "external" not in flags_of(row)]
    others = [row for row in rows if row["source"] != TOOL or "external" in flags_of(row)]
    versions = each(row["tool_version"] for row in own) or VERSION
    references = {
        TOOL: {
            "author": f"The {TOOL} contributors",
            "title": f"{TOOL}: joules per LLM token, by batch size",
            "note": f"Software, version {versions}",
        }
    }
    sentences = ["these figures are simulated"] if "simulated" in flags_of(*every) else []
    sentences += _watched(watched) if watched else []
    if own:
        sentences += [f"We ran {subject.setup_clause(own)}, with {TOOL} {versions} [{TOOL}]"]
        sentences += [subject.work_clause(own), *protocol_sentences(own, folders, _setups(own))]
    by_credit = defaultdict(list)
    for row in others:
        by_credit[credit_for(row["source"]).get("path") or row["source"]].append(row)
    for quoted in by_credit.values():
        sentences += _quoted(quoted, references)
    if others:
        sentences.append(f"We analysed those figures with {TOOL} {VERSION} [{TOOL}]")
    sentences += [*_statistics(rows), _flags(every)]
    paragraph = " ".join(f"{capital(text).removesuffix('.')}." for text in sentences if text)
    return Methods(paragraph, references, bool(rows))


def _watched(rows: list[Row]) -> list[str]:
    meters = each(row["meter"] for row in rows)
    power = (
        f"estimated and not measured, by the meter {meters}"
        if "estimated" in flags_of(*rows)
        else f"taken from {meters}, {subject.boundary_clause(rows)}"
    )
    return [
        f"we watched {subject.setup_clause(rows)} under its own traffic, with {TOOL} [{TOOL}]",
        f"tokens and steps are the server's counts, and energy was {power}",
        "a batch size's energy per token is that of the intervals without a pause whose mean batch "
        f"was within {100 * NEAR:.0f}% of it, idle power and prompts included, with Student's 95% "
        f"interval over up to {GROUPS} consecutive groups of them",
        "any fitted terms are from least squares on the energy above measured idle power, with "
        "95% intervals from a block jackknife; no interval holds the sensor's gain error",
    ]


def _quoted(rows: list[Row], references: dict[str, dict[str, str]]) -> list[str]:
    figures = f"the figures for {subject.setup_clause(rows)}"
    credit = credit_for(rows[0]["source"])
    if credit:
        key = re.sub(r"\W+", "-", credit["by"].lower())
        fields = {"author": credit.get("author", credit["by"]), "title": credit["title"]}
        fields |= {"howpublished": credit["path"], "year": credit.get("year", "")}
        references[key] = fields | {"note": credit.get("licence", "")}
        origin = (
            f"were measured by others with other tools, and published by {credit['by']} [{key}]"
        )
    elif rows[0]["source"] and rows[0]["source"] != TOOL:
        origin = f"come from {rows[0]['source']}"
    else:
        origin = "come from a table that does not record how they were measured"
    boundary = f"they are {subject.boundary_clause(rows)}" if measured(rows, "j_per_token") else ""
    return [f"{figures} {origin}", boundary, subject.work_clause(rows), credit.get("caveats", "")]


def _statistics(rows: list[Row]) -> list[str]:
    priced = measured(rows, "j_per_token")
    items = each((item(row["workload"]) for row in priced), "or")
    sentences = []
    if any(row["source"] == TOOL for row in priced):
        sentences.append(f"energy per {items} is mean power over mean speed, idle power included")
    if any(known(row["j_per_token_hi"]) for row in priced):
        errors = each(meter_traits(row["meter"]).gain_error for row in priced)
        text = "a run's intervals are Student's 95% intervals over its rounds, paired for savings"
        gain = f"; they leave out the sensor's gain error{f' ({errors})' if errors else ''}"
        sentences.append(text if all("estimated" in flags_of(r) for r in priced) else text + gain)
    elif priced:
        sentences.append("there are no intervals, for lack of repeated rounds")
    sizes = sorted(map(len, _setups(rows)))
    if any(size > 1 for size in sizes):
        sentences.append(
            f"there were {count(sum(sizes))} runs, {each(map(count, sizes), 'or')} of each set-up; "
            "a mean of such replicates has Student's 95% interval between runs, "
            "and a ratio or difference of means Welch's"
        )
    return sentences


def _setups(rows: list[Row]) -> list[list[str]]:
    """The runs of each."""
    runs = [own[0] for own in by_run(rows).values()]
    setups = grouped(runs, missing_keys(runs, [], setup_keys(runs)))
    return [[run["run_id"] for run in setup] for setup in setups.values()]


def _flags(rows: list[Row]) -> str:
    if names := in_order(flags_of(*rows) - {"external", "simulated"}):
        return f"quality flags: {'; '.join(flag_clause(name, rows) for name in names)}"
    return "no quality flag was raised" if any(row["source"] == TOOL for row in rows) else ""
