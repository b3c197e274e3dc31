"""`energy table`."""

from enum import StrEnum
from typing import Annotated

import typer
from rich.cells import cell_len

from energy.cli.options import BoundaryOption, SourcesArgument, WhereOption, option
from energy.cli.printing import GAP, emit, out, pad, print_lines, table_lines, wrap
from energy.findings.cells import cells_table
from energy.report.latex import as_latex
from energy.report.markdown import as_markdown
from energy.report.table import tabulate
from energy.report.text.pivot import Entry, Pivot, pivot, without_repeats
from energy.results.formats import to_csv, to_json, to_records
from energy.words import plain


class TableFormat(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    markdown = "markdown"
    latex = "latex"


def table(
    sources: SourcesArgument,
    rows: Annotated[
        list[str] | None,
        option(
            "KEYS",
            "One row for each value, as in model,precision. Default: whatever differs between the "
            "runs.",
        ),
    ] = None,
    columns: Annotated[
        list[str] | None,
        option("KEYS", "One column for each value. Default: the batch size or request rate."),
    ] = None,
    value: Annotated[
        str, option("COLUMN", "What the cells hold. Default: j_per_token.")
    ] = "j_per_token",
    baseline: Annotated[
        list[str] | None,
        option("KEY=VALUE", "Show ratios to this row or column, as in precision=bf16."),
    ] = None,
    where: WhereOption = None,
    boundary: BoundaryOption = None,
    output: Annotated[
        TableFormat, typer.Option("--format", help="How to print the table.")
    ] = TableFormat.table,
) -> None:
    keys = rows or None, columns or None
    found = tabulate(tuple(sources), *keys, value, baseline or (), where or (), boundary)
    table, cells = pivot(found), cells_table(found.cells, bool(found.baseline))
    if output == "json":
        notes = [text for _, text in table.notes]
        emit(to_json({"results": to_records(cells), "value": found.value, "notes": notes}))
    elif output == "csv":
        emit(to_csv(cells.astype({"resolved": "Int64"}) if found.baseline else cells))
    elif output == "table":
        _print_pivot(table)
    else:
        emit(as_latex(table) if output == "latex" else as_markdown(table))


def _print_pivot(table: Pivot) -> None:
    """Too wide a table is set tighter, then its first key becomes a heading above its rows, and
    only then do further columns go below.
    """
    for space, headed in ((" ", False), ("", False), ("", len(table.label_headers) > 1)):
        rows = list(zip(_labels(table, headed), *_figures(table, space), strict=True))
        if all(cell_len(GAP.join(row)) <= out.width for row in rows):
            break
    shown = rows[:1]
    for place, row in enumerate(rows[1:]):
        if headed and (heading := without_repeats(table.labels, place)[0].text):
            shown.append((heading,))
        shown.append(row)
    print_lines(wrap(table.caption), "bold")
    print_lines(["", *table_lines(shown, left=1, spanner=table.spanner)])
    general = " ".join(text for mark, text in table.notes if not mark)
    marked = [line for mark, text in table.notes if mark for line in wrap(text, f"[{mark}] ")]
    print_lines(["", *(wrap(general) if general else []), *marked])


def _marks(entry: Entry) -> str:
    return f"[{entry.marks}]" if entry.marks else ""


def _labels(table: Pivot, headed: bool) -> list[str]:
    """The header's line first."""
    rows = [[plain(header) for header in table.label_headers]]
    for place in range(len(table.labels)):
        shown = without_repeats(table.labels, place)
        rows.append([f"{plain(entry.text)} {_marks(entry)}".rstrip() for entry in shown])
    if headed:
        rows = [["", *row[1:]] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return [GAP.join(map(pad, row, widths)).rstrip() for row in rows]


def _figures(table: Pivot, space: str) -> list[list[str]]:
    """Each column with its header first, and its intervals starting above each other."""
    columns = []
    for header, entries in zip(table.headers, zip(*table.entries, strict=True), strict=True):
        tails = [
            (space + entry.interval.replace(" ", space)).rstrip() + _marks(entry)
            for entry in entries
        ]
        title = plain(header.text)
        left = max(cell_len(entry.text) for entry in entries)
        left = max(left, cell_len(title + _marks(header)) - max(map(len, tails)))
        texts = [pad(e.text, left, right=True) + t for e, t in zip(entries, tails, strict=True)]
        texts.insert(0, pad(title, left, right=True) + _marks(header))
        width = max(map(cell_len, texts))
        columns.append([pad(text, width) for text in texts])
    return columns
