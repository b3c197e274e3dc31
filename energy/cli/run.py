"""`energy run`. Its options are declared in `energy.settings`."""

from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import asdict, make_dataclass
from pathlib import Path
from typing import Annotated, Any

from energy.cli.options import Format, FormatOption, option, setting, with_groups
from energy.cli.printing import print_lines, say
from energy.cli.progress import RunProgress
from energy.cli.results import limits_document, show
from energy.dataset.rules import barring_flags
from energy.errors import EnergyError
from energy.findings.limits import find_limits
from energy.report.html import PAGE, write_run_page
from energy.report.text.summary import summarise_briefly
from energy.results.rows import Row, measured, rows_of
from energy.settings.options import OPTIONS, parse_options
from energy.store.derive import read_results
from energy.store.folder import read_manifest
from energy.store.place import how_to_resume
from energy.sweep.job import Job, run_job
from energy.words import command_line, plain


def _field(name: str) -> tuple[str, Any, None]:
    found = OPTIONS[name]
    kind = list[str] if found.repeatable else str if found.metavar else bool
    return name, Annotated[kind | None, setting(name)], None


SettingsGroup: Any = make_dataclass("SettingsGroup", map(_field, OPTIONS))


@with_groups
def run(
    settings: SettingsGroup,
    out: Annotated[
        Path | None, option("DIR", "A new or empty folder for the run. Default: under runs/.")
    ] = None,
    resume: Annotated[Path | None, option("DIR", "Continue the run in this folder.")] = None,
    output: FormatOption = Format.table,
) -> None:
    given, progress = parse_options(asdict(settings)), RunProgress()
    try:
        with closing(progress):
            folder = run_job(Job.at(given, out, resume), progress)
    except (KeyboardInterrupt, EnergyError):
        if progress.folder:
            with suppress(EnergyError):
                _show(progress.folder, output, given)
                again = how_to_resume(progress.folder, given)
                say(f"The finished windows are kept. Continue with: {again}")
        raise
    _show(folder, output, given)


def _show(folder: Path, output: Format, given: Mapping[str, Any]) -> None:
    results = read_results(folder)
    if results.empty:
        return
    manifest, limits = read_manifest(folder), limits_document(find_limits(results))
    show(summarise_briefly(results, manifest, folder, given), results, output, limits=limits)
    lines = [f"Full report: {command_line('energy', 'report', folder)}", f"Plots: {folder / PAGE}"]
    if _is_shareable(rows_of(results)):
        lines.append(f"To contribute this run: {command_line('energy', 'share', folder)}")
    if output is Format.table:
        print_lines(["", *map(plain, lines)])
    else:
        for line in lines:
            say(line)
    write_run_page(folder, results)


def _is_shareable(rows: list[Row]) -> bool:
    barred = any(barring_flags(row, shipped=True) for row in rows)
    return bool(measured(rows, "j_per_token")) and not barred
