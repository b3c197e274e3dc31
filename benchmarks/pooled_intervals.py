"""How often the intervals of `energy table` hold the truth, in a seeded simulation.

Each run is off by 5%, each of its batch sizes by another 2%, and each round by another 1%.
"""

import numpy as np
import pandas as pd

from energy.analysis import table

TRUTH = {("bf16", 1): 1.0, ("bf16", 8): 0.2, ("int4", 1): 0.5, ("int4", 8): 0.15}
OF_RUN, OF_LOAD, OF_ROUND, ROUNDS = 0.05, 0.02, 0.01, 3


def with_interval(name, rounds):
    half = 4.303 * rounds.std(ddof=1) / ROUNDS**0.5  # Student's t for 3 rounds
    return {name + end: rounds.mean() + by for end, by in (("", 0), ("_lo", -half), ("_hi", half))}


def simulated(sizes, trials):
    random, rows = np.random.default_rng(18), []
    for trial in range(trials):
        for precision, size in zip(("bf16", "int4"), sizes, strict=True):
            for copy in range(size):
                run = {"run_id": f"{trial}-{precision}-{copy}", "model": f"m{trial}"}
                run |= {"precision": precision, "repeats": ROUNDS}
                of_run = random.normal(1, OF_RUN)
                rounds = {
                    batch: TRUTH[precision, batch]
                    * of_run
                    * random.normal(1, OF_LOAD)
                    * random.normal(1, OF_ROUND, ROUNDS)
                    for batch in (1, 8)
                }
                for batch, own in rounds.items():
                    figures = with_interval("j_per_token", own)
                    figures |= with_interval("total_saving_pct", 100 * (1 - own / rounds[1]))
                    rows.append(run | {"batch": batch} | figures)
    return pd.DataFrame(rows)


def coverage(baseline_runs, other_runs, trials):
    runs = simulated((baseline_runs, other_runs), trials)
    across = table(runs, rows="model,precision", where="batch=8", baseline="precision=bf16")
    within = table(runs, rows="model", where="precision=bf16", baseline="batch=1")

    savings = table(
        runs,
        rows="model,precision",
        where="batch=8",
        baseline="precision=bf16",
        value="total_saving_pct",
    )

    def held(cells, name, truth):
        return ((cells[f"{name}_lo"] <= truth) & (truth <= cells[f"{name}_hi"])).mean()

    return {
        "value": held(across[across["precision"] == "bf16"], "value", 0.2),
        "ratio of set-ups": held(across[across["precision"] == "int4"], "ratio", 0.15 / 0.2),
        "ratio of batch sizes": held(within[within["batch"] == 8], "ratio", 0.2),
        "saving": held(savings[savings["precision"] == "bf16"], "value", 80),
        "difference of savings": held(savings[savings["precision"] == "int4"], "difference", -10),
    }


if __name__ == "__main__":
    trials = 2000
    print(f"Share of {trials} simulated intervals that hold the truth (target: 92 to 98%)")
    for sizes in ((2, 2), (3, 3), (5, 5), (5, 2), (3, 1)):
        shares = ", ".join(f"{n} {share:.1%}" for n, share in coverage(*sizes, trials).items())
        print(f"{sizes[0]} baseline runs, {sizes[1]} of the other set-up: {shares}")
