"""A SIMULATED month of `energy watch`, a sample a second: its memory, its disk and its report."""

import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from time import perf_counter
from unittest.mock import patch

import numpy as np
import psutil
import simulated  # noqa: F401 (finds the fakes)

from energy.backend import Description, Meter, Target
from energy.metering.recorder import Recorder
from energy.power.sensor import Reading, Sensor
from energy.settings import Settings
from energy.watch.feed import Counts, Served
from energy.watch.live import LiveWatch
from fakes.traffic import traffic

DAYS, CYCLE_S, READINGS = 30, 7200, 5
COUNTERS = ["output_tokens", "prompt_tokens", "steps"]


class Month(Meter):
    """A server's feed and its meter, on a clock of their own. Its traffic repeats."""

    target = Target("cuda", remote=False)
    served = Served(Description({"model": "simulated", "device": "Simulated GPU"}))

    def __init__(self) -> None:
        cycle = traffic(CYCLE_S, phase_s=120)
        rows = cycle.at(np.arange(CYCLE_S + 1.0))
        self.rows, self.now_s, self._polled = rows.to_dict("records"), 0.0, 0
        edges_s = np.arange(CYCLE_S * READINGS + 1) / READINGS
        self.watts = (READINGS * np.diff(cycle.joules(edges_s))).tolist()

    def read(self) -> float:
        return self.now_s

    def settled(self, last: bool) -> list[Counts]:
        cycles, second = divmod(int(self.now_s), CYCLE_S)
        row = self.rows[second]
        values = {name: float(row[name] + cycles * self.rows[-1][name]) for name in COUNTERS}
        values |= {"sequence_steps": values["output_tokens"], "running": float(row["running"])}
        values |= {"cached_tokens": values["prompt_tokens"] // 9, "kv_usage": row["running"] / 97}
        return [Counts(self.now_s, self.served, values)]

    def sensor(self) -> Sensor:
        return Sensor("simulated", {"gpu": ("board",)}, 1 / READINGS)

    def poll(self) -> list[Reading]:
        due, self._polled = (
            range(self._polled, int(self.now_s * READINGS)),
            int(self.now_s * READINGS),
        )
        return [
            Reading("board", (i + 1) / READINGS, self.watts[i % len(self.watts)], 1 / READINGS)
            for i in due
        ]

    def close(self) -> None:
        pass


def main(folder: Path) -> None:
    month, memory_mb = Month(), []
    clock = {"perf_counter": lambda: month.now_s}
    wall = clock | {"time": lambda: 1.8e9 + month.now_s}
    with ExitStack() as stack:
        for patched in (
            patch("energy.watch.live.open_feed", lambda *_: month),
            patch("energy.metering.meters.find_meter", lambda _: lambda *_: month),
            patch.object(Recorder, "_work", lambda _: None),
            patch.multiple("energy.metering.recorder", **wall),
            patch.multiple("energy.watch.power", **wall),
            patch.multiple("energy.watch.live", **clock),
        ):
            stack.enter_context(patched)
        watch = LiveWatch(Settings(meter=("simulated",)), None, None, None, folder, None)
        watcher = watch.start(stack, print, lambda _: None)
        for second in range(1, DAYS * 86400 + 1):
            month.now_s = float(second)
            watcher.tick()
            if second % (3 * 86400) == 0:
                memory_mb.append(psutil.Process().memory_info().rss / 1e6)
    print("MB of memory every third day:", *map(round, memory_mb), "(target: flat)")
    size_mb = sum(path.stat().st_size for path in folder.iterdir()) / 1e6
    print(f"{size_mb / DAYS:.1f} MB of disk a day (target: under 20)")
    for options in ([], ["--html", folder / "month.html"]):
        began_s = perf_counter()
        command = [sys.executable, "-m", "energy", "report", folder, *options]
        subprocess.run(command, check=True, capture_output=True)
        what = "with its page" if options else "as text"
        print(f"The report {what} takes {perf_counter() - began_s:.1f} s (target: under 10)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))
