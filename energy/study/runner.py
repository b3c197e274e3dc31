"""A study from its file to its results: `energy.run_study`."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import pandas as pd

from energy.control import SharedGuard, find_control
from energy.errors import UsageError
from energy.findings.selection import some_of
from energy.report.html import PAGE, write_run_page
from energy.sources.runs import OpenedRun, read_run, results_table
from energy.store import place
from energy.store.derive import read_results
from energy.store.files import replace_file
from energy.store.folder import STUDY
from energy.study.cluster.queue import in_queue, require_plain_path, require_slurm
from energy.study.file import read_study
from energy.study.folder import LedgerRow, StudyFolder
from energy.study.matching import match_folders
from energy.study.plan import Run, plan_runs
from energy.study.preflight import check_with_engines
from energy.study.public import public_study
from energy.sweep.job import sigterm_as_interrupt
from energy.sweep.observer import Observer


@dataclass(frozen=True)
class Outcome:
    results: pd.DataFrame
    stored: dict[str, OpenedRun]  # the runs that have a folder, by name
    finished: int
    failures: dict[str, str]  # the cause for each of the others, by name


def run_study(
    file: str | PathLike[str],
    out: str | PathLike[str],
    *,
    slurm: bool = False,
    dry_run: bool = False,
    remeasure: bool = False,
) -> pd.DataFrame:
    """Measure what the study in `file` lacks in the folder `out`, and return all its results.

    A run that fails does not stop the others: the table's `attrs["failures"]` has the cause for
    each. With `dry_run`, nothing is measured, and the table lists the runs. `remeasure`
    measures those anew whose model file has been replaced.
    """
    path, folder = Path(file).expanduser(), Path(out).expanduser()
    if dry_run:
        return list_runs(path, folder, slurm)
    outcome = measure_study(path, folder, slurm, Observer(), remeasure)
    outcome.results.attrs.update(folder=str(folder), failures=outcome.failures)
    return outcome.results


def list_runs(path: Path, folder: Path, slurm: bool) -> pd.DataFrame:
    """The runs in their order, each with its state and what is left of it. Writes nothing."""
    runs, out = _planned(path, folder, slurm), StudyFolder(folder)
    queue, rows = in_queue(out.ledger), []
    for run in match_folders(runs, out, queue):
        states = {
            "queued": run.name in queue,
            "outdated": out.is_outdated(run),
            "finished": out.is_finished(run),
            "failed": out.failure(run.name),
            "begun": out.is_begun(run.name),
        }
        state = next((name for name in states if states[name]), "new")
        left = (0, 0.0, 0.0) if states["finished"] and not states["outdated"] else out.estimate(run)
        rows.append((run.name, run.replicate, state, *left))
    names = ["run_id", "replicate", "state", "windows", "least_s", "most_s"]
    return pd.DataFrame(rows, columns=names)


@sigterm_as_interrupt()
def measure_study(
    path: Path, folder: Path, slurm: bool, observer: Observer, remeasure: bool = False
) -> Outcome:
    runs, out, text = _planned(path, folder, slurm), StudyFolder(folder), public_study(path)
    if slurm:
        require_slurm()
    with out.locked():
        queue = in_queue(out.ledger)
        if queue and not slurm:
            raise UsageError(
                f"{len(queue)} of this study's runs are still in Slurm's queue.",
                "Add --slurm to follow them, or cancel them first.",
            )
        runs = match_folders(runs, out, queue)
        outdated = [run.name for run in runs if run.name not in queue and out.is_outdated(run)]
        if outdated and not remeasure:
            raise UsageError(
                f"The model's file has changed since {some_of(outdated, 5)} began.",
                f"Put it back, or add --remeasure, which keeps the old runs in {out.replaced}.",
            )
        left = [run for run in runs if run.name in outdated or not out.is_finished(run)]
        rows = {run.name: LedgerRow(run.replicate, dict(run.marks)) for run in runs}
        unchecked = [run for run in left if out.ledger.runs.get(run.name) != rows[run.name]]
        for name in sorted({r.backend.name for r in left if r.detects_backend and not r.lack}):
            observer.say(f"Using the {name} backend.")
        check_with_engines(unchecked, slurm, observer)
        _warn_of_dropped_runs(out, runs, observer)
        for name in outdated:
            out.set_aside(name)
            observer.say(f"Measuring {name} again. Its old folder is in {out.replaced}.")
        out.ledger.runs |= rows
        if not slurm:
            out.ledger.arrays = {}
        out.save_ledger()
        seconds = {run.name: out.estimate(run).least_s for run in left}
        observer.planned(seconds, len(runs) - len(left))
        if slurm:
            from energy.study.cluster.submit import run_on_slurm  # Windows has no submitit

            run_on_slurm(left, out, queue, observer)
        else:
            _measure_here(left, out, observer)
        return _outcome(out, runs, text)


def _measure_here(runs: Sequence[Run], out: StudyFolder, observer: Observer) -> None:
    changes_gpus = any(run.settings.changes_gpus for run in runs)
    shared = find_control().shared_guard() if changes_gpus else nullcontext(SharedGuard())
    out.wait_for_runs(observer)
    with shared as guard:
        for run in runs:
            observer.starting(run.name)
            if failure := str(run.lack) if run.lack else None:
                out.record_failure(run.name, failure, run.given)
            else:
                failure = out.measure(run.name, run.given, observer, guard.keep_open)
            guard.restore()
            observer.ended(run.name, failure)


def _planned(path: Path, out: Path, slurm: bool) -> list[Run]:
    runs = plan_runs(read_study(path))
    if slurm and any(run.detects_backend for run in runs):
        raise UsageError(
            f"{path} names no backend, and the nodes' hardware cannot be detected from here.",
            'Name it in [run], as in backend = "cuda".',
        )
    if slurm:
        require_plain_path(out)
    if place.holds_run(out):
        raise UsageError(f"{out} is a run folder.", "Give --out a folder for the study's runs.")
    return runs


def _warn_of_dropped_runs(out: StudyFolder, runs: Sequence[Run], observer: Observer) -> None:
    if names := sorted(filter(out.is_begun, out.ledger.runs.keys() - {run.name for run in runs})):
        observer.say(
            f"The file no longer has {some_of(names, 5)}: left out of this table, "
            f"but kept in {out.path}."
        )


def _outcome(out: StudyFolder, runs: Sequence[Run], study: str) -> Outcome:
    stored, failures = {}, {}
    for run in sorted(runs, key=lambda run: (run.position, run.replicate)):
        folder = out.path / run.name
        if out.is_begun(run.name):
            stored[run.name] = read_run(folder).renamed(run.name)
            if not (folder / STUDY).exists():
                replace_file(folder / STUDY, study)
        if not out.is_finished(run):
            failures[run.name] = out.failure(run.name) or "It did not finish."
        elif not (folder / PAGE).exists():  # the study was stopped just as the run ended
            write_run_page(folder, read_results(folder))
    return Outcome(results_table(stored.values()), stored, len(runs) - len(failures), failures)
