"""`energy dataset`."""

from dataclasses import asdict, fields
from pathlib import Path
from typing import Annotated

import pandas as pd
import typer

from energy.cli.options import Format, FormatOption, option, switch
from energy.cli.printing import emit, out, print_flags, print_lines, say, table_lines, wrap
from energy.dataset.build import build
from energy.dataset.check import check
from energy.dataset.credit import Metadata
from energy.dataset.problems import Problem
from energy.findings.selection import select
from energy.flags import in_order, join_flags, split_flags
from energy.results.formats import to_csv, to_json, to_records
from energy.results.rows import by_run
from energy.sources.load import load
from energy.sources.shipped import overview
from energy.words import figure, plain

dataset = typer.Typer(no_args_is_help=True, rich_markup_mode=None)


@dataset.command("build")
def build_dataset(
    folder: Annotated[
        Path, option("DIR", "A new folder, or an earlier dataset to replace.", "--out")
    ],
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="SOURCE...",
            help="Run folders, zips from `energy share`, tables, folders of these, or shipped "
            "runs' names. Default: runs/.",
        ),
    ] = None,
    estimated: Annotated[
        bool,
        switch(
            "--include-estimated", "Keep runs whose energy is only estimated. They stay flagged."
        ),
    ] = False,
    rounds: Annotated[
        bool, switch("--include-rounds", "Add each round's figures, and the software versions.")
    ] = False,
    raw: Annotated[
        bool,
        switch(
            "--include-raw", "Add the power samples, from which anyone can recompute the figures."
        ),
    ] = False,
    title: Annotated[str | None, option("TEXT", "The dataset's title.")] = None,
    creator: Annotated[list[str] | None, option("NAME", "Who made it. Repeatable.")] = None,
    license: Annotated[
        str | None,
        option(
            "NAME", "The licence of your own runs: Apache-2.0 (default), CC-BY-4.0, CC0-1.0 or MIT."
        ),
    ] = None,
) -> None:
    metadata = Metadata.of(title, creator, license)
    built = build(sources or [], folder.expanduser(), metadata, estimated, rounds, raw)
    for note in built.notes:
        say(note)
    runs, rows = _count(len(by_run(built.rows)), "run"), _count(len(built.rows), "row")
    _line(f"Wrote {runs} ({rows}) to {folder}.")


@dataset.command("check")
def check_dataset(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="PATH...",
            help="Run folders, zips from `energy share`, tables, datasets, or folders of these.",
        ),
    ],
    output: FormatOption = Format.table,
) -> None:
    findings = check([path.expanduser() for path in paths])
    for note in findings.notes:
        say(note)
    if output is Format.json:
        emit(to_json(asdict(findings)))
    elif output is Format.csv:
        names = [field.name for field in fields(Problem)]
        emit(to_csv(pd.DataFrame(map(asdict, findings.problems), columns=names)))
    else:
        for problem in findings.problems:
            _line(str(problem))
        if findings.derived_runs:
            _line(f"Derived {_count(findings.derived_runs, 'run')} again from raw samples.")
        if findings.stated_rows:
            rows = _count(findings.stated_rows, "row")
            _line(f"Checked {rows} without raw samples, for consistency only.")
        for folder in findings.current:
            _line(f"{folder} is current.")
        _line(f"Found {_count(len(findings.problems), 'problem')}.")
    if findings.problems:
        raise typer.Exit(1)


@dataset.command("list")
def list_runs(
    where: Annotated[
        list[str] | None,
        option(
            "KEY=VALUE",
            "List the runs that have a matching row. Also takes !=, < and >. Repeatable.",
        ),
    ] = None,
    every: Annotated[bool, switch("--all", "List every run, not only their publishers.")] = False,
    output: FormatOption = Format.table,
) -> None:
    """A run's name works wherever a command takes a SOURCE, in any folder and offline."""
    results = load()
    runs = overview(results)
    facts = results.join(
        runs.set_index("run_id")[runs.columns.difference(results.columns)], "run_id"
    )
    runs = runs[runs["run_id"].isin(select(facts, where or [])["run_id"])]
    if output is not Format.table:
        emit(to_csv(runs) if output is Format.csv else to_json({"runs": to_records(runs)}))
        return
    publishers = [own for _, own in runs.groupby("published_by", sort=False)]
    if where or every:
        for published in publishers:
            _print_publisher(published)
        print_flags(split_flags(*runs["flags"]))
        hint = f"{len(runs)} of {results['run_id'].nunique()} runs."
    else:
        rows = [
            [own["published_by"].iloc[0], own["run_id"].iloc[0], str(len(own))]
            for own in publishers
        ]
        print_lines(table_lines([["Published by", "For example", "Runs"], *rows], left=2))
        others = sum("external" in split_flags(flags) for flags in runs["flags"])
        hint = (
            f"Others measured {others} of these {len(runs)} runs, with other tools. `--all` lists "
            'them with their licences and caveats; `--where "device=*H100*"` lists some.'
        )
    print_lines(["", *wrap(f"{hint} Open one with `energy report RUN`.")])


def _print_publisher(runs: pd.DataFrame) -> None:
    """What holds for all of the runs is said once, above them."""
    records = to_records(runs)
    first = records[0]
    shared = set.intersection(*(split_flags(run["flags"]) for run in records))
    heading = [first["published_by"], first["licence"], *in_order(shared)]
    print_lines(wrap(", ".join(filter(None, heading))), "bold")
    print_lines(wrap(first["caveats"]) if first["caveats"] else [])
    columns = {
        "run": [run["run_id"] for run in records],
        "precision": [run["precision"] or "-" for run in records],
        "boundary": [run["boundary"] for run in records],
        "batch": [
            "..".join(dict.fromkeys(str(run[end] or "-") for end in ("min_batch", "max_batch")))
            for run in records
        ],
        "best mJ/token": [figure(1000 * joules) for joules in runs["min_j_per_token"]],
        "flags": [join_flags(split_flags(run["flags"]) - shared) for run in records],
    }
    columns = {header: cells for header, cells in columns.items() if any(cells)}
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    print_lines(["", *table_lines(rows, left=3, has_notes="flags" in columns), ""])


def _line(text: str) -> None:
    """Unwrapped in a pipe, so that each finding stays one line."""
    out.print(plain(text), soft_wrap=not out.is_terminal)


def _count(number: int, noun: str) -> str:
    return {0: f"no {noun}s", 1: f"1 {noun}"}.get(number, f"{number:,} {noun}s")
