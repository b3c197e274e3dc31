"""Holding the metered GPUs to a power limit or a clock, and whether that acted."""

from collections.abc import Callable, Collection, Sequence
from math import ceil, floor
from time import perf_counter, sleep

from energy.backend import Meter
from energy.control import Gpu, Unsupported, find_control
from energy.errors import EnergyError, UsageError
from energy.metering.recorder import Recorder
from energy.power.integrate import Spans
from energy.power.sensor import Sensor
from energy.power.trace import Span
from energy.settings import Settings
from energy.store.folder import WindowRow
from energy.words import count

REACHED = 0.95  # of its limit: a GPU that never draws so much was not held back by it
EXCEEDED = 1.1  # of its limit: a GPU that draws so much does not keep to it
CLOCK_SLACK = 0.02
REST_S = 3.0  # for a GPU to show that the last work on it has ended
READ_BACK_S = 2.0
CLOCK_RESET = "Setting GPU clocks resets any clock lock of yours, which cannot be read back."


class Hold:
    def __init__(self, ids: Sequence[str], say: Callable[[str], None]) -> None:
        self._say, self._control = say, find_control()(ids, say)
        self.gpus = self._control.gpus
        self.clock_mhz: int | None = None  # as it is set now
        self._limits_w: dict[Gpu, float | None] = {}  # likewise
        self._refusals: dict[object, Unsupported | None] = {}  # by trial

    def check(self, settings: Settings, tunes: bool) -> None:
        """Refuses what it can, and gets permission, before any limit or clock is lowered."""
        for gpu in (gpu for gpu in self.gpus if gpu.sliced):
            raise EnergyError(
                f"{gpu.title} is split (MIG), and a limit or clock would hold for every slice.",
                "Use a GPU without MIG, or measure with `energy run` at its present setting.",
            )
        for gpu in self.gpus:
            _limit_w(gpu, settings)
        self._clock_mhz(settings)
        if (tunes or settings.gpu_clock) and _shared_clocks(self.gpus):
            self._say(CLOCK_RESET)
        if settings.power_limit and (refusal := self._refusal(self._try_limit)):
            raise EnergyError(refusal.cause, "Try --gpu-clock, which laptops accept.")
        if settings.gpu_clock and (refusal := self._refusal(self._try_clock)):
            raise EnergyError(refusal.cause, "Try --power-limit.")
        if tunes and not self.limits_w() and (refusal := self._refusal(self._try_clock)):
            raise EnergyError(
                f"There is nothing to tune. {refusal.cause} Nor can its power limit.",
                "Some cloud machines refuse both. `energy run` measures the present setting.",
            )

    def limits_w(self) -> range:
        """The whole watts to which all of the GPUs can be set."""
        if self._refusal(self._try_limit):
            return range(0)
        least_w, most_w = max(gpu.least_w for gpu in self.gpus), min(map(_most_w, self.gpus))
        return range(ceil(least_w), floor(most_w) + 1)

    def clocks_mhz(self) -> list[int]:
        """Likewise. Finding out frees their clocks."""
        return [] if self._refusal(self._try_clock) else _shared_clocks(self.gpus)

    def apply(self, settings: Settings) -> None:
        """What `settings` does not name goes back to how it was found."""
        self._control.check()
        if (mhz := self._clock_mhz(settings)) != self.clock_mhz:
            self.clock_mhz = mhz
            for gpu in self.gpus:
                self._control.set_clock(gpu, mhz)
        for gpu in self.gpus:
            if (watts := _limit_w(gpu, settings)) != self._limits_w.get(gpu):
                self._limits_w[gpu] = watts
                self._control.set_limit(gpu, watts or gpu.limit_w or 0)
                self._read_back(gpu, watts or _most_w(gpu))

    def flags(self, window: WindowRow, spans: Spans, sensor: Sensor) -> set[str]:
        """`sensor` is the GPUs'. Raises if the settings may not have held through the window."""
        self._control.check()
        flags: set[str] = set()
        if window["kind"] != "work":
            return flags
        if limits_w := [watts for watts in self._limits_w.values() if watts]:
            rails = next(iter(sensor.boundaries.values()))
            drawn = [spans.get((sensor.meter, rail), Span()) for rail in rails]
            if all(span.max_w < REACHED * min(limits_w) for span in drawn):
                flags.add("limit_not_reached")
            if any(span.joules > EXCEEDED * max(limits_w) * span.covered_s for span in drawn):
                flags.add("limit_exceeded")
        if self.clock_mhz and window.get("clock_mhz"):
            excess = window["clock_mhz"] / self.clock_mhz - 1
            # Under an arrival rate, a GPU rests between requests.
            if excess > CLOCK_SLACK or (window["batch"] and excess < -CLOCK_SLACK):
                flags.add("clock_not_held")
        return flags

    def close(self) -> None:
        self._control.close()

    def _clock_mhz(self, settings: Settings) -> int | None:
        if not (wanted := settings.gpu_clock) or not (clocks := _shared_clocks(self.gpus)):
            return None
        if not clocks[0] <= wanted <= clocks[-1]:
            raise UsageError(
                f"--gpu-clock {wanted} is out of range for {self.gpus[0].title}.",
                f"Give {clocks[0]} to {clocks[-1]} MHz.",
            )
        if (mhz := max(clock for clock in clocks if clock <= wanted)) != wanted:
            self._say(f"The GPU has no clock of {wanted} MHz. Taking the next below, {mhz} MHz.")
        return mhz

    def _refusal(self, trial: Callable[[Gpu], None]) -> Unsupported | None:
        """Only setting a value shows whether it can be set."""
        if trial not in self._refusals:
            self._refusals[trial] = None
            try:
                for gpu in self.gpus:
                    trial(gpu)
            except Unsupported as error:
                self._refusals[trial] = error
            except EnergyError as error:
                raise EnergyError(error.cause, f"{error.remedy} {self._ranges()}") from None
        return self._refusals[trial]

    def _try_limit(self, gpu: Gpu) -> None:
        if not gpu.limit_w:
            raise Unsupported(f"The power limit of {gpu.title} cannot be set.")
        self._control.set_limit(gpu, gpu.limit_w)

    def _try_clock(self, gpu: Gpu) -> None:
        if not _shared_clocks(self.gpus):
            raise Unsupported(f"The clock of {gpu.title} cannot be set.")
        self._control.set_clock(gpu, gpu.clocks_mhz[-1])
        self._control.set_clock(gpu, None)

    def _ranges(self) -> str:
        gpu, clocks = self.gpus[0], _shared_clocks(self.gpus)
        ranges = [_watts_text(gpu)] if gpu.limit_w else []
        ranges += [f"{clocks[0]} to {clocks[-1]} MHz"] if clocks else []
        return f"The range is {', and '.join(ranges)}."

    def _read_back(self, gpu: Gpu, watts: float) -> None:
        deadline_s = perf_counter() + READ_BACK_S
        while abs((enforced_w := self._control.enforced_w(gpu)) - watts) >= 1:
            if perf_counter() > deadline_s:
                refusal = self._refusals[self._try_limit] = Unsupported(
                    f"{gpu.title} was set to {watts:g} W, but reports a limit of {enforced_w:g} W.",
                    "Try --gpu-clock.",
                )
                raise refusal
            sleep(0.05)


def meter_of_gpus(recorder: Recorder) -> Meter:
    if meter := next((meter for meter in recorder.meters if meter.gpu_ids()), None):
        return meter
    raise UsageError(
        "A power limit or clock applies to the measured GPUs, and no such GPU is measured.",
        "Use an NVIDIA or AMD GPU in this machine, with `--meter nvml` or `hwmon`.",
    )


def check_alone(recorder: Recorder) -> None:
    deadline_s = perf_counter() + REST_S
    while recorder.has_other_users():
        if perf_counter() > deadline_s:
            raise EnergyError(
                "Another program uses the GPU, and a limit or clock would slow it too.",
                "Stop it first, or choose another GPU.",
            )
        sleep(0.2)


def _limit_w(gpu: Gpu, settings: Settings) -> float | None:
    if not (text := settings.power_limit) or not gpu.limit_w:
        return None
    number, most_w = float(text.rstrip("%")), _most_w(gpu)
    watts = number
    if text.endswith("%"):
        watts = most_w if number == 100 else round(number * most_w / 100)
    if not gpu.least_w <= watts <= most_w:
        raise UsageError(
            f"--power-limit {text} is out of range for {gpu.title}.",
            f"Give {_watts_text(gpu)}, or {ceil(100 * gpu.least_w / most_w)}% to 100%. "
            "Its present limit is never raised.",
        )
    return watts


def _most_w(gpu: Gpu) -> float:
    return min(filter(None, (gpu.limit_w, gpu.enforced_w)), default=0)


def _watts_text(gpu: Gpu) -> str:
    return f"{count(gpu.least_w)} to {count(_most_w(gpu))} W"


def _shared_clocks(gpus: Collection[Gpu]) -> list[int]:
    return sorted(set.intersection(*(set(gpu.clocks_mhz) for gpu in gpus)))
