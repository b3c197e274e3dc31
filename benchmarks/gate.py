"""How often `energy compare --fail-above 5` fails a build, in a seeded simulation.

A start is off by some percent at all its loads, and each of its loads by some more.
"""

from collections import Counter

import numpy as np

from energy.findings.gate import judge
from energy.findings.pooling import mean_row
from energy.results.rows import row_of

LIMIT_PCT = 5
# The standard deviations between starts: shared by the loads, and of each load alone.
USUAL, UNSHARED, NOISY = (0.02, 0.005), (0.0, 0.02), (0.06, 0.06)


def build(random, name, runs, costs, noise):
    """The mean rows of one build, which costs so much at each load."""
    starts = random.normal(1, noise[0], runs)
    rows = []
    for place, cost in enumerate(costs):
        load = row_of({"batch": 2**place, "workload": "decode", "boundary": "gpu", "repeats": 3})
        joules = cost / 2**place * starts * random.normal(1, noise[1], runs)
        rows.append(
            mean_row(
                [load | {"run_id": f"{name}{n}", "j_per_token": j} for n, j in enumerate(joules)]
            )
        )
    return rows


def verdicts(costs, noise=USUAL, runs=3, trials=2000):
    """The share of each verdict, where the old build costs 1 at every load."""
    random = np.random.default_rng(24)
    sides = (("old", [1] * len(costs)), ("new", costs))
    found = Counter(
        judge(*(build(random, name, runs, own, noise) for name, own in sides), LIMIT_PCT).verdict
        for _ in range(trials)
    )
    return {verdict: found[verdict] / trials for verdict in ("pass", "unknown", "fail")}


if __name__ == "__main__":
    print("Targets: at most 5% of unchanged builds fail, and 90% of 10% regressions do.")
    cases = {
        **{f"unchanged, {n} loads": ([1] * n,) for n in (1, 4, 8)},
        "unchanged, 8 loads that vary by 2% each": ([1] * 8, UNSHARED),
        "unchanged, 8 loads, 6% and 6%": ([1] * 8, NOISY),
        "unchanged, 8 loads, 6% and 2%": ([1] * 8, (0.06, 0.02)),
        "unchanged, 8 loads, 6% and 6%, 2 runs a side": ([1] * 8, NOISY, 2),
        **{f"10% more, {n} loads": ([1.1] * n,) for n in (1, 4, 8)},
        "10% more, 8 loads that vary by 2% each": ([1.1] * 8, UNSHARED),
        "10% more at one of 8 loads": ([1] * 7 + [1.1],),
        "10% more at one of 8 loads that vary by 2% each": ([1] * 7 + [1.1], UNSHARED),
    }
    for case, arguments in cases.items():
        print(f"{case}: " + ", ".join(f"{n} {s:.1%}" for n, s in verdicts(*arguments).items()))
