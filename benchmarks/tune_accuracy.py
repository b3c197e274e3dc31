"""How near `energy tune` comes to the best setting, on simulated GPUs and on published sweeps.

    python benchmarks/tune_accuracy.py [TRIALS [FIRST_SEED]]

Targets: the winner's true saving is within 2 points of the best of all limits and clocks, its true
slowdown passes the one allowed by no more than its interval, and 8 settings or fewer are
measured. Replayed on a published sweep, the search lands within 3 points of that sweep's best.

A simulated tune is the whole command on a simulated clock, with the real guard. Each visit's speed
and power vary by 0.4%, and the GPU slows by 0.2% a minute. tests/fakes/tunable.py has the GPUs.
"""

import logging
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from functools import partial
from itertools import count

import pandas as pd
from simulated import nvml

from fakes.tunable import GPUS
from fakes.tunable_world import published_by_limit, replay, tunable_world

TRIALS = 20
# The batch sizes and the slowdown allowed, with the divisor of their trials
CASES = {("1", 10): 1, ("1", 5): 2, ("1,32", 10): 2, ("1,32", 5): 4, ("1..8", 10): 5}


def one(driver, gpu, case, seed):
    batch, allowed_pct = case
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        with tunable_world(driver, gpu, seed=seed, drift=0.002) as world:
            tuning = world.tune(allowed_pct, batch=batch)
        rows = []
        for best in map(tuning.best, tuning.starts):
            size, clock_mhz = int(best.row["batch"]), best.changes.get("gpu_clock_mhz", 0)
            limit_w = best.changes.get("power_limit_w", world.gpu.limit_w)
            saving, slowdown = world.gpu.effect(size, limit_w, clock_mhz)
            half = best.slowdown_pct.high - best.slowdown_pct.value
            rows.append(
                {
                    "gpu": gpu,
                    "batches": batch,
                    "allowed": allowed_pct,
                    "miss": world.gpu.best_saving_pct(size, allowed_pct) - saving,
                    "too_slow": slowdown > tuning.max_slowdown_pct + half,
                    "covered": best.saving_pct.low <= saving <= best.saving_pct.high,
                    "gain": bool(best.changes),
                    "settings": len(set(world.visits)),
                    "minutes": (world.now() - world.began_s) / 60,
                }
            )
        return rows


def summary(rows, *keys):
    return rows.groupby(list(keys), sort=False).agg(
        winners=("miss", "size"),
        median_miss=("miss", "median"),
        worst_miss=("miss", "max"),
        over_2=("miss", lambda misses: (misses > 2).sum()),
        too_slow=("too_slow", "sum"),
        gains=("gain", "sum"),
        covered=("covered", "sum"),
        most_settings=("settings", "max"),
        minutes=("minutes", "median"),
    )


if __name__ == "__main__":
    replayed = [
        {
            "miss": published.best(start).saving_pct.value - found.best(start).saving_pct.value,
            "settings": 1 + len(found.trials_at(start)),
        }
        for _, published in published_by_limit()
        for found in [replay(published)]
        for start in published.starts
    ]
    print(f"{len(replayed)} published curves, at worst:", pd.DataFrame(replayed).max().to_dict())
    trials, seed = (*map(int, sys.argv[1:]), 0)[:2] if sys.argv[1:] else (TRIALS, 0)
    cases = [(gpu, case) for gpu in GPUS for case in CASES for _ in range(trials // CASES[case])]
    pool = ProcessPoolExecutor(2, initializer=logging.disable)
    with tempfile.TemporaryDirectory() as folder, pool:
        each = pool.map(partial(one, nvml.build(folder)), *zip(*cases, strict=True), count(seed))
        table = pd.DataFrame([row for rows in each for row in rows])
    print(summary(table, "gpu").round(2).to_string())
    print(summary(table[table["gpu"] != "flat"], "batches", "allowed").round(2).to_string())
