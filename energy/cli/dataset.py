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
    folder: Annotated[Path, option("DIR", "Where to write it.", "--out")],
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SOURCE]...",
            help="Runs, tables, shipped runs' ids, or folders of them. Default: runs/.",
        ),
    ] = None,
    estimated: Annotated[
        bool, switch("--include-estimated", "Keep estimated runs, flagged as such.")
    ] = False,
    rounds: Annotated[
        bool, switch("--include-rounds", "Add measured runs' windows and versions.")
    ] = False,
    raw: Annotated[
        bool, switch("--include-raw", "Add measured runs' power samples and study file.")
    ] = False,
    title: Annotated[str | None, option("TEXT", "The dataset's title.")] = None,
    creator: Annotated[list[str] | None, option("NAME", "Who made it. May be repeated.")] = None,
    license: Annotated[
        str | None,
        option("NAME", "Of your own part: Apache-2.0 (default), CC-BY-4.0, CC0-1.0 or MIT."),
    ] = None,
) -> None:
    """Build one CSV with its schema, data dictionary and card."""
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
        typer.Argument(metavar="PATH...", help="Runs, tables, built datasets, or folders of them."),
    ],
    output: FormatOption = Format.table,
) -> None:
    """Derive each figure again, and name every row that is wrong."""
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
        list[str] | None, option("KEY=VALUE", "Only runs with such a row. May be repeated.")
    ] = None,
    output: FormatOption = Format.table,
) -> None:
    """Show the runs that ship with the package."""
    results = load()
    runs = overview(results)
    facts = results.join(
        runs.set_index("run_id")[runs.columns.difference(results.columns)], "run_id"
    )
    runs = runs[runs["run_id"].isin(select(facts, where or [])["run_id"])]
    if output is not Format.table:
        emit(to_csv(runs) if output is Format.csv else to_json({"runs": to_records(runs)}))
        return
    for _, published in runs.groupby("published_by", sort=False):
        _print_publisher(published)
    print_flags(split_flags(*runs["flags"]))
    hint = (
        f"{len(runs)} of {results['run_id'].nunique()} runs. Narrow them as in `--where "
        "'device=*H100*'`, and open one with `energy report RUN`."
    )
    print_lines(["", *wrap(hint)])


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
        "least mJ/token": [figure(1000 * joules) for joules in runs["min_j_per_token"]],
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
