"""The cheapest power limit or clock, for `energy tune` and `energy report` alike."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Annotated

import typer

from energy.cli.options import FileGroup, Format
from energy.cli.printing import say
from energy.cli.results import show, write_files
from energy.errors import UsageError
from energy.findings.selection import some_of
from energy.findings.tuning import Tuning, best_record
from energy.report.text.tuning import basis, summarise_tuning
from energy.sources.origins import with_origins
from energy.sources.runs import OpenedRun, folders_of, results_table

PLOT = "settings"


def _slowdown_pct(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (pct := float(text.strip().removesuffix("%"))) < 100:
            return pct
    raise UsageError(
        f"--max-slowdown cannot be {text!r}.", "Give a percentage below 100, as in 10."
    )


SlowdownOption = Annotated[
    float | None,
    typer.Option(
        metavar="PCT",
        help="How much of the speed a lower limit or clock may cost. Default: 10.",
        parser=_slowdown_pct,
    ),
]


def best_document(tuning: Tuning) -> dict[str, object]:
    """`best` is that of the largest batch size."""
    records = [best_record(tuning.best(start)) for start in tuning.starts]
    return {"best": records[-1], "best_by_batch": records}


def report_tuning(
    source: str,
    tuning: Tuning | None,
    held: Sequence[OpenedRun],
    behind: Sequence[OpenedRun],
    files: FileGroup,
    output: Format,
) -> None:
    """`held` are the source's runs, and `behind` those of the tuning."""
    if not tuning:
        raise UsageError(
            f"{source} does not hold one set-up under several power limits or clocks.",
            "Name a tune's folder, or runs that differ in nothing else. Of several such set-ups, "
            "choose one by any of its runs, with --run.",
        )
    if others := {run.name for run in held} - {run.name for run in behind}:
        say(f"Left out, for another set-up or for lack of a figure: {some_of(sorted(others), 5)}.")
    write_tuning(tuning, behind, files)
    show_tuning(tuning, behind, output)


def write_tuning(tuning: Tuning, runs: Sequence[OpenedRun], files: FileGroup) -> None:
    if files.plot or files.html:
        from energy.report.plots.tuning import draw_tuning  # seaborn is slow to load

        summary = summarise_tuning(tuning, in_full=True)
        plots = {PLOT: partial(draw_tuning, tuning)}
        write_files(files, summary, plots, with_origins(runs), folders_of(runs), basis(tuning))


def show_tuning(
    tuning: Tuning, runs: Sequence[OpenedRun], output: Format, command: str = ""
) -> None:
    more = best_document(tuning) | ({"command": command} if command else {})
    show(summarise_tuning(tuning, command), results_table(runs), output, None, **more)
