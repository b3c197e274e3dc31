"""`energy tune`."""

from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from energy.cli.options import FileGroup, Format, FormatOption, option, with_groups
from energy.cli.printing import say
from energy.cli.progress import RunProgress
from energy.cli.run import SettingsGroup
from energy.cli.tuning import SlowdownOption, show_tuning, write_tuning
from energy.control import find_control
from energy.errors import EnergyError, UsageError
from energy.findings.tuning import CLOCK, LIMIT, Tuning
from energy.report.html import PAGE, optional_page
from energy.results.rows import known
from energy.settings.options import parse_options
from energy.sources.load import open_source
from energy.sources.tunings import tuning_in
from energy.sweep.job import Job
from energy.tune.folder import Plan, holds_tune, read_plan
from energy.tune.runner import TuneJob, run_tune
from energy.words import command_line

PICTURE = "tune.png"


@with_groups
def tune(
    settings: SettingsGroup,
    max_slowdown: SlowdownOption = None,
    out: Annotated[
        Path | None, option("DIR", "The folder for its runs. Name it again to continue.")
    ] = None,
    resume: Annotated[Path | None, option("DIR", "Continue the tune in this folder.")] = None,
    output: FormatOption = Format.table,
) -> None:
    """It only tries settings below the current one, and restores that one when it ends."""
    given, progress = parse_options(asdict(settings)), RunProgress()
    if not (folder := Job.at(given, out, resume).folder):
        raise UsageError("A tune needs a folder for its runs.", "Add --out DIR.")
    folder = folder.expanduser()
    if resume and not given and not holds_tune(folder):
        raise EnergyError(f"{folder} holds no tune to resume.", "Check the path.")
    try:
        with closing(progress):
            run_tune(TuneJob(given, folder, max_slowdown), progress)
    except (KeyboardInterrupt, EnergyError):
        if progress.folder:
            so_far = command_line("energy", "report", folder)
            say(f"The finished windows are kept. The same command continues. So far: {so_far}")
        raise
    tuning, runs = tuning_in(folder), open_source(folder)
    show_tuning(tuning, runs, output, _command(read_plan(folder), tuning))
    with optional_page():
        write_tuning(tuning, runs, FileGroup(folder / PICTURE, html=folder / PAGE))


def _command(plan: Plan, tuning: Tuning) -> str:
    if not (best := tuning.best(tuning.starts[-1])).changes:
        return ""
    limit_w, mhz = best.row[LIMIT], best.row[CLOCK]
    return find_control().command(
        plan.gpus,
        limit_w if known(limit_w) and limit_w != plan.found_limit_w else None,
        (plan.lowest_clock_mhz, int(mhz)) if known(mhz) else None,
        lasting=True,
    )
