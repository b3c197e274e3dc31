"""What powermetrics and macmon have in common: samples, and the boundaries of their rails."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from energy.errors import EnergyError, UsageError
from energy.power.sensor import DeviceState, Sensor
from energy.power.trace import Trace
from energy.readers.cells import quoted, words
from energy.readers.files import File
from energy.readers.logs.clock import Clock, zone_of
from energy.readers.logs.formats import LogFormat
from energy.readers.logs.log import PowerLog
from energy.readers.logs.options import LogOptions
from energy.readers.logs.timestamps import UNIX_RANGE_S

CHIP = ("cpu", "gpu", "ane")
PUBLISHED = ("cpu", "ane", "dram", "sram")  # these counters move together; the GPU's is live
MOST_WATTS = 2000.0  # no Mac's supply gives this much, so a counter has jumped
DEAD_S = 5.0  # on some chips a live counter stands still for 2.1 s, then catches up


@dataclass(frozen=True)
class Sample:
    """Each rail's mean power over the `seconds` that end at `end_utc_s`, a Unix time."""

    end_utc_s: float
    seconds: float
    watts: Mapping[str, float]
    thermal_pressure: str | None = None
    gpu: DeviceState | None = None

    def joules(self, rail: str) -> float:
        return self.watts[rail] * self.seconds

    @property
    def possible(self) -> bool:
        return all(0 <= watts <= MOST_WATTS for watts in self.watts.values())


@dataclass(frozen=True)
class Capture:
    """A whole log. Its samples are in order and do not overlap, but may leave gaps."""

    samples: Sequence[Sample]
    boundaries: Mapping[str, tuple[str, ...]]  # the main one first; never empty
    skipped: int = 0  # records that were cut off, damaged or impossible
    flags: frozenset[str] = frozenset()


def boundaries_of(alive: Collection[str]) -> dict[str, tuple[str, ...]]:
    """The boundaries that can be had from the rails that have read more than zero.

    At rest, a GPU, its SRAM and the Neural Engine read a true zero. A CPU or DRAM that does is
    not being read.
    """
    found: dict[str, tuple[str, ...]] = {}
    if "cpu" in alive:
        found["chip"] = CHIP
        if "dram" in alive:
            found["module"] = (*CHIP, *(rail for rail in ("dram", "sram") if rail in alive))
    if "system" in alive:
        found["system"] = ("system",)
    return found


def alive_rails(sample: Sample) -> set[str]:
    alive = {rail for rail, watts in sample.watts.items() if watts > 0 or rail == "sram"}
    # macmon raises a system reading to the chip's, so one that is no higher proves nothing.
    if sample.watts.get("system", 0) <= 1.001 * sum(sample.watts.get(rail, 0) for rail in CHIP):
        alive.discard("system")
    return alive


def boundaries_in(samples: Sequence[Sample], program: str) -> dict[str, tuple[str, ...]]:
    """The boundaries of a whole log. A dead counter may still leap now and then."""
    alive: set[str] = set().union(*map(alive_rails, samples))
    for rail in ("cpu", "dram"):
        still_s = 0.0
        for sample in samples:
            still_s = 0.0 if sample.watts.get(rail) else still_s + sample.seconds
            if still_s > DEAD_S:
                alive.discard(rail)
    if not (boundaries := boundaries_of(alive)):
        raise dead_cpu(program)
    return boundaries


def dead_cpu(program: str) -> EnergyError:
    return EnergyError(
        f"{program} reads 0 W for a running CPU, so its sensor is dead.",
        "This is a known bug of macOS 27 betas, and of macmon before 0.9 on macOS 27: update them.",
    )


def apple_format(
    name: str, signature: Callable[[str], bool], parse: Callable[[File], Capture]
) -> LogFormat:
    def read(file: File, options: LogOptions) -> PowerLog:
        try:
            capture = parse(file)
        except EnergyError as error:
            raise EnergyError(f"{file.name}: {error.cause}", error.remedy) from error
        return _as_log(name, capture, options)

    return LogFormat(name, signature, read=read)


def _as_log(name: str, capture: Capture, options: LogOptions) -> PowerLog:
    traces = {}
    found = {rail for sample in capture.samples for rail in sample.watts}
    for rail in [*filter(found.__contains__, CHIP), *sorted(found - {*CHIP})]:
        rows = [(s.end_utc_s, s.watts[rail], s.seconds) for s in capture.samples if rail in s.watts]
        traces[rail] = Trace(*np.array(rows).T)
        if not all(0 < end_s - seconds < end_s < UNIX_RANGE_S[1] for end_s, _, seconds in rows):
            raise EnergyError(f"This {name} log has impossible times.", "Record it again.")
    boundary: str | None = options.boundary or next(iter(capture.boundaries))
    if options.column:
        counted = _rails(options.column, list(traces))
        same = (known for known, rails in capture.boundaries.items() if {*rails} == {*counted})
        boundary = next(same, None)
    if options.boundary not in (None, boundary) or boundary not in (None, *capture.boundaries):
        raise UsageError(
            f"These readings of {name} do not add up to the boundary {options.boundary}.",
            f"Give --boundary {' or '.join(capture.boundaries)}, without --column.",
        )
    if boundary:
        counted = capture.boundaries[boundary]
    flags, notes = set(capture.flags), []
    if capture.skipped:
        flags.add("dropped_readings")
        notes.append(f"Records left out as cut off, damaged or impossible: {capture.skipped:,}.")
    poll_s = float(np.median([sample.seconds for sample in capture.samples]))
    sensor = Sensor(name, {}, poll_s, flags=frozenset(flags), dropped=capture.skipped)
    clock = Clock("dated", zone_of(options.zone))
    return PowerLog(name, traces, counted, boundary, clock, sensor, None, counted, tuple(notes))


def _rails(columns: tuple[str, ...], known: list[str]) -> tuple[str, ...]:
    """The rails that --column names, such as `gpu`, `GPU Power` or `cpu+gpu`."""
    aliases = {"ram": "dram", "sys": "system"}
    spoken = (aliases.get(word, word) for name in columns for word in words(name))
    rails = tuple(dict.fromkeys(word for word in spoken if word != "power"))
    if not rails or not set(rails) <= set(known):
        raise UsageError(
            f"This log has no column {quoted(columns)}.", f"Give --column one of {quoted(known)}."
        )
    if "system" in rails and len(rails) > 1:
        raise UsageError("`system` includes the other columns.", "Give it to --column alone.")
    return rails
