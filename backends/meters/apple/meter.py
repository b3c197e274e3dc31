"""What the powermetrics and macmon meters share: from a sampler's output to checked readings."""

import math
import sys
from abc import abstractmethod
from collections import Counter, deque
from collections.abc import Sequence
from contextlib import ExitStack
from statistics import median
from time import perf_counter, sleep

from energy import machine
from energy.backend import Conditions, Facts, Meter, Target
from energy.errors import EnergyError
from energy.metering.awake import awake
from energy.power.sensor import DeviceState, Reading, Sensor
from energy.readers.logs.programs.apple import (
    CHIP,
    DEAD_S,
    PUBLISHED,
    Sample,
    alive_rails,
    boundaries_of,
    dead_cpu,
)

from ... import mac
from ..stream import Stream
from .timing import Anchor, Publications

START_S = 15.0  # how long a sampler may take to give its first reading
GATHER_S = 0.002  # an unbuffered sampler writes a record in hundreds of pieces
_CHATTER = ("Second underflow", "proc_pid", "note: ")  # on standard error, but no cause of an end


class MacMeter(Meter):
    name: str
    note: str
    average_s = 0.0

    def __init__(self, target: Target) -> None:
        self._target = target
        self._anchor = Anchor()
        self._publications = Publications()
        self._stuck: set[str] = set()
        self._alive: set[str] = set()
        self._lengths_s: deque[float] = deque(maxlen=15)
        self._end_s = -math.inf
        self._held: list[Reading] = []
        self._ready: list[Reading] = []
        self._cpu_still_s = 0.0
        self._system_only = False
        self._dropped = 0
        self._gpu: DeviceState | None = None
        self._joules: Counter[str] = Counter()  # since the conditions were last asked for
        self._pressure_now = self._pressure_worst = -1  # indices into mac.PRESSURES
        self._facts: Facts = mac.versions()
        self._columns = machine.device_columns([machine.cpu_name()])
        self._running = ExitStack()

    @abstractmethod
    def _parse(self, data: bytes) -> list[Sample]:
        """The samples that this piece of output completes."""

    @abstractmethod
    def _explain(self, errors: str, said: str) -> EnergyError:
        """Why the sampler did not start, from its standard error and a sentence that quotes it."""

    def _start(
        self, command: Sequence[str], display_on: bool = False, asks_first: bool = False
    ) -> None:
        """Run the sampler, and wait for its first reading."""
        with ExitStack() as stack:
            try:
                self._sampler = Stream(command, GATHER_S, asks_first=asks_first)
            except OSError as error:
                raise self._ended(error.strerror or "") from error
            stack.callback(self._sampler.close)
            deadline_s = perf_counter() + START_S
            while not self._ready:
                if perf_counter() > deadline_s:
                    raise EnergyError(
                        f"{self.name} gave no usable reading in {START_S:g} s.",
                        f"See what this prints: `{' '.join(command)}`",
                    )
                sleep(0.01)
                self._collect()
            if display_on:
                stack.enter_context(awake(display=True))
            self._running = stack.pop_all()

    def sensor(self) -> Sensor:
        return Sensor(
            self.name,
            boundaries_of(self._alive),
            poll_s=round(median(self._lengths_s), 3),
            update_s=self._publications.period_s,
            average_s=self.average_s,
            flags=frozenset({"wrong_device"} if self._target.kind == "cuda" else ()),
            dropped=self._dropped,
            note="; ".join([self.note, *(f"{rail} stays at 0 W" for rail in sorted(self._stuck))]),
            columns=self._columns,
        )

    def poll(self) -> list[Reading]:
        self._collect()
        readings, self._ready = self._ready, []
        return readings

    def state(self) -> list[DeviceState]:
        return [self._gpu] if self._gpu and self._target.kind != "cpu" else []

    def conditions(self) -> Conditions:
        state = mac.conditions()
        flags, facts = set(state.flags), self._facts | state.facts
        self._note_pressure(str(facts.get("thermal_pressure")))
        if self._pressure_worst >= 0:
            facts["thermal_pressure"] = mac.PRESSURES[self._pressure_worst]
        if self._pressure_now > 0:
            flags.add("throttled")
        joules, self._joules, self._pressure_now = self._joules, Counter(), -1
        on_gpu = self._target.kind == "apple" and not self._target.presumed
        busy = self._alive & {"dram"} | ({"gpu"} if on_gpu else set())
        if stuck := {rail for rail in busy if joules["cpu"] and not joules[rail]}:
            self._stuck |= stuck - (self._alive & {"gpu"})  # a GPU that has worked may be at rest
            flags.add("frozen")
        self._stuck -= {"gpu"} if joules["gpu"] else set()
        if 0 < joules["system"] <= 1.001 * sum(joules[rail] for rail in CHIP):
            flags.add("counter_mismatch")  # the parts cannot draw as much as the whole
        return Conditions(frozenset(flags), facts)

    def synchronise(self) -> None:
        if mlx := sys.modules.get("mlx.core"):
            mlx.synchronize()
        if (torch := sys.modules.get("torch")) and torch.backends.mps.is_available():
            torch.mps.synchronize()

    def close(self) -> None:
        self._running.close()

    def _collect(self) -> None:
        for arrival_s, data in self._sampler.take():
            for sample in self._parse(data):
                self._add(sample, self._anchor.end_s(sample, arrival_s))
        if not self._ready and self._sampler.ended():
            raise self._ended(self._sampler.errors())

    def _ended(self, errors: str) -> EnergyError:
        lines = [line for line in errors.splitlines() if not line.startswith(_CHATTER)]
        said = f' It said: "{lines[-1][:200]}"' if lines else ""
        if not self._lengths_s:
            return self._explain(errors, said)
        return EnergyError(
            f"{self.name} stopped while it was measuring.{said}",
            "Check that no other program kills it, then measure again or `--resume` the run.",
        )

    def _add(self, sample: Sample, end_s: float) -> None:
        seconds = min(sample.seconds, end_s - self._end_s)  # a better anchor moves samples back
        if seconds <= 0:
            return
        self._end_s = end_s
        self._lengths_s.append(sample.seconds)
        self._note_pressure(sample.thermal_pressure)
        self._gpu = sample.gpu
        if not sample.possible:
            self._dropped += 1
            return
        self._joules.update({rail: sample.joules(rail) for rail in sample.watts})
        self._held += [Reading(rail, end_s, w, seconds) for rail, w in sample.watts.items()]
        if not self._system_only:
            # Memory that read zero beside a live CPU is dead, though it may leap now and then.
            self._alive |= alive_rails(sample) - ({"dram"} if "cpu" in self._alive else set())
            if sample.watts["cpu"]:
                self._spread(sample, end_s - seconds, end_s)
                self._stuck |= {"dram"} & sample.watts.keys() - self._alive
            self._cpu_still_s = 0.0 if sample.watts["cpu"] else self._cpu_still_s + seconds
            if 0 < self._cpu_still_s <= DEAD_S:
                return  # until the CPU's counter moves, so that no window closes on a dead sensor
            if self._cpu_still_s:
                self._do_without_cpu()
        # macmon gives 0 for a source that the chip lacks, which is no reading.
        known = {rail for rails in boundaries_of(self._alive).values() for rail in rails}
        self._ready += [reading for reading in self._held if reading.rail in known]
        self._held = []

    def _spread(self, sample: Sample, start_s: float, end_s: float) -> None:
        """Give energy that was published in one lump to all the time in which it was used."""
        began_s, published_s = self._publications.interval(self._cpu_still_s, start_s, end_s)
        if not self._cpu_still_s or (seconds := published_s - began_s) <= 0:
            return
        joules: Counter[str] = Counter()
        for reading in self._held:
            joules.update({reading.rail: reading.watts * (reading.seconds or 0)})
        self._held = [reading for reading in self._held if reading.rail not in PUBLISHED]
        # macmon raises its system reading to the chip's, which the lump has inflated.
        system = [index for index, reading in enumerate(self._held) if reading.rail == "system"]
        parts_w = sum(watts for rail, watts in sample.watts.items() if rail != "system")
        if len(system) > 1 and sample.watts.get("system", math.inf) <= 1.001 * parts_w:
            before, raised = (self._held[index] for index in system[-2:])
            self._held[system[-1]] = raised._replace(watts=before.watts)
        self._held += [
            Reading(rail, published_s, joules[rail] / seconds, seconds)
            for rail in PUBLISHED
            if rail in joules
        ]

    def _do_without_cpu(self) -> None:
        if "cpu" in self._alive or "system" not in self._alive:
            raise dead_cpu(self.name)
        self._system_only = True
        self.note = f"only the whole Mac's power, since {self.name} reads 0 W for this CPU"

    def _note_pressure(self, pressure: str | None) -> None:
        if pressure in mac.PRESSURES:
            self._pressure_now = max(self._pressure_now, mac.PRESSURES.index(pressure))
            self._pressure_worst = max(self._pressure_worst, self._pressure_now)
