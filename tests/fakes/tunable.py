"""Simulated GPUs whose power and speed follow their limit and clock, with their true best setting.

A step takes the time of its memory traffic or of its arithmetic, with a rounded knee between the
two. Only the arithmetic slows with the clock. Its power goes with the clock and the square of the
voltage, which stops falling at `knee`. Under a limit, the GPU takes the highest clock that fits.
"""

from dataclasses import dataclass, replace
from functools import cache

LOWEST_MHZ, HIGHEST_MHZ, STEP_MHZ = 210, 1980, 15  # as in nvml.c


@dataclass(frozen=True)
class Gpu:
    limit_w: float
    least_w: float
    fixed_w: float
    memory_w: float  # at full bandwidth
    core_w: float  # at the highest clock, when never waiting
    compute: float  # the arithmetic's time at that clock and batch 1, as a share of the memory's
    knee: float = 0.6
    least_volts: float = 0.68
    limits: bool = True  # it lets its limit be set

    @property
    def quirks(self):
        return {"settable": 1, "limit_w": self.limit_w, "least_w": self.least_w} | {
            "limits": int(self.limits)
        }

    def _at_clock(self, batch, share):
        arithmetic = self.compute * (1 + (batch - 1) / 40) / share
        time = (1 + arithmetic**4) ** 0.25
        volts = max(1 - (1 - self.least_volts) * (1 - share) / (1 - self.knee), self.least_volts)
        core_w = self.core_w * share * volts**2 * (0.5 + 0.5 * arithmetic / time)
        return 0.025 * time, self.fixed_w + self.memory_w / time + core_w

    @cache  # noqa: B019
    def at(self, batch, limit_w, clock_mhz=0):
        """The seconds of a step, and the watts."""
        low, high = LOWEST_MHZ / HIGHEST_MHZ, (clock_mhz or HIGHEST_MHZ) / HIGHEST_MHZ
        if self._at_clock(batch, high)[1] <= limit_w:
            return self._at_clock(batch, high)
        for _ in range(30):
            middle = (low + high) / 2
            fits = self._at_clock(batch, middle)[1] <= limit_w
            low, high = (middle, high) if fits else (low, middle)
        return self._at_clock(batch, low)

    def effect(self, batch, limit_w, clock_mhz=0):
        """The true saving and slowdown, in percent."""
        (was_s, was_w), (step_s, watts) = (
            self.at(batch, self.limit_w),
            self.at(batch, limit_w, clock_mhz),
        )
        return 100 * (1 - step_s * watts / (was_s * was_w)), 100 * (1 - was_s / step_s)

    def best_saving_pct(self, batch, max_slowdown_pct=10):
        """Of every limit and clock that it takes."""
        limits = range(round(self.least_w), round(self.limit_w)) if self.limits else ()
        clocks = range(LOWEST_MHZ, HIGHEST_MHZ + 1, STEP_MHZ)
        settings = [(w, 0) for w in limits] + [(self.limit_w, mhz) for mhz in clocks]
        effects = (self.effect(batch, *setting) for setting in settings)
        return max(saving for saving, slowdown in effects if slowdown <= max_slowdown_pct)


DATACENTER = Gpu(700, 200, fixed_w=110, memory_w=110, core_w=310, compute=0.5)
GPUS = {
    "datacenter": DATACENTER,  # it draws far less than its limit
    "desktop": Gpu(350, 100, fixed_w=70, memory_w=110, core_w=260, compute=0.7),  # it is at it
    "compute-bound": Gpu(450, 150, fixed_w=50, memory_w=60, core_w=330, compute=2.0),
    # Its cheapest setting is well within the slowdown.
    "early minimum": Gpu(370, 100, 120, 90, 150, compute=0.55, knee=0.85, least_volts=0.8),
    "limits never act": replace(DATACENTER, least_w=560),
    "laptop": Gpu(115, 35, fixed_w=15, memory_w=25, core_w=80, compute=0.55, limits=False),
    # Power falls exactly as speed does.
    "flat": Gpu(400, 100, fixed_w=0, memory_w=380, core_w=0, compute=0.9),
}
