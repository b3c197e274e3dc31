"""A day of 1,000 SIMULATED GPUs, each with a server of its own, read from a real Prometheus."""

import json
import subprocess
import sys
import tempfile
import urllib.request
from contextlib import suppress
from pathlib import Path
from time import perf_counter, sleep, time

import numpy as np
import simulated  # noqa: F401 (finds the fakes)

from fakes.openai_server import free_port
from fakes.traffic import TRUE, backfill, gpu_series, server_series, traffic

GPUS, MODELS, DAY_S, SCRAPE_S, UPDATE_S = 1000, 4, 86400, 15, 30


def cluster() -> tuple[list, float]:
    """Its series, and its true J/token. Servers repeat a few days of traffic from other hours."""
    days = [traffic(DAY_S + 7200, seed, (0, 0.1, 0.5, 2, 6), phase_s=600) for seed in range(2)]
    series, joules, tokens = [], 0.0, 0.0
    for i in range(GPUS):
        day, shift_s = days[i % 2], 7.0 * i
        time_s = np.arange(0, DAY_S, SCRAPE_S) + i % SCRAPE_S
        rows = day.at(time_s + shift_s).assign(seconds=time_s)
        pod = {"namespace": "llm", "pod": f"server-{i}"}
        series += server_series(
            rows, pod | {"instance": f"s{i}:8000", "model_name": f"m{i % MODELS}"}
        )
        gpu = pod | {"UUID": f"GPU-{i}", "gpu": i % 8, "Hostname": f"node{i // 8}"}
        series += gpu_series(lambda t, d=day, s=shift_s: d.joules(t + s), time_s, gpu, UPDATE_S)
        joules += np.ptp(rows["joules"])
        tokens += np.ptp(rows["output_tokens"])
    return series, joules / tokens


def main(folder: Path) -> None:
    series, true_j = cluster()
    command = backfill(series, folder, start_s := round(time()) - DAY_S - 600)
    del series
    url = f"http://127.0.0.1:{free_port()}"
    words = [word.replace("{port}", url.rpartition(":")[2]) for word in command]
    with subprocess.Popen(words, stderr=subprocess.DEVNULL) as prometheus:
        try:
            for _ in range(600):
                with suppress(OSError), urllib.request.urlopen(f"{url}/-/ready"):
                    break
                sleep(0.2)
            options = ["--prometheus", url, "--since", str(start_s), "--format", "json"]
            began_s = perf_counter()
            output = subprocess.check_output(
                [sys.executable, "-m", "energy", "watch", *options], cwd=folder
            )
            seconds = perf_counter() - began_s
        finally:
            prometheus.kill()
    found = json.loads(output)
    print(f"{seconds:.0f} s, with its page (target: under 60 s)")
    print(f"J/token is off by {found['j_per_token'] / true_j - 1:+.2%}; gaps: {found['gaps']}")
    for name, true in TRUE.items():
        models = [one["cost_model"] for one in found["setups"] if one["cost_model"][name]]
        errors = " ".join(f"{model[name] / true - 1:+.1%}" for model in models)
        held = sum(model[f"{name}_lo"] <= true <= model[f"{name}_hi"] for model in models)
        print(f"{name}: given for {len(models)} of {MODELS} models {errors}; in {held} intervals")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
