"""Opening a SOURCE: a run folder, a folder or zip of them, a table, or the id of a shipped run."""

import logging
from collections import Counter
from collections.abc import Iterable
from difflib import get_close_matches
from os import PathLike
from pathlib import Path

import pandas as pd

from energy.errors import EnergyError, UsageError
from energy.findings.selection import some_of
from energy.findings.setups import grouped
from energy.readers.sweeps.read import read_table
from energy.results.columns import KEY
from energy.results.quality import flag_rows
from energy.results.rows import rows_of
from energy.results.savings import summarise_rows
from energy.sources.inputs import find_inputs
from energy.sources.runs import (
    OpenedRun,
    read_run,
    results_table,
    runs_in,
    with_own_names,
    without_copies,
)
from energy.sources.shipped import shipped_ids, shipped_rows, shipped_series
from energy.sources.zips import is_zip_of_runs, read_zip
from energy.store.folder import MANIFEST, RESULTS, WATCH
from energy.store.place import how_to_resume
from energy.watch.folder import holds_watch, open_watch

Source = pd.DataFrame | str | PathLike[str]

_log = logging.getLogger(__name__)


def load(source: str | PathLike[str] | None = None, run: str | None = None) -> pd.DataFrame:
    """The results table of a run folder, a folder of them, a table or a shipped run.

    With no source, that of all shipped runs. `run` picks one run out of several.
    """
    runs = runs_in(shipped_rows()) if source is None else open_source(source)
    return results_table(runs if run is None else [_named(runs, run)])


def open_run(source: str, run: str | None = None) -> OpenedRun:
    """For commands that speak of a single run."""
    return one_run(open_source(source), source, run)


def one_run(runs: list[OpenedRun], source: str, run: str | None) -> OpenedRun:
    if run is None and len(runs) > 1:
        raise UsageError(f"{source} holds several runs.", _choices(runs))
    return runs[0] if run is None else _named(runs, run)


def open_sources(sources: Iterable[Source]) -> list[OpenedRun]:
    """Every run counts once, and has a name of its own."""
    runs = [run for source in sources for run in open_source(source)]
    if not runs:
        raise UsageError("There is no run to show.", "Name a run folder, a study or a table.")
    return with_own_names(without_copies(runs, _log.warning))


def open_source(source: Source) -> list[OpenedRun]:
    if isinstance(source, pd.DataFrame):
        return _open_results(source)
    path = Path(source).expanduser()
    folder = path.parent if path.name in (MANIFEST, WATCH) else path
    try:
        is_run, is_zip = (folder / MANIFEST).is_file(), is_zip_of_runs(path)
    except OSError as error:
        raise EnergyError(f"Cannot open {source}: {error.strerror}.", "Check the path.") from error
    if is_run:
        return [_open_folder(folder)]
    if is_zip:
        return _with_windows(read_zip(path), path)
    if holds_watch(folder):
        if not (runs := runs_in(open_watch(folder).rows, folder)):
            raise EnergyError(
                f"{folder} has no batch size that the server held for long enough to have a row.",
                "Watch it for longer. `energy report` shows the totals.",
            )
        return runs
    if path.is_dir():
        if not (path / RESULTS).is_file():
            return _open_parent(path)
        if any(path.glob(f"*/{MANIFEST}")):
            _log.warning("Reading %s, and not the run folders beside it.", path / RESULTS)
        path /= RESULTS
    if str(source) == "-" or path.exists():
        rounds = rows_of(read_table(path), by_load=False)
        return runs_in(flag_rows(summarise_rows(rounds)), path)
    if rows := shipped_rows(str(source)) or shipped_series(str(source)):
        return runs_in(rows)
    close = get_close_matches(str(source), shipped_ids(), 1)
    raise EnergyError(
        f"There is no file, folder or shipped run called {source}.",
        f"Did you mean {close[0]}?"
        if close
        else "`energy dataset list --all` shows the shipped runs.",
    )


def _open_results(results: pd.DataFrame) -> list[OpenedRun]:
    rows = rows_of(results, by_load=False)
    for same in grouped(rows, KEY).values():
        if len(same) > 1:
            raise UsageError(
                f"The run {same[0]['run_id'] or 'run'} has several rows for one batch size or "
                "rate.",
                "Give each run its own run_id, or pass the tables one by one.",
            )
    return runs_in(rows)


def _open_folder(folder: Path) -> OpenedRun:
    run = read_run(folder, exact=True)
    if not run.rows:
        raise EnergyError(
            f"{folder} has no finished window yet.",
            f"Continue it with: {how_to_resume(folder)}",
        )
    return run


def _open_parent(parent: Path) -> list[OpenedRun]:
    """The runs at any depth. Where names clash, a run is called by its path from here."""
    runs = []
    for found in find_inputs(parent):
        if found.kind == "run" and (found.path / MANIFEST).exists():
            runs.append(read_run(found.path))
        elif found.kind in ("watch", "zip"):
            try:
                runs += open_source(found.path)
            except EnergyError as error:
                _log.warning("Left out %s. %s", found.path, error.cause)
        elif found.kind == "run" or found.path.name == RESULTS:
            _log.warning("Left out %s: there is no %s with it.", found.path, MANIFEST)
    return _with_windows(runs, parent)


def _with_windows(runs: list[OpenedRun], parent: Path) -> list[OpenedRun]:
    """Those of a folder's or zip's runs that have figures, each once and with its own name."""
    runs = without_copies(runs, _log.warning)
    if not any(run.rows for run in runs):
        raise EnergyError(
            f"No run in {parent} has a finished window yet."
            if runs
            else f"{parent} is not a run folder, and holds none: no {MANIFEST} or {RESULTS}.",
            "Name a folder that `energy run` or `energy study` wrote, or a table.",
        )
    uses = Counter(run.name for run in runs)
    runs = with_own_names([_named_by_path(r, parent) if uses[r.name] > 1 else r for r in runs])
    for run in runs:
        if not run.rows:
            _log.warning("Left out %s: it has no finished window yet.", run.path)
    return [run for run in runs if run.rows]


def _named_by_path(run: OpenedRun, parent: Path) -> OpenedRun:
    assert run.path
    place = run.path.relative_to(parent).as_posix()
    name = place if run.folder else f"{place}/{run.name}"  # a watch or a zip may hold several
    return run.renamed(name.removeprefix("./"))


def _named(runs: list[OpenedRun], name: str) -> OpenedRun:
    if found := [run for run in runs if run.name == name]:
        return found[0]
    if found := [run for run in runs if name in run.other_names]:
        return found[0].renamed(name)
    raise UsageError(f"There is no run {name!r} in this source.", _choices(runs))


def _choices(runs: list[OpenedRun]) -> str:
    return f"Choose one with --run: {some_of(run.name for run in runs)}."
