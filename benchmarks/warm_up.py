"""The error in power of a simulated GPU that starts 5% low and warms with a time constant of 15 s.

Default windows and rounds at one batch size, through the nvml meter on the simulated driver, with
and without the warm-up.
"""

import json
import os
import sys
from pathlib import Path

from simulated import run_on_driver

import energy
from energy.store.folder import read_manifest
from fakes.backend import true_watts

BATCH, TARGET_PCT = 40, 1


def measure(most_s: str) -> None:
    os.environ["FAKE_BACKEND"] = json.dumps({"cold": 0.05, "warms_in_s": 15})
    options = {"meter": "nvml", "batch": BATCH, "window": 5, "repeats": 3, "warm_up": most_s}
    error = energy.run("fake", out="run", **options)["power_w"][0] / true_watts(BATCH) - 1
    spent_s = read_manifest(Path("run")).parts[0].warm_up_s
    print(f"--warm-up {most_s:>2}: {error:+.2%}, after {spent_s:.0f} s of warm-up")


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(sys.argv[1])
    else:
        print(f"Simulated. Target for the default of 90: within {TARGET_PCT}%")
        for most_s in (0, 90):
            print(run_on_driver(__file__, most_s, watts=10), end="", flush=True)
