"""Handing over results: a summary for people, rows for programs, and plots and pages as files."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from energy.cli.options import FileGroup, Format
from energy.cli.printing import emit, labelled, print_flags, print_lines, say, table_lines, wrap
from energy.errors import EnergyError, UsageError
from energy.findings.limits import Limit
from energy.report.html import page, write_text
from energy.report.text.grids import NOTES, Grid, Summary
from energy.report.text.methods import Methods, methods_of
from energy.results.formats import to_csv, to_json, to_records
from energy.words import plain

if TYPE_CHECKING:
    from energy.report.plots.kinds import PlotsByKind


def show(
    summary: Summary, rows: pd.DataFrame, output: Format, folder: Path | None = None, **more: object
) -> None:
    """`more` holds further keys for JSON."""
    if output is Format.json:
        emit(to_json({"results": to_records(rows), "finding": summary.finding, **more}))
    elif output is Format.csv:
        emit(to_csv(rows))
    else:
        print_summary(summary)
        if folder:
            print_lines(["", f"Run folder: {plain(folder)}"])


def limits_document(limits: Mapping[str, Limit]) -> dict[str, object]:
    return {name: asdict(limit) for name, limit in limits.items()}


def print_summary(summary: Summary) -> None:
    print_lines([*labelled(summary.key), ""] if summary.key else [])
    print_lines(wrap(summary.finding), "bold")
    tables = (_grid_lines(grid) for grid in summary.grids if grid.headers)
    for block in filter(None, [labelled(summary.heading), *tables, labelled(summary.details)]):
        print_lines(["", *block])
    if summary.flags:
        print_lines([""])
        print_flags(summary.flags)


def _grid_lines(grid: Grid) -> list[str]:
    return [
        *(wrap(grid.title) if grid.title else []),
        *table_lines([grid.headers, *grid.cells], int(grid.labelled), grid.headers[-1] == NOTES),
        *(wrap(grid.note) if grid.note else []),
    ]


def write_files(
    files: FileGroup,
    summary: Summary,
    plots: "PlotsByKind",
    rows: pd.DataFrame,
    folders: dict[str, Path],
    prediction: str = "",
) -> None:
    """`prediction` is the method of a page that shows one in place of the sweeps."""
    if files.plot:
        write_plot(files.plot, files.kind, plots)
    if files.html:
        methods = methods_of(rows, folders)
        if prediction:
            methods = Methods(f"{methods.paragraph} {prediction}", methods.references, False)
        write_text(files.html, page(summary, plots, methods))
        say(f"Wrote {files.html}")


def write_plot(path: Path, kind: str | None, plots: "PlotsByKind") -> None:
    """With no kind given, the first that the table has the columns for."""
    from energy.report.plots.style import save_plot  # only a plot waits for matplotlib

    if kind and kind not in plots:
        raise UsageError(
            f"This source has no plot called {kind!r}.", f"Choose from {', '.join(plots)}."
        )
    failures = []
    for name in [kind] if kind else plots:
        try:
            plot = plots[name]()
        except EnergyError as error:
            failures.append(error)
        else:
            save_plot(plot, path)
            return say(f"Wrote {path}")
    raise failures[0]
