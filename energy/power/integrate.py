"""From the spans of a sensor's rails to the power at one boundary, with what is wrong with it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from energy.power.sensor import Sensor
from energy.power.trace import Span

Spans = Mapping[tuple[str, str], Span]  # by meter and rail

WHOLE = 0.98  # a rail that covers less of the time than this has a gap
USABLE = 0.5  # and with less than this, no figure
# A gap is bridged by a straight line, unless it is longer than both of these. Then the logger
# was off or the machine asleep, and a line would invent most of its energy.
LONGEST_BRIDGE_S, LONGEST_BRIDGE_STEPS = 60.0, 10


@dataclass(frozen=True)
class Gaps:
    count: int
    seconds: float  # inside the span
    joules: float  # under a straight line across them


@dataclass(frozen=True)
class Coverage:
    """One rail's energy in a span, and how much of that was not read."""

    joules: float
    seconds: float  # that `joules` accounts for
    bridged: Gaps  # these are in both figures
    left_out: Gaps  # and these in neither

    @property
    def read_s(self) -> float:
        return self.seconds - self.bridged.seconds

    @property
    def has_gap(self) -> bool:
        return bool(self.bridged.count or self.left_out.count)


@dataclass(frozen=True)
class Power:
    watts: float  # NaN if the readings do not cover the time
    flags: frozenset[str]


def added(each: Iterable[Spans]) -> Spans:
    total: dict[tuple[str, str], Span] = defaultdict(Span)
    for spans in each:
        for key, span in spans.items():
            total[key] += span
    return total


def longest_bridge_s(sensor: Sensor) -> float:
    return max(LONGEST_BRIDGE_S, LONGEST_BRIDGE_STEPS * sensor.poll_s)


def coverage(span: Span, sensor: Sensor) -> Coverage:
    """A step is a gap by its whole length, however little of it lies inside the span."""
    length_s = span.steps[:, 0]
    long = length_s > longest_bridge_s(sensor)
    # Energy that is published now and then comes in intervals as long as that period.
    usual_s = max(sensor.longest_gap_s, 2 * sensor.update_s if span.intervals else 0)
    bridged, left_out = (
        Gaps(int(which.sum()), *span.steps[which, 1:].sum(axis=0).tolist())
        for which in ((length_s > usual_s) & ~long, long)
    )
    joules = max(span.joules - left_out.joules, 0.0)
    return Coverage(joules, span.covered_s - left_out.seconds, bridged, left_out)


def mean_power(sensor: Sensor, boundary: str, spans: Spans, seconds: float) -> Power:
    """The mean power over the `seconds` for which the spans were taken."""
    names = sensor.boundaries[boundary]
    rails = [coverage(spans.get((sensor.meter, name), Span()), sensor) for name in names]
    flags = {"short_window"} if seconds < sensor.shortest_window_s else set()
    read_s = min(rail.read_s for rail in rails)
    if read_s < WHOLE * seconds or any(rail.has_gap for rail in rails):
        flags.add("gap")
    if read_s <= USABLE * seconds:
        return Power(math.nan, frozenset(flags | {"gap"}))
    watts = sum(rail.joules / rail.seconds for rail in rails)
    if watts <= 0 and "estimated" not in sensor.flags:
        return Power(math.nan, frozenset(flags | {"frozen"}))
    return Power(watts, frozenset(flags))
