"""What `energy dataset list` prints."""

import pandas as pd
from rich.table import Table

from energy.cli.lines import print_flags, print_lines, wrap
from energy.cli.terminal import Format, emit, out, plain
from energy.findings.selection import select
from energy.flags import join_flags, split_flags
from energy.results.formats import to_csv, to_json, to_records
from energy.sources.load import load
from energy.sources.shipped import overview
from energy.words import figure


def print_shipped(where: list[str], output: Format) -> None:
    results = load()
    runs = overview(results)
    facts = results.join(
        runs.set_index("run_id")[runs.columns.difference(results.columns)], "run_id"
    )
    runs = runs[runs["run_id"].isin(select(facts, where)["run_id"])]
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
    heading = [first["published_by"], first["licence"], *join_flags(shared).split(";")]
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
    table = Table(box=None, pad_edge=False, padding=(0, 2, 0, 0))
    for header in columns:
        number = header in ("batch", "least mJ/token")
        table.add_column(header, justify="right" if number else "left", overflow="fold")
    for cells in zip(*columns.values(), strict=True):
        table.add_row(*map(plain, cells))
    out.print("", table, "")
