"""Watching a server: each second its counters and the energy go into one more sample."""

import math
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from time import perf_counter, sleep

from energy import machine
from energy.errors import EnergyError, first_line
from energy.flags import VOIDS, flag_named, with_effect
from energy.metering.meters import check_reach
from energy.metering.voids import Voids, asked_for
from energy.results.columns import TOOL
from energy.settings import Settings
from energy.store.identity import identity_columns
from energy.store.lock import locked
from energy.store.manifest import Manifest, Part
from energy.version import VERSION
from energy.watch.attribution import Attribution
from energy.watch.export import Exporter
from energy.watch.feed import Counts, Feed, Listen, Say, Served, open_feed
from energy.watch.folder import WatchWriter, new_folder
from energy.watch.power import Edge, Metering, Power
from energy.watch.samples import (
    COUNTERS,
    EXACT_COUNTERS,
    NO_POWER,
    RESET,
    STOPPED,
    Setup,
    Step,
    is_reset,
)

PERIOD_S = 1.0
DRAIN_S = 30.0  # how long requests that are being passed through may take to end
MOST_SAID = 100


@dataclass(frozen=True)
class LiveWatch:
    settings: Settings
    listen: Listen | None
    export: Listen | None
    boundary: str | None
    out: Path | None
    idle_w: float | None

    def start(self, stack: ExitStack, say: Say, show: Callable[[Step], None]) -> "Watcher":
        """Raises whatever would make the energy wrong from the start."""
        feed = stack.enter_context(closing(open_feed(self.settings, self.listen, say)))
        check_reach(feed.target, self.settings)
        power = stack.enter_context(closing(Power(feed.target, self.settings, self.boundary, say)))
        setup = _setup(self.settings, feed.served, power.metering)
        Voids(asked_for(self.settings)).check(setup.flags)
        exporters = [stack.enter_context(closing(Exporter(self.export)))] if self.export else []
        folder = new_folder(self.out, setup.columns.get("model"))
        stack.enter_context(locked(folder))
        writer = stack.enter_context(closing(WatchWriter(folder, setup, self.idle_w)))
        told = [*(exporter.add for exporter in exporters), show]
        return Watcher(self.settings, feed, power, writer, say, told)


class Watcher:
    def __init__(
        self,
        settings: Settings,
        feed: Feed,
        power: Power,
        writer: WatchWriter,
        say: Say,
        told: Sequence[Callable[[Step], None]],
    ) -> None:
        self._settings, self._feed, self._power, self.writer = settings, feed, power, writer
        self._say, self._said, self._told = say, set[str](), told
        self._counts, self._edges = deque[Counts](), dict[float, Edge]()
        self._before: tuple[Counts, Edge] | None = None
        self._peaks = dict.fromkeys(EXACT_COUNTERS, 0.0)
        self._joules, self._unwritten_gap, self._moved_s = 0.0, "", -math.inf
        self._attribution = Attribution()
        self._known: tuple[Served, Metering | None, Setup] | None = None

    def run(self, stop: threading.Event, duration_s: float | None) -> None:
        end_s = perf_counter() + (duration_s or math.inf)
        while perf_counter() < end_s and not stop.is_set():
            due_s = perf_counter() + PERIOD_S
            self.tick()
            sleep(max(min(due_s, end_s) - perf_counter(), 0))
        end_s = perf_counter() + DRAIN_S
        while not self._feed.stop() and perf_counter() < end_s:
            self._say_once("Waiting for the requests in flight. Ctrl-C aborts them.")
            self.tick()
            sleep(PERIOD_S)
        self.tick(last=True)

    def tick(self, last: bool = False) -> None:
        """No fault ends the watch: it may last for weeks, and requests may be passing through."""
        for task in (self._read, self._meter, self._write):
            try:
                task(last)
            except Exception as error:
                cause = error.cause if isinstance(error, EnergyError) else f"{first_line(error)}."
                self._say_once(f"{cause} The watch continues, with a gap.")

    def _read(self, last: bool) -> None:
        if (time_s := self._feed.read()) is not None:
            self._power.mark(time_s)
        self._counts.extend(self._feed.settled(last))

    def _meter(self, last: bool) -> None:
        target, was = self._feed.target, self._power.target
        if replace(target, pids=was.pids) != was:  # what is not written yet had the wrong device
            self._moved_s = perf_counter()
        self._edges |= {edge.time_s: edge for edge in self._power.take(last or target != was)}
        self._power.follow(target)

    def _write(self, last: bool) -> None:
        while self._counts and (edge := self._edges.pop(self._counts[0].time_s, None)):
            self._add(self._counts.popleft(), edge)
        self.writer.sync(last)

    def _add(self, counts: Counts, edge: Edge) -> None:
        (before, start), values = self._before or (counts, edge), counts.values
        reset = any(
            is_reset(before.values.get(name, 0), values.get(name, 0), peak)
            for name, peak in self._peaks.items()
        )
        self._peaks = {name: max(peak, values.get(name, 0)) for name, peak in self._peaks.items()}
        causes = (
            "" if self._before else STOPPED,
            edge.gap if edge.gap == "suspended" else counts.gap,
            RESET if reset else edge.gap,
            NO_POWER if start.time_s < self._moved_s else "",
        )
        gap, self._before = next(filter(None, causes), ""), (counts, edge)
        self._joules += 0 if gap else edge.joules
        setup = self._setup_of(counts.served, edge.metering)
        rises = {
            n: values[n] - before.values[n] for n in COUNTERS if n in values and n in before.values
        }
        running = max(each.get("running", 0) for each in (values, before.values))
        step = Step(setup, edge.time_s - start.time_s, edge.joules, rises, running, gap)
        requests = self._attribution.add(counts, step.seconds, math.nan if gap else edge.joules)
        self._unwritten_gap = gap or self._unwritten_gap
        sample = {"gap": self._unwritten_gap, "time_s": edge.unix_s, "joules": self._joules}
        try:
            self.writer.add(setup, sample | dict(values), requests)
            self._unwritten_gap = ""
        finally:
            for tell in self._told:
                tell(step)

    def _setup_of(self, served: Served, metering: Metering | None) -> Setup:
        if not self._known or self._known[:2] != (served, metering):
            setup = _setup(self._settings, served, metering or self._power.metering)
            for name in with_effect(VOIDS, setup.flags):
                self._say_once(f"{flag_named(name).meaning} These figures will be marked.")
            self._known = served, metering, setup
        return self._known[2]

    def _say_once(self, message: str) -> None:
        if message not in self._said and len(self._said) < MOST_SAID:
            self._said.add(message)
            self._say(message)


def _setup(settings: Settings, served: Served, metering: Metering) -> Setup:
    sensor, conditions, described = metering.sensor, metering.conditions, served.description
    columns = {"label": settings.label, **sensor.columns, **described.columns}
    # A set-up has one definition, which is that of a run.
    part = Part(1, 0.0, 0.0, [sensor], conditions.facts)
    facts = machine.software() | described.facts | {"prompt_set": None}
    columns |= identity_columns(Manifest("", "", {}, columns, facts, "", parts=[part]))
    del columns["run_uid"]
    columns |= {"source": TOOL, "tool_version": VERSION}
    columns |= {"meter": sensor.meter, "boundary": metering.boundary}
    flags = described.flags | sensor.flags | conditions.flags
    if metering.boundary != "gpu":
        flags -= {"partial_offload"}  # the meter sees the CPU's part too
    if "estimated" in flags:
        flags -= {"shared_device"}  # it is of the server's own CPU time
    skew_s = max(sensor.average_s / 8, metering.stale_s)
    return Setup(columns, sorted(flags), sensor.note, skew_s, served.books_late, served.rounding)
