"""Do the 95% intervals hold the truth, when the sweep itself decides when to stop?"""

from collections import defaultdict

import numpy as np
import pandas as pd
import pytest

from energy.results.savings import summarise
from energy.settings import Settings
from energy.sweep.plan import next_step

BATCHES = np.arange(1, 9)
SWEEPS = 1000


def simulate(random, noise, drift, most_rounds):
    """A step costs 1 J, and 0.05 J a sequence. Gives the results, and the mean over the sweep."""
    windows = []
    settings = Settings(max_time=8 * most_rounds)  # a window takes one second

    def results():
        return summarise(pd.DataFrame(windows))

    while step := next_step(settings, windows, 8, results, len(windows), 1):
        batch = step.load.batch
        speed_error, power_error = 1 + noise / np.sqrt(2) * random.standard_normal(2)
        power_w = 100 * (1 + 0.05 * batch) * (1 + drift * len(windows) / 8) * power_error
        speed = 100 * batch * speed_error
        windows.append(
            {
                "kind": "work",
                "round": step.round,
                "batch": batch,
                "tokens_per_s": speed,
                "power_w": power_w,
            }
        )
    energy = (1 / BATCHES + 0.05) * (1 + drift * (len(windows) - 1) / 16)
    return results(), {
        "j_per_token": energy,
        "saving_pct": 100 * (1 - energy[1:] / energy[:-1]),
        "total_saving_pct": 100 * (1 - energy[1:] / energy[0]),
        "marginal_j": np.diff(BATCHES * energy),
    }


@pytest.mark.slow
@pytest.mark.parametrize("most_rounds", [5, 20])  # the default time on CUDA, and a long one
@pytest.mark.parametrize("most_drift", [0, 0.01])
def test_intervals_hold_the_truth(most_drift, most_rounds):
    random = np.random.default_rng(0)
    held = defaultdict(list)
    for _ in range(SWEEPS):
        noise, drift = random.uniform(0.005, 0.03), random.uniform(0, most_drift)
        results, truths = simulate(random, noise, drift, most_rounds)
        for name, truth in truths.items():
            rows = results.iloc[-len(truth) :]
            held[name].append((rows[f"{name}_lo"] <= truth) & (truth <= rows[f"{name}_hi"]))
    for name, hits in held.items():
        by_batch = np.mean(hits, axis=0)
        print(f"{most_drift=} {most_rounds=} {name}: {by_batch.min():.1%} to {by_batch.max():.1%}")
        assert by_batch.min() >= 0.92 and (most_drift or by_batch.max() <= 0.98)


@pytest.mark.slow
def test_power_that_wanders_across_rounds_is_covered_less_often():
    """The limit that the method states: 2% wander, correlated 0.6 from one round to the next."""
    random, held = np.random.default_rng(0), []
    covariance = 0.02**2 * 0.6 ** abs(np.subtract.outer(range(3), range(3)))
    for wander in random.multivariate_normal(np.zeros(3), covariance, SWEEPS):
        table = pd.DataFrame({"batch": 1, "tokens_per_s": 100, "power_w": 100 * (1 + wander)})
        row = summarise(table).iloc[0]
        held.append(row["j_per_token_lo"] <= 1 <= row["j_per_token_hi"])
    print(f"correlated wander: {np.mean(held):.1%}")
    assert 0.78 <= np.mean(held) <= 0.88
