"""A tune from its options to its end: runs that take turns on one loaded engine."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from time import perf_counter
from typing import Any

from energy.backend import Facts
from energy.control import Unsupported
from energy.errors import EnergyError, UsageError
from energy.findings.tuning import CLOCK, LIMIT, MAX_SLOWDOWN_PCT, setting_text
from energy.store import place
from energy.store.folder import read_manifest
from energy.store.lock import locked
from energy.sweep import resume
from energy.sweep.bench import Bench, loaded
from energy.sweep.child import call_in_child
from energy.sweep.job import Job, sigterm_as_interrupt
from energy.sweep.observer import Observer
from energy.sweep.session import TUNE_STAGE, Session
from energy.tune.choice import confirmation, next_try
from energy.tune.folder import (
    SEARCH,
    START,
    Plan,
    Planned,
    holds_tune,
    read_plan,
    read_tuning,
    save_plan,
)
from energy.words import count, time_span

LEAST_ROUNDS = 4  # an even number, so that a steady drift cancels
MOST_CONFIRMATIONS = 3
TRIES_BETWEEN_STARTS = 2
USUAL_TURNS = 12, 24  # of a whole tune, for telling how long it will take


@dataclass(frozen=True)
class TuneJob:
    given: Mapping[str, Any]  # from `parse_options`
    folder: Path
    max_slowdown_pct: float | None = None  # None: as it was begun, or the default

    def session(self) -> Session | None:
        """For the next round at the starting setting; None if the tune is finished."""
        if self.given.get("rate"):
            raise UsageError(
                "With --rate the arrival rate fixes tokens/s, so a slowdown cannot be measured.",
                "Use `energy run` at that rate, then give its `achieved_batch` as --batch.",
            )
        start, given = self.folder / START, {**self.given, "repeats": 1}
        if not holds_tune(self.folder):
            place.check_new(self.folder)
            return Job(given, start).session()
        plan = read_plan(self.folder)
        if self.max_slowdown_pct not in (None, plan.max_slowdown_pct):
            raise UsageError(
                f"This tune was begun with --max-slowdown {count(plan.max_slowdown_pct)}.",
                "Give another --out, or apply the new value to its trials with `energy report`.",
            )
        if plan.finished and self.given.get("repeats", plan.repeats) == plan.repeats:
            resume.stored_settings(start, read_manifest(start), self.given)  # refuses a change
            return None
        return Job(given | {"repeats": _next_round(start)}, start, resumes=True).session()


def run_tune(job: TuneJob, observer: Observer) -> None:
    with sigterm_as_interrupt():
        if not (session := job.session()):
            return observer.say("This tune is complete; nothing is measured again.")
        own_process = session.backend.own_process
        while not (
            call_in_child(_tune, job, observer, keep_stdin=True)
            if own_process
            else _tune(job, observer)
        ):
            own_process = True  # to begin again on a simpler path


def _tune(job: TuneJob, observer: Observer) -> bool:
    """False if the engine's path failed, and a new process must take over."""
    with ExitStack() as stack:
        stack.enter_context(locked(job.folder))
        if not (session := job.session()):
            return True
        bench = stack.enter_context(loaded(session.backend, session.settings, observer, tunes=True))
        plan = _plan(job, bench, read_plan(job.folder) if holds_tune(job.folder) else None)
        save_plan(job.folder, plan)
        observer.writing(job.folder)
        return _Tuner(job.folder, plan, session, bench, observer).run()


def _plan(job: TuneJob, bench: Bench, begun: Plan | None) -> Plan:
    """For the GPUs that are held now, which a resume may have changed."""
    assert bench.hold
    gpus = bench.hold.gpus
    plan = Plan(
        MAX_SLOWDOWN_PCT if job.max_slowdown_pct is None else job.max_slowdown_pct,
        job.given.get("repeats", begun and begun.repeats),
        tuple(gpu.address for gpu in gpus),
        min(gpu.enforced_w for gpu in gpus) or None,
        max(min(gpu.clocks_mhz, default=0) for gpu in gpus),
    )
    return (
        replace(plan, max_slowdown_pct=begun.max_slowdown_pct, runs=begun.runs) if begun else plan
    )


class _Tuner:
    def __init__(
        self, folder: Path, plan: Plan, session: Session, bench: Bench, observer: Observer
    ) -> None:
        assert bench.hold
        self._folder, self._plan, self._bench, self._hold = folder, plan, bench, bench.hold
        self._observer, self._backend, self._settings = observer, session.backend, session.settings
        if session.manifest and not session.manifest.meter_named:
            self._settings = replace(self._settings, meter=())

    def run(self) -> bool:
        plan, began_s = self._plan, perf_counter()
        # It warms the GPU up, and refuses a set-up that has changed.
        if not self._measure_start():
            return False
        turn_s = perf_counter() - began_s - (self._bench.warm_up_s or 0)
        if not plan.runs[1:]:
            self._observer.doing(
                f"This will take about {time_span(*(n * turn_s for n in USUAL_TURNS))}"
            )
        for stage in range(1, MOST_CONFIRMATIONS + 1):
            if stage > plan.last_stage:
                self._search()
                plan.runs += confirmation(plan, read_tuning(self._folder, plan))
                save_plan(self._folder, plan)
            if stage > plan.last_stage:
                break
            self._confirm(plan.stage(stage))
        plan.finished = True
        save_plan(self._folder, plan)
        return True

    def _search(self) -> None:
        """The start is measured before and after every few tries, so that drift cancels."""
        waiting = [run for run in self._plan.stage(SEARCH)[1:] if not self._has_rounds(run, 1)]
        tries = 0
        while run := waiting.pop() if waiting else self._plan_next_try():
            try:
                self._measure(run, 1, "Trying")
            except Unsupported as refusal:
                if LIMIT not in run.changes:
                    raise
                self._observer.say(f"{refusal.cause} Continuing without power limits.")
                self._plan.runs.remove(run)
                continue
            if (tries := tries + 1) % TRIES_BETWEEN_STARTS == 0:
                self._measure_start()
        if tries % TRIES_BETWEEN_STARTS:
            self._measure_start()

    def _plan_next_try(self) -> Planned | None:
        tuning, hold = read_tuning(self._folder, self._plan), self._hold
        if not tuning.starts:
            raise EnergyError(
                "No batch size could be measured at the starting setting.",
                f"`energy report {self._folder / START}` says why.",
            )
        if run := next_try(self._folder, self._plan, tuning, hold.limits_w(), hold.clocks_mhz):
            self._plan.runs.append(run)
            save_plan(self._folder, self._plan)
        return run

    def _confirm(self, runs: list[Planned]) -> None:
        """In turns, first and last in turn; two more rounds at a time while an interval is wide."""
        begun = max(_next_round(self._folder / run.name) for run in runs) - 1
        rounds = self._plan.repeats or max(LEAST_ROUNDS, begun + begun % 2)
        number, began_s = 0, perf_counter()
        while (number := number + 1) <= rounds:
            for run in runs if number % 2 else runs[::-1]:
                self._measure(run, number, f"Confirming, round {number}:")
            next_end_s = (perf_counter() - began_s) * (number + 2) / number
            may_add = not self._plan.repeats and next_end_s <= self._settings.max_time
            if number == rounds and may_add and self._is_wide(runs):
                rounds += 2

    def _is_wide(self, runs: list[Planned]) -> bool:
        names = {run.name for run in runs}
        trials = [
            t for t in read_tuning(self._folder, self._plan).trials if t.row["run_id"] in names
        ]
        falls = (fall for trial in trials for fall in (trial.saving_pct, trial.slowdown_pct))
        return any(fall.high - fall.value > self._settings.tolerance for fall in falls)

    def _measure_start(self) -> bool:
        return self._measure(Planned(), _next_round(self._folder / START), "Measuring")

    def _measure(self, run: Planned, rounds: int, verb: str) -> bool:
        """One turn: up to so many rounds. False if the engine's path failed."""
        if self._has_rounds(run, rounds):
            return True
        folder, limit_w = self._folder / run.name, run.changes.get(LIMIT)
        settings = replace(
            self._settings,
            batch=run.batches or self._settings.batch,
            repeats=rounds,
            power_limit=f"{limit_w:g}" if limit_w else self._settings.power_limit,
            gpu_clock=int(run.changes.get(CLOCK, 0)) or self._settings.gpu_clock,
        )
        self._observer.doing(f"{verb} {setting_text(run.changes) or 'the starting setting'}")
        turn = _Turn(self._observer, is_first=self._bench.warm_up_s is None)
        with locked(folder):
            manifest = read_manifest(folder) if place.holds_run(folder) else None
            if not manifest:
                place.check_new(folder)
            facts: Facts = {TUNE_STAGE: run.stage_name}
            is_alone = not self._plan.runs[1:]
            session = Session(self._backend, settings, folder, manifest, is_alone, facts)
            return not session.measure(self._bench, turn).fell_back

    def _has_rounds(self, run: Planned, rounds: int) -> bool:
        return _next_round(self._folder / run.name) > rounds


def _next_round(run: Path) -> int:
    """The one that was interrupted, or else a new one."""
    if not place.holds_run(run):
        return 1
    manifest = read_manifest(run)
    return int(manifest.settings.get("repeats") or 1) + (manifest.status == "complete")


class _Turn(Observer):
    """Passes on what a run says, but for its folder and its routine."""

    def __init__(self, observer: Observer, is_first: bool) -> None:
        self._observer, self._is_first = observer, is_first

    def say(self, message: str) -> None:
        self._observer.say(message)

    def doing(self, activity: str, done: int = 0, total: int | None = None) -> None:
        if total or self._is_first:
            self._observer.doing(activity, done, total)
