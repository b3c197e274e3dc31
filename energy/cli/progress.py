"""How far a run or a study is: a bar in a terminal, and plain lines in a log."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from time import perf_counter

from rich.console import Group
from rich.live import Live
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column
from rich.text import Text

from energy.cli.printing import err, say
from energy.sweep.observer import Observer
from energy.words import duration, plain

LOG_EVERY_S = 60


class ProgressBar(Observer):
    """Redrawn between windows, never by a timer: drawing would cost energy inside them."""

    def __init__(self) -> None:
        self._live = Live(console=err, auto_refresh=False, transient=True)

    def draw(self, *bars: tuple[str, int, int, str], above: Sequence[str] = ()) -> None:
        """Each bar has a text, how much is done of how much, and that in words."""
        table = Progress(
            TextColumn(
                "{task.description}", markup=False, table_column=Column(ratio=3, no_wrap=True)
            ),
            BarColumn(None, table_column=Column(ratio=1)),
            TextColumn("{task.fields[count]}"),
            console=err,
            auto_refresh=False,
            expand=True,
        )
        for text, done, total, count in bars:
            table.add_task(plain(text), completed=done, total=total, count=count)
        self._live.update(Group(*(Text(plain(line)) for line in above), table))
        self._live.start()
        self._live.refresh()

    def close(self) -> None:
        if self._live.is_started:
            self._live.stop()


class RunProgress(ProgressBar):
    """After loading, it leaves nothing on a terminal, and about a line a minute in a log."""

    def __init__(self) -> None:
        super().__init__()
        self._first: tuple[float, int] | None = None
        self._steps: list[str] = []  # on a terminal, only those since the last bar
        self._logged_s = -math.inf
        self.folder: Path | None = None

    def writing(self, folder: Path) -> None:
        self.folder = folder

    def say(self, message: str) -> None:
        say(message)

    def doing(self, activity: str, done: int = 0, total: int | None = None) -> None:
        if total is None:
            return self._step(f"{activity}...")
        began_s, first = self._first = self._first or (perf_counter(), done)
        count = f"{done}/{total}"
        if done > first:
            seconds = round((perf_counter() - began_s) / (done - first) * (total - done))
            count += f", {seconds // 60}:{seconds % 60:02} left"
        if err.is_terminal:
            self.draw((activity, done, total, count))
            self._steps.clear()
        elif perf_counter() >= self._logged_s + LOG_EVERY_S:
            self._logged_s = perf_counter()
            say(f"{activity} ({count})")

    def loading(self, stage: str) -> None:
        if not err.is_terminal:
            super().loading(stage)
        elif stage:
            self.draw(above=[f"{stage}..."])
        else:
            self.close()  # a meter may yet ask for a password

    def _step(self, text: str) -> None:
        # Until there is a folder, a download or a request for a password may need the terminal.
        if err.is_terminal and self.folder:
            self._steps.append(text)
            self.draw(above=self._steps)
        elif text not in self._steps:
            self._steps += [] if err.is_terminal else [text]
            say(text)
        self._first = None


class StudyProgress(ProgressBar):
    def __init__(self) -> None:
        super().__init__()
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
        self._update("Starting")

    def queued(self, states: Mapping[str, int]) -> None:
        jobs = ", ".join(f"{number:,} {state}" for state, number in sorted(states.items()))
        if jobs and jobs != self._jobs and not err.is_terminal:
            say(f"Jobs: {jobs} ({self._count()})")
        self._jobs = jobs
        self._update(jobs)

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
            self._update(activity, done, total)
        else:
            self.say(f"{activity}...")

    def _count(self) -> str:
        count = f"{self._total - len(self._left_s) - self._failed:,}/{self._total:,} finished"
        return f"{count}, {self._failed:,} failed" if self._failed else count

    def _time_left(self, share_done: float = 0.0) -> str:
        pace = self._spent_s / self._expected_s if self._expected_s else 1.0
        left_s = sum(self._left_s.values()) - share_done * self._left_s[self._name]
        return f"about {duration(pace * left_s)} left"

    def _update(self, activity: str, done: int = 0, total: int | None = None) -> None:
        if not err.is_terminal:
            return
        left = f", {self._time_left(done / (total or 1))}" if self._name else ""
        windows = f"{done}/{total} windows" if total else ""
        self.draw(
            (f"Study{left}", self._total - len(self._left_s), self._total, self._count()),
            (f"{self._name or 'Jobs'}: {activity}", done, total or 1, windows),
        )
