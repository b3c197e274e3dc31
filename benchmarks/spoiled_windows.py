"""Simulated runs that each meet one spoiling event, at a random moment and for a random time.

    python benchmarks/spoiled_windows.py [TRIALS [EVENT...]]

Targets: every speed, power, idle power and J/token is within 2% of the truth, and under 1% of the
windows that the event did not touch are measured again. tests/fakes/world.py has the machine.
"""

import logging
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from functools import partial

from simulated import nvml

from fakes import pages
from fakes.world import BATCHES, EVENTS, trial

TRIALS = 200


def one(driver, event, seed):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        return trial(driver, event, seed)


def quiet() -> None:
    logging.disable()
    pages.leave_out()


if __name__ == "__main__":
    trials = int(sys.argv[1]) if sys.argv[1:] else TRIALS
    print(f"Simulated, {trials} runs each")
    print(
        "Event                      Spoiled  Worst error  Over 2%  Clean redone  No figure  Stopped"
    )
    with tempfile.TemporaryDirectory() as driver, ProcessPoolExecutor(initializer=quiet) as pool:
        nvml.build(driver)
        for event in sys.argv[2:] or EVENTS:
            runs = list(pool.map(partial(one, driver, event), range(trials)))
            ended = [run for run in runs if not run.refusal]
            worst = [max(run.errors, default=0) for run in runs]
            redone, clean = (sum(getattr(run, n) for run in runs) for n in ("redone", "clean"))
            print(
                f"{event:26} {sum(run.spoiled for run in runs):7} {max(worst):12.2%} "
                f"{sum(error > 0.02 for error in worst):8} {f'{redone} of {clean}':>13} "
                f"{sum(len(BATCHES) - run.rows for run in ended):10} {trials - len(ended):8}",
                flush=True,
            )
            for cause in {run.refusal for run in runs} - {None}:
                print(f"  Stopped: {cause}")
