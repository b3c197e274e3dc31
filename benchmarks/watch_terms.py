"""How well a watch finds the terms of a SIMULATED server, and its errors on three real traces."""

import os
import tempfile
from pathlib import Path

import numpy as np
import simulated  # noqa: F401 (finds the fakes)

from energy.readers.logs.options import LogOptions
from energy.results.rows import first_known
from energy.watch.cost_model import TERMS
from energy.watch.log import read_traffic
from energy.watch.usage import Usage, analyse
from fakes.traffic import TRUE, j_per_token, traffic

RUNS = 100
# With the idle power that their source gives, where the trace has no pause.
TRACES = {"h100_dense": None, "a100_bursty": None, "a100_prefix_cache": 85.7}


def usage_of(log: Path, power: Path | None = None, idle_w: float | None = None) -> Usage:
    return analyse(read_traffic(log, power, LogOptions()), "", idle_w).usages[0]


def simulation(seconds: int, log: Path) -> None:
    errors = {name: [] for name in ("joules", *TRUE, "rows", "predicted rows")}
    for seed in range(RUNS):
        served = traffic(seconds, seed)
        table = served.log(lag_s=served.rng.uniform(0, 0.5))
        table.to_csv(log, index=False)
        usage = usage_of(log)
        found = {TERMS[name]: term for name, term in usage.model.terms.items()}
        for name, (value, low, high) in (found | {"idle_w": usage.idle_w}).items():
            errors[name].append((value / TRUE[name] - 1, low <= TRUE[name] <= high))
        errors["joules"].append((usage.totals.joules / served.joules(len(table) - 1) - 1, np.nan))
        for row in usage.rows:
            mix = usage.totals.prompt_tokens / usage.totals.output_tokens
            true = j_per_token(first_known(row["achieved_batch"], row["batch"]), mix)
            held = row["j_per_token_lo"] <= true <= row["j_per_token_hi"]
            kind = "predicted rows" if "predicted" in row["flags"] else "rows"
            errors[kind].append((row["j_per_token"] / true - 1, held))
    print(f"{RUNS} records of {seconds} s:")
    for name, pairs in errors.items():
        off, held = np.array(pairs, float).reshape(-1, 2).T
        if len(off):
            print(
                f"  {name:19} given {len(off):4}, off by {np.median(abs(off)):5.1%} at the median "
                f"and {abs(off).max():5.1%} at worst"
                + ("" if name == "joules" else f"; in the interval {held.mean():.0%}")
            )


def traces(folder: Path) -> None:
    for name, idle_w in TRACES.items():
        for power in (None, *folder.glob(f"{name}.power4hz.csv")):
            model = usage_of(folder / f"{name}.csv", power, idle_w).model
            terms = ", ".join(f"{TERMS[n]} {term.value:.3g}" for n, term in model.terms.items())
            print(
                f"{name}{' at 4 Hz' if power else ''}: held out {model.held_out_pct:.1f}%, "
                f"constant watts {model.constant_watts_pct:.1f}%, "
                f"constant J/token {model.constant_j_per_token_pct:.0f}%; {terms or 'no term'}"
            )


if __name__ == "__main__":
    if corpus := os.environ.get("ENERGY_CORPUS"):
        traces(Path(corpus, "traffic"))
    with tempfile.TemporaryDirectory() as scratch:
        for length_s in (120, 600, 3600):
            simulation(length_s, Path(scratch, "log.csv"))
