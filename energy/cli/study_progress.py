"""Showing a study: one bar in a terminal or a line a run in a log, and then its results."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from time import perf_counter

from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column

from energy.cli.results import show
from energy.cli.terminal import Format, err, plain, say
from energy.errors import EnergyError
from energy.study.runner import list_runs, measure_study
from energy.study.summary import summarise_plan, summarise_study
from energy.sweep.observer import Observer
from energy.words import duration


def show_plan(file: Path, out: Path, slurm: bool, output: Format) -> None:
    runs = list_runs(file, out, slurm)
    show(summarise_plan(runs), runs, output)


def conduct_and_show(file: Path, out: Path, slurm: bool, output: Format) -> None:
    try:
        with closing(StudyBar()) as bar:
            outcome = measure_study(file, out, slurm, bar)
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


class StudyBar(Observer):
    def __init__(self) -> None:
        # Redrawn between windows, never by a timer: drawing would cost energy inside them.
        self._bar = Progress(
            TextColumn(
                "{task.description}", markup=False, table_column=Column(ratio=3, no_wrap=True)
            ),
            BarColumn(None, table_column=Column(ratio=1)),
            TextColumn("{task.fields[count]}"),
            console=err,
            auto_refresh=False,
            transient=True,
            expand=True,
        )
        self._study, self._run = (self._bar.add_task("", count="") for _ in range(2))
        self._left_s: dict[str, float] = {}  # as expected, for each run that has not ended
        self._total = self._failed = 0
        self._spent_s = self._expected_s = 0.0  # of the runs that finished here
        self._name, self._started_s = "", 0.0
        self._said: set[str] = set()
        self._jobs = ""

    def planned(self, seconds: Mapping[str, float], finished: int) -> None:
        self._left_s, self._total = dict(seconds), len(seconds) + finished
        say(f"Runs to measure: {len(seconds):,} of {self._total:,}.")

    def starting(self, name: str) -> None:
        self._name, self._started_s = name, perf_counter()
        if not err.is_terminal:
            say(f"Starting {name} ({self._count()}, {self._time_left()})")
        self._draw("Starting")

    def queued(self, states: Mapping[str, int]) -> None:
        jobs = ", ".join(f"{number:,} {state}" for state, number in sorted(states.items()))
        if jobs and jobs != self._jobs and not err.is_terminal:
            say(f"Jobs: {jobs} ({self._count()})")
        self._jobs = jobs
        self._draw(jobs)

    def ended(self, name: str, failure: str | None) -> None:
        expected_s = self._left_s.pop(name)
        if failure:
            self._failed += 1
            say(f"{name} failed; the others go on. {failure}")
        elif self._name:
            self._spent_s += perf_counter() - self._started_s
            self._expected_s += expected_s
        self._name = ""

    def say(self, message: str) -> None:
        """Once, since most of what one run says is true of all."""
        if message not in self._said:
            self._said.add(message)
            say(f"{self._name}: {message}" if self._name else message)

    def doing(self, activity: str, done: int = 0, total: int | None = None) -> None:
        if self._name:
            self._draw(activity, done, total)
        else:
            self.say(f"{activity}...")

    def close(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def _count(self) -> str:
        count = f"{self._total - len(self._left_s) - self._failed:,}/{self._total:,} finished"
        return f"{count}, {self._failed:,} failed" if self._failed else count

    def _time_left(self, share_done: float = 0.0) -> str:
        pace = self._spent_s / self._expected_s if self._expected_s else 1.0
        left_s = sum(self._left_s.values()) - share_done * self._left_s[self._name]
        return f"about {duration(pace * left_s)} left"

    def _draw(self, activity: str, done: int = 0, total: int | None = None) -> None:
        if not err.is_terminal:
            return
        left = f", {self._time_left(done / (total or 1))}" if self._name else ""
        ended = self._total - len(self._left_s)
        self._bar.update(
            self._study, description=f"Study{left}", completed=ended, total=self._total
        )
        self._bar.update(self._study, count=self._count())
        text = plain(f"{self._name}: {activity}" if self._name else f"Jobs: {activity}")
        count = f"{done}/{total} windows" if total else ""
        self._bar.update(self._run, description=text, completed=done, total=total or 1, count=count)
        self._bar.start()
        self._bar.refresh()
