"""What recording costs: CPU time on the SIMULATED driver, and memory over ten SIMULATED hours."""

import sys
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path
from time import perf_counter, process_time, sleep
from unittest.mock import patch

import psutil
from simulated import run_on_driver

from energy.backend import Backend, Description, Meter, Target, Visit, Window
from energy.metering.meters import recording
from energy.power.sensor import Reading, Sensor
from energy.settings import Settings
from energy.store.manifest import Manifest
from energy.store.writer import RunWriter
from energy.sweep.job import Job, run_job
from energy.sweep.observer import Observer

HOURS = 10


def cpu_share() -> None:
    """The sampler, the threads that collect from it, and writing power.csv."""
    writer = RunWriter(Path(), Manifest("cost", "", {}, {}, {}, "auto"))
    with closing(writer), recording(Target("any"), Settings(meter=("nvml",))) as recorder:
        recorder.sink = partial(writer.add_readings, 1)
        (sampler,) = psutil.Process().children()

        def used_s() -> float:
            return process_time() + sum(sampler.cpu_times()[:2])

        before_s, began_s = used_s(), perf_counter()
        sleep(30)
        share = (used_s() - before_s) / (perf_counter() - began_s)
    print(f"Recording takes {share:.2%} of one core (target: under 1%)")


class Simulation(Meter):
    """An engine and a meter on a clock of their own, with NVML's 40 readings a second."""

    target = Target("cuda")

    def __init__(self) -> None:
        self.now_s = self._read_s = 0.0
        self.memory_mb: dict[int, float] = {}

    def sleep(self, seconds: float) -> None:
        self.now_s += seconds

    def load(self) -> Description:
        return Description({"device": "Simulated"})

    def window(self, visit: Visit) -> Window:
        self.sleep(visit.lead_in_s)
        start_s = visit.edge()
        self.sleep(visit.seconds)
        self.memory_mb[int(self.now_s / 3600) + 1] = psutil.Process().memory_info().rss / 1e6
        return Window(start_s, visit.edge(), 1000 * visit.batch)

    def sensor(self) -> Sensor:
        return Sensor("simulated", {"gpu": ("average",)}, 0.05, 0.1, 1.0)

    def poll(self) -> list[Reading]:
        readings = []
        while self._read_s + 0.05 <= self.now_s:
            self._read_s += 0.05
            watts = 300 + self._read_s % 3
            readings += [Reading(rail, self._read_s, watts) for rail in ("instant", "average")]
        return readings

    def close(self) -> None:
        pass


def memory() -> None:
    world = Simulation()
    backend = Backend(
        "simulated", lambda _: world, str, bool, ("simulated",), {}, frozenset(), {"decode": "none"}
    )
    clock = {"perf_counter": lambda: world.now_s}
    with (
        tempfile.TemporaryDirectory() as folder,
        patch("energy.sweep.choice.find_backend", lambda *_: backend),
        patch("energy.metering.meters.find_meter", lambda _: lambda *_: world),
        patch.multiple("energy.metering.recorder", sleep=world.sleep, PAUSE_S=60, **clock),
        patch.multiple("energy.sweep.runner", **clock),
        patch.multiple("energy.sweep.session", **clock),
    ):
        given = {"backend": "simulated", "window": 30, "repeats": int(HOURS * 3600 / (8 * 31.5))}
        run_job(Job(given, Path(folder)), Observer())
        size_mb = Path(folder, "power.csv").stat().st_size / 1e6
    hourly = " ".join(f"{mb:.0f}" for mb in world.memory_mb.values())
    print(f"{world.now_s / 3600:.1f} hours, {size_mb:.0f} MB of readings. MB of memory by hour:")
    print(f"{hourly} (target: flat)")


if __name__ == "__main__":
    if sys.argv[1:] == ["cpu"]:
        cpu_share()
    else:
        print(run_on_driver(__file__, "cpu"), end="")
        memory()
