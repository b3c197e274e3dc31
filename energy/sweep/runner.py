"""The measuring protocol: idle power, a warm-up, rounds of windows, and idle power again."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from time import perf_counter

from energy.backend import Conditions, Pace, Visit, meter_traits
from energy.errors import TooLarge
from energy.machine import MachineWatch
from energy.metering.device_state import state_columns, waits_for_host
from energy.metering.recorder import Recorder
from energy.power.checks import counted_j
from energy.results.quality import is_not_raised
from energy.results.rows import flags_of, rows_of
from energy.settings import Settings
from energy.settings.batches import FIRST_SIZES
from energy.store.folder import WindowRow
from energy.sweep.bench import Bench
from energy.sweep.duration import IDLE_S, NEW_SETTING_S, SETTLE_S, estimate, warm_up_limit_s
from energy.sweep.hold import meter_of_gpus
from energy.sweep.ledger import Ledger
from energy.sweep.observer import Observer
from energy.sweep.plan import (
    Load,
    Step,
    largest_load,
    last_round,
    loads_of,
    main_boundary,
    next_step,
    stopped_improving,
)
from energy.sweep.warm_up import WarmUp
from energy.words import count, time_span

STAYS_WARM_S = 30.0  # after a longer wait between turns, as for an open file, it warms up again


class _Edges:
    """Stamps a window's edges. The counter loses energy when read often, so only here."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._read = recorder.meters[0].counter_j if recorder.meters else lambda: None
        self._opened, self.closed_s = False, 0.0
        self.counter_j: float | None = None

    def __call__(self) -> float:
        # The device idles while the counter is read, so both reads lie outside the window.
        if not self._opened:
            self._opened, self._first_j = True, self._read()
            return perf_counter()
        end_s = perf_counter()
        self.counter_j = counted_j(self._first_j, self._read())
        self._recorder.note_state()  # so that even a short window has one
        self.closed_s = perf_counter()
        return end_s


class Runner:
    """Measures the windows that the last part of a run still lacks."""

    def __init__(
        self, settings: Settings, bench: Bench, ledger: Ledger, observer: Observer
    ) -> None:
        self._settings, self._bench = settings, bench
        self._engine, self._recorder = bench.engine, bench.recorder
        self._ledger, self._writer, self._observer = ledger, ledger.writer, observer
        self._manifest = ledger.writer.manifest
        self._part = self._manifest.parts[-1]
        self._slow = {name for name in settings.meter if meter_traits(name).sets_window}
        self._machine = MachineWatch(bench.engine.target)
        self._settle_s = 0.0  # more lead-in, for the next window

    def run(self) -> None:
        self._recorder.sink = partial(self._writer.add_readings, self._part.number)
        is_warm = False
        if self._bench.warm_up_s is not None:  # another run has had its turn
            is_warm = perf_counter() - self._bench.turn_ended_s < STAYS_WARM_S
            self._part.warm_up_s = self._bench.warm_up_s
            self._settle_s = min(NEW_SETTING_S, self._settings.window)
        if not is_warm and self._next():
            if not self._bench.tunes:  # this run is a small part of a tune
                self._announce()
            self._conditions()  # those of the loading are no window's
            self._idle()
            self._warm_up()
            self._bench.warm_up_s = self._part.warm_up_s
        self._rounds()
        while self._recorder.meters and self._ledger.lacks_last_idle():
            self._idle()
            self._rounds()  # it may have shown that earlier windows were spoiled
        self._ledger.check_any_sound()
        self._bench.turn_ended_s = perf_counter()

    def _rounds(self) -> None:
        while step := self._next():
            done = len(self._work())
            self._observer.doing(f"Round {step.round}, {step.load}", done, done + step.remaining)
            try:
                self._visit(step)
            except TooLarge as error:
                self._hit_memory_limit(step.load, error)
            else:
                self._stop_at_queue(step.load)

    def _announce(self) -> None:
        smallest, pace = self._loads()[0].batch or 1, None
        timed: Callable[[int], Pace | None] | None = getattr(self._engine, "pace", None)
        with suppress(TooLarge):  # its window will say so
            pace = timed(smallest) if timed else None
        timing = self._timing(self._settings.window)
        total, active = (self._manifest.columns.get(n) for n in ("params_b", "active_params_b"))
        sparsity = float(total) / float(active) if total and active else 1.0
        left = estimate(self._settings, self._work(), *timing, pace, self._largest(), sparsity)
        self._observer.doing(f"This will take about {time_span(left.least_s, left.most_s)}")

    def _warm_up(self) -> None:
        """At the middle load, whose heat is nearest to that of a round."""
        if not (most_s := warm_up_limit_s(self._settings)):
            return
        self._observer.doing(f"Warming up until power settles, for {most_s:g} s at most")
        loads = self._loads()[: None if self._settings.batch else len(FIRST_SIZES)]
        began_s = perf_counter()
        warm_up = WarmUp(self._recorder, most_s, self._timing(self._settings.window)[1])
        for load in dict.fromkeys([loads[len(loads) // 2], loads[0]]):
            with suppress(TooLarge):
                self._engine.window(Visit(*load, 0, 0, perf_counter, warm_up.is_over, warming=True))
                break
        self._part.warm_up_s = round(perf_counter() - began_s, 3)
        self._conditions()  # those of the warm-up are no window's
        self._part.sensors = self._recorder.sensors()

    def _largest(self) -> float:
        return largest_load(self._manifest.limit)

    def _loads(self) -> list[Load]:
        return loads_of(self._settings, self._largest())

    def _work(self) -> list[WindowRow]:
        return [window for window in self._ledger.windows if window["kind"] == "work"]

    def _next(self) -> Step | None:
        work = self._work()
        climbing = self._settings.batch is None and work and not self._manifest.limit
        if climbing and stopped_improving(self._ledger.results()):
            self._set_limit(
                Load.of(work[-1]), "flat", "speed and energy stopped improving for two sizes"
            )
        step = self._planned()
        if not step or step.round > last_round(self._ledger.windows):
            self._ledger.review(round_is_over=True, last=not step)
            step = self._planned()
        return step

    def _planned(self) -> Step | None:
        windows, results = self._ledger.windows, self._ledger.results
        largest, spent_s = self._largest(), self._spent_s()
        return next_step(self._settings, windows, largest, results, spent_s, self._part.number)

    def _spent_s(self) -> float:
        """The time spent measuring, over all parts, without their warm-ups."""
        ends = {window["part"]: window["end_s"] for window in self._ledger.windows}
        parts = [part for part in self._manifest.parts if part.number in ends]
        return float(sum(max(ends[p.number] - p.clock_s - p.warm_up_s, 0) for p in parts))

    def _timing(self, seconds: float) -> tuple[float, float]:
        """The lead-in and the window's length that the slowest sensor needs."""
        sensors = self._recorder.sensors()
        lag_s = max((sensor.lag_s for sensor in sensors), default=0.0)
        seconds = max([seconds, *(s.shortest_window_s for s in sensors if s.meter in self._slow)])
        return lag_s + min(SETTLE_S, seconds), seconds

    def _idle(self) -> None:
        if not self._recorder.meters:
            return
        self._observer.doing("Measuring idle power")
        lead_in_s, seconds = self._timing(min(IDLE_S, self._settings.window))
        # A device stays at raised clocks for a moment after its work.
        start_s = perf_counter() + lead_in_s + min(IDLE_S, self._settings.window)
        # And a moment longer, so that a burst which began at the window's very end shows.
        self._recorder.wait_for(start_s + seconds + min(SETTLE_S, seconds / 4))
        self._recorder.note_state()
        state = state_columns(self._recorder.states(start_s, perf_counter()))
        row = {"kind": "idle", "start_s": start_s, "end_s": start_s + seconds} | state
        self._store(row, set(), lead_in_s)

    def _visit(self, step: Step) -> None:
        lead_in_s, seconds = self._timing(self._settings.window)
        lead_in_s, self._settle_s = lead_in_s + self._settle_s, 0.0
        edges = _Edges(self._recorder)
        window = self._engine.window(
            Visit(*step.load, seconds, lead_in_s, edges, self._recorder.reported)
        )
        states = self._recorder.states(window.start_s, edges.closed_s)
        # Under an arrival rate, a GPU waits for requests.
        flags = {"host_bound"} if step.load.batch and waits_for_host(states) else set()
        row = {
            "kind": "work",
            "round": step.round,
            **step.load._asdict(),
            "start_s": window.start_s,
            "end_s": window.end_s,
            "tokens": window.tokens,
            "counter_j": edges.counter_j,
            **window.columns,
            **state_columns(states),
        }
        self._recorder.wait_for(window.end_s)
        self._store(row, flags | window.flags, lead_in_s)

    def _conditions(self) -> Conditions:
        """For the time since the last call."""
        found = self._recorder.conditions_with(self._machine)
        its: Conditions = getattr(self._engine, "conditions", Conditions)()
        return replace(found, flags=found.flags | its.flags)

    def _store(self, row: WindowRow, flags: set[str], lead_in_s: float) -> None:
        conditions = self._conditions()
        flags |= conditions.flags
        if self._recorder.pauses(row["start_s"] - lead_in_s, row["end_s"]):
            flags.add("suspended")
        sensors = self._recorder.sensors()
        if sum(s.dropped for s in sensors) > sum(s.dropped for s in self._part.sensors):
            flags.add("dropped_readings")
        self._part.sensors = sensors
        row |= {"part": self._part.number, "other_cores": conditions.other_cores}
        spans = self._recorder.spans(row["start_s"], row["end_s"])
        self._recorder.forget(row["end_s"])
        if self._bench.hold:
            flags |= self._bench.hold.flags(row, spans, meter_of_gpus(self._recorder).sensor())
        stated = {name: value for name, value in row.items() if value is not None}
        self._ledger.add(stated, spans, flags, conditions.facts)

    def _stop_at_queue(self, load: Load) -> None:
        """A larger size would only make the queue longer."""
        if "peak_batch" not in self._ledger.windows[-1] or self._ledger.windows[-1]["round"] > 1:
            return
        rows = [
            r for r in rows_of(main_boundary(self._ledger.results())) if r["batch"] <= load.size
        ]
        if not rows or rows[-1]["batch"] != load.batch or "queued" not in flags_of(rows[-1]):
            return
        remedy = self._ledger.voids.remedy("queued")
        most = f"the server decoded at most {count(rows[-1]['peak_batch'])} at once"
        self._observer.say(f"At {load}, {most}, and queued the rest. {remedy}")
        if rows[1:] and is_not_raised(rows[-2], rows[-1]):
            before = Load(round(rows[-2]["batch"]))
            self._set_limit(before, "queue", f"given {load}, {most}. {remedy.rstrip('.')}")

    def _hit_memory_limit(self, load: Load, error: TooLarge) -> None:
        tried = map(Load.of, self._ledger.windows)
        smaller = [done for done in tried if 0 < done.size < load.size]
        if not smaller:
            raise error
        self._observer.say(f"{error} Continuing with the smaller ones.")
        self._set_limit(max(smaller, key=lambda one: one.size), "memory", error.cause.rstrip("."))

    def _set_limit(self, load: Load, cause: str, detail: str) -> None:
        stated = {name: value for name, value in load._asdict().items() if value}
        self._manifest.limit = stated | {"cause": cause, "detail": detail}
        self._writer.update_manifest()
