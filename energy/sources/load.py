"""Opening a SOURCE: a run folder, a folder of them, a table, or the id of a shipped run."""

import logging
from difflib import get_close_matches
from os import PathLike
from pathlib import Path

import pandas as pd

from energy.errors import EnergyError, UsageError
from energy.readers.sweeps.read import read_table
from energy.results.quality import flag_rows
from energy.results.savings import summarise
from energy.sources.runs import find_runs, merged_results
from energy.sources.shipped import shipped_ids, shipped_runs
from energy.store.derive import read_results
from energy.store.folder import MANIFEST, RESULTS, read_manifest

_log = logging.getLogger(__name__)


def load(source: str | PathLike[str] | None = None, run: str | None = None) -> pd.DataFrame:
    """The results table of a run folder, a folder of them, a table or a shipped run.

    With no source, that of all shipped runs. `run` picks one run out of several.
    """
    results = shipped_runs() if source is None else _open(source)
    if run is None:
        return results
    chosen = results[results["run_id"] == run]
    if chosen.empty:
        raise UsageError(f"There is no run {run!r} in this source.", _choices(results))
    return chosen.reset_index(drop=True)


def load_one(source: str, run: str | None = None) -> pd.DataFrame:
    """As `load`, for commands that speak of a single run."""
    results = load(source, run)
    if results["run_id"].nunique() > 1:
        raise UsageError(f"{source} holds several runs.", _choices(results))
    return results


def _run_folder(source: str | PathLike[str]) -> Path | None:
    """The run folder that a source names, if it is one."""
    path = Path(source).expanduser()
    folder = path.parent if path.name == MANIFEST else path
    try:
        return folder if (folder / MANIFEST).is_file() else None
    except OSError as error:
        raise EnergyError(f"Cannot open {source}: {error.strerror}.", "Check the path.") from error


def run_folders(source: str | PathLike[str]) -> dict[str, Path]:
    """The folder behind each `run_id` of `load(source)`. Tables and shipped runs have none."""
    if folder := _run_folder(source):
        return {read_manifest(folder).run_id: folder}
    path = Path(source).expanduser()
    return {name: run.folder for name, run in find_runs(path).items()} if _is_parent(path) else {}


def _is_parent(path: Path) -> bool:
    return path.is_dir() and not (path / RESULTS).is_file()


def _open(source: str | PathLike[str]) -> pd.DataFrame:
    if folder := _run_folder(source):
        results = read_results(folder)
        if results.empty:
            raise EnergyError(
                f"{folder} has no finished window yet.",
                f"Continue it with `energy run --resume {folder}`.",
            )
        return results
    path = Path(source).expanduser()
    if _is_parent(path):
        return _open_parent(path)
    if path.is_dir():
        if any(path.glob(f"*/{MANIFEST}")):
            _log.warning("Reading %s, and not the run folders beside it.", path / RESULTS)
        path /= RESULTS
    if str(source) == "-" or path.exists():
        return flag_rows(summarise(read_table(path)))
    if str(source) in (ids := shipped_ids()):
        return shipped_runs(str(source))
    close = get_close_matches(str(source), ids, 1)
    raise EnergyError(
        f"There is no file, folder or shipped run called {source}.",
        f"Did you mean {close[0]}?" if close else "`energy dataset list` shows the shipped runs.",
    )


def _open_parent(path: Path) -> pd.DataFrame:
    runs = find_runs(path, _log.warning)
    results = merged_results(runs)
    if results.empty:
        raise EnergyError(
            f"No run in {path} has a finished window yet."
            if runs
            else f"{path} is not a run folder, and holds none: no {MANIFEST} or {RESULTS}.",
            "Name a folder that `energy run` or `energy study` wrote, or a table.",
        )
    for name in sorted(runs.keys() - set(results["run_id"])):
        _log.warning("Left out %s: it has no finished window yet.", runs[name].folder)
    return results


def _choices(results: pd.DataFrame, most: int = 12) -> str:
    ids = [str(name) for name in results["run_id"].dropna().unique()]
    more = f" and {len(ids) - most} more" if len(ids) > most else ""
    return f"Choose one with --run: {', '.join(ids[:most])}{more}."
