"""A study's plan and its outcome for people, as text."""

from dataclasses import replace
from operator import itemgetter
from pathlib import Path

import pandas as pd

from energy.findings.limits import best_row
from energy.flags import in_order, join_flags
from energy.report.text.grids import (
    IN_EVERY_ROW,
    NOTES,
    Columns,
    Grid,
    Summary,
    grid,
    rounds_note,
    with_interval,
)
from energy.report.text.subject import coverage
from energy.results.rows import Row, flags_of, measured
from energy.results.sweeps import sweeps_of
from energy.study.runner import Outcome
from energy.words import command_line, count, energy_unit, figure, item, listed, rate, time_span


def summarise_plan(runs: pd.DataFrame) -> Summary:
    """For the table of `list_runs`."""
    cells = [
        [run["run_id"], run["state"], count(run["windows"]), _span(run["least_s"], run["most_s"])]
        for run in runs.to_dict("records")
    ]
    table = Grid(["Run", "State", "Windows", "Time"], cells, labelled=True)
    left = (runs["state"] != "finished").sum()
    finding = f"Runs to measure: {left:,} of {len(runs):,}."
    if left:
        finding += (
            f" One after the other they take about {_span(*runs[['least_s', 'most_s']].sum())}. "
            "Downloads, large models and long answers add to that."
        )
    return Summary("Study", [], [table], finding)


def summarise_study(outcome: Outcome, out: Path) -> Summary:
    sweeps = sweeps_of([outcome.results])
    best = [best_row(rows) | {"flags": join_flags(flags_of(*rows))} for rows in sweeps]
    details = [
        (name, f"{run.manifest.limit['detail']}, so the sweep ends before it.")
        for name, run in outcome.stored.items()
        if run.manifest and run.manifest.limit and run.manifest.limit["cause"] == "memory"
    ]
    heading = [("Study", str(out))]
    if best:
        heading.append(("Boundary", listed(dict.fromkeys(map(coverage, best)))))
        details.append(("Next", command_line("energy", "table", out, "--columns", "batch")))
    total = outcome.finished + len(outcome.failures)
    finding = f"Runs finished: {outcome.finished:,} of {total:,}."
    grids = [_best_grid(best)] if best else []
    return Summary("Study", heading, grids, finding, details, flags_of(*best))


def _span(least_s: float, most_s: float) -> str:
    return time_span(least_s, most_s) if most_s else "-"


def _best_grid(best: list[Row]) -> Grid:
    scale, unit = energy_unit(row["j_per_token"] for row in best)
    thing = "/".join(dict.fromkeys(item(row["workload"]).split()[-1] for row in best))
    common = set.intersection(*map(flags_of, best)) - IN_EVERY_ROW
    differing: Columns = {
        name.capitalize(): itemgetter(name)
        for name in ("workload", "boundary")
        if len({row[name] for row in best}) > 1
    }
    columns: Columns = {
        "Run": itemgetter("run_id"),
        **differing,
        "Batch": lambda row: count(row["batch"]),
        "Requests/s": lambda row: rate(row["rate_per_s"]),
        f"{thing.capitalize()}s/s": lambda row: figure(row["tokens_per_s"]),
        f"{unit}/{thing}": with_interval(best, scale),
        NOTES: lambda row: ", ".join(in_order(flags_of(row) - common)),
    }
    title = (
        "Each run at its lowest energy" if measured(best, "j_per_token") else "Each run's fastest"
    )
    note = rounds_note(best) if measured(best, "j_per_token_hi") else ""
    return replace(grid(best, columns, title, note), labelled=True)
