"""`energy study`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from energy.cli.options import Format, FormatOption, option, switch
from energy.cli.printing import say
from energy.cli.progress import StudyProgress
from energy.cli.results import show
from energy.errors import EnergyError
from energy.study.runner import list_runs, measure_study
from energy.study.summary import summarise_plan, summarise_study


def study(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE", help="A TOML file with the options of `energy run` to combine."
        ),
    ],
    out: Annotated[Path, option("DIR", "The folder for its runs. Name it again to continue.")],
    dry_run: Annotated[
        bool, switch("--dry-run", "List the runs and how long they will take; measure nothing.")
    ] = False,
    slurm: Annotated[bool, switch("--slurm", "Submit the runs to Slurm, as job arrays.")] = False,
    remeasure: Annotated[
        bool, switch("--remeasure", "Measure a run again if its model file has been replaced.")
    ] = False,
    output: FormatOption = Format.table,
) -> None:
    file, out = file.expanduser(), out.expanduser()
    if dry_run:
        runs = list_runs(file, out, slurm)
        return show(summarise_plan(runs), runs, output)
    try:
        with closing(StudyProgress()) as progress:
            outcome = measure_study(file, out, slurm, progress, remeasure)
    except KeyboardInterrupt:
        kept = "The submitted jobs go on" if slurm else "The finished windows are kept"
        say(f"{kept}. The same command continues the study.")
        raise
    show(summarise_study(outcome, out), outcome.results, output, failures=outcome.failures)
    for name, cause in outcome.failures.items():
        say(f"{name} failed: {cause}")
    if failed := len(outcome.failures):
        raise EnergyError(
            f"{failed:,} of {failed + outcome.finished:,} runs failed.",
            "The same command tries them again, and leaves the others as they are.",
        )
