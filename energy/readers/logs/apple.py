"""What powermetrics and macmon have in common: samples, and the boundaries of their rails."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from energy.errors import EnergyError
from energy.power.sensor import DeviceState

CHIP = ("cpu", "gpu", "ane")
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

    A GPU or Neural Engine at rest reads a true zero. A CPU or memory that does is not being read.
    """
    found: dict[str, tuple[str, ...]] = {}
    if "cpu" in alive:
        found["chip"] = CHIP
        if "dram" in alive:
            found["module"] = (*CHIP, "dram")
    if "system" in alive:
        found["system"] = ("system",)
    return found


def alive_rails(sample: Sample) -> set[str]:
    alive = {rail for rail, watts in sample.watts.items() if watts > 0}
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
        "This is known of macOS 27 betas, and of macmon before 0.9 on macOS 27: update them.",
    )
