"""Showing a sweep: a bar in a terminal or plain lines in a log, and then its results."""

import shlex
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from time import perf_counter
from typing import Any

from rich.progress import BarColumn, Progress, TextColumn

from energy.cli.results import show_results
from energy.cli.terminal import Format, err, plain, say
from energy.errors import EnergyError
from energy.report.export.page import write_run_page
from energy.settings.options import OPTIONS, option_name
from energy.store.derive import read_results
from energy.store.folder import read_manifest
from energy.sweep.job import Job, run_job
from energy.sweep.observer import Observer


def run_and_show(
    given: Mapping[str, Any], out: Path | None, resume: Path | None, output: Format
) -> None:
    progress = ProgressBar()
    try:
        with closing(progress):
            folder = run_job(Job.at(given, out, resume), progress)
    except (KeyboardInterrupt, EnergyError):
        if progress.folder:
            with suppress(EnergyError):
                _show(progress.folder, output)
                say(f"The finished windows are kept. Continue with: {_resuming(progress.folder)}")
        raise
    _show(folder, output)


def _show(folder: Path, output: Format) -> None:
    results = read_results(folder)
    if not results.empty:
        show_results(results, output, folder)
        write_run_page(folder, results)


def _resuming(folder: Path) -> str:
    again = [f"{option_name(n)} {OPTIONS[n].metavar}" for n in read_manifest(folder).withheld]
    return " ".join(["energy run --resume", shlex.quote(str(folder)), *again])


class ProgressBar(Observer):
    def __init__(self) -> None:
        # Redrawn once a window, never by a timer: drawing would cost energy inside the windows.
        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.fields[left]}"),
            console=err,
            auto_refresh=False,
            transient=True,
        )
        self._task = self._bar.add_task("", left="")
        self._first: tuple[float, int] | None = None
        self.folder: Path | None = None

    def writing(self, folder: Path) -> None:
        self.folder = folder

    def say(self, message: str) -> None:
        say(message)

    def doing(self, activity: str, done: int = 0, total: int | None = None) -> None:
        if total is None:
            say(f"{activity}...")
            return
        began_s, first = self._first = self._first or (perf_counter(), done)
        left = f"{done}/{total}"
        if done > first:
            seconds = round((perf_counter() - began_s) / (done - first) * (total - done))
            left += f", {seconds // 60}:{seconds % 60:02} left"
        if not err.is_terminal:
            say(f"{activity} ({left})")
            return
        self._bar.start()
        self._bar.update(
            self._task, description=plain(activity), completed=done, total=total, left=left
        )
        self._bar.refresh()

    def close(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()
