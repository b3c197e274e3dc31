"""How long the gate leaves a simulated device empty between segments, under vLLM's real
asynchronous scheduler, and how much of that it counts.

ENERGY_VLLM=/path/to/bin/vllm python benchmarks/vllm_gate.py

With room for two segments the next one starts during the last step. Without, it must wait.
"""

import os
from statistics import median

import simulated  # noqa: F401 (puts the tests' stand-ins on the path)

from fakes.async_gate import simulate

STEP_S = {8: 0.007, 256: 0.025, 1024: 0.08}  # roughly an 8B model's on a large GPU
STEPS, SEGMENTS = 8, 12


def main() -> None:
    cases = [
        {"batch": b, "room": b * times, "step_s": step_s, "steps": STEPS, "segments": SEGMENTS}
        for b, step_s in STEP_S.items()
        for times in (1, 2)
    ]
    print("Simulated device. Median ms between two segments:\nbatch  room   empty  counted")
    for case, found in zip(cases, simulate(os.environ["ENERGY_VLLM"], cases), strict=True):
        empty = median(step["idle_s"] for step in found.steps[STEPS::STEPS])
        counted = [end - start for start, end in found.idle]
        counted += [0] * (SEGMENTS - 1 - len(counted))
        print(f"{case['batch']:5} {case['room']:5} {1e3 * empty:7.1f} {1e3 * median(counted):8.1f}")


if __name__ == "__main__":
    main()
