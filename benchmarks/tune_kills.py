"""End a tune at random moments, in six ways, and check that the GPU's setting is restored.

python benchmarks/tune_kills.py [KILLS] [SEED]

Target: every time. The processes and the guard are real, and the driver is simulated; each of its
setters takes 50 ms, so that some kills fall inside one. Half of the GPUs accept only clocks, and
half of the runs have a process of their own, as under CUDA.
"""

import random
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import sleep

from simulated import nvml

from fakes.kills import ENDINGS, Victim

AT_ONCE = 4


def one(driver, seed):
    rng = random.Random(seed)
    ending, gpu = rng.choice(list(ENDINGS)), rng.choice(["datacenter", "laptop"])
    with tempfile.TemporaryDirectory() as folder:
        victim = Victim(driver, folder, gpu, own_process=rng.random() < 0.5, set_s=0.05)
        victim.wait_until(victim.records)  # before that, it cannot have touched the GPU
        sleep(rng.uniform(0, 10))
        was_lowered, was_running = victim.is_lowered(), victim.process.poll() is None
        if was_running:
            ENDINGS[ending](victim)
        victim.wait()
        raised = [v for kind, _, v in nvml.changes(victim.load) if kind == "L"]
        return Counter(
            {
                (ending, "kills"): was_running,
                (ending, "while lowered"): was_lowered,
                (ending, "restored"): was_running and not victim.is_lowered(),
                (ending, "raised"): max(raised, default=0) > victim.gpu.limit_w,
            }
        )


if __name__ == "__main__":
    kills, seed = (*map(int, sys.argv[1:]), 0)[:2] if sys.argv[1:] else (200, 0)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(AT_ONCE) as pool:
        seeds = (f"{seed} {number}" for number in range(kills))
        counts = sum(pool.map(partial(one, nvml.build(folder)), seeds), Counter())
    names = ("kills", "while lowered", "restored", "raised")
    for ending in ENDINGS:
        print(f"{ending:26}", ", ".join(f"{counts[ending, name]} {name}" for name in names))
    totals = {name: sum(counts[ending, name] for ending in ENDINGS) for name in names}
    print(f"{'In all':26}", ", ".join(f"{totals[name]} {name}" for name in names))
    sys.exit(totals["restored"] < kills or totals["raised"] > 0)
