"""A simulated server of known terms under random traffic, and what others would record of it."""

import subprocess
from dataclasses import dataclass

import numpy as np
import pandas as pd

TRUE = {"idle_w": 100.0, "j_per_step": 2.0, "j_per_output_token": 0.04, "j_per_prompt_token": 0.015}
STEP_S, SEQUENCE_S, PROMPT_S = 0.02, 0.0002, 0.00006
_NAMES = ["seconds", "joules", "steps", "output_tokens", "prompt_tokens", "booked", "running"]


def j_per_token(batch, prompts_per_token):
    """While the server works."""
    seconds = STEP_S / batch + SEQUENCE_S + PROMPT_S * prompts_per_token
    tokens = TRUE["j_per_output_token"] + TRUE["j_per_prompt_token"] * prompts_per_token
    return TRUE["idle_w"] * seconds + TRUE["j_per_step"] / batch + tokens


@dataclass
class Traffic:
    """`table` has the running totals at the end of each step and pause."""

    table: pd.DataFrame
    rng: np.random.Generator

    def at(self, time_s):
        rows = self.table.iloc[np.searchsorted(self.table["seconds"], time_s, "right") - 1]
        return rows.assign(seconds=time_s, joules=self.joules(time_s)).reset_index(drop=True)

    def joules(self, time_s):
        before_j = TRUE["idle_w"] * np.minimum(time_s, 0)
        return np.interp(time_s, self.table["seconds"], self.table["joules"]) + before_j

    def log(self, period_s=1.0, lag_s=0.1, noise=0.01):
        """With the watts of NVML: the mean of a second, which ended `lag_s` ago."""
        time_s = np.arange(0, self.table["seconds"].iloc[-1], period_s)
        watts = self.joules(time_s - lag_s) - self.joules(time_s - lag_s - 1)
        watts *= 1 + noise * self.rng.standard_normal(len(time_s))
        return self.at(time_s).drop(columns=["joules", "booked"]).assign(watts=watts.round(2))


def traffic(seconds=600, seed=0, rates=(0, 0.3, 1, 4, 8), phase_s=20, steady=0, wander=0.01):
    """Each phase has one of these arrival rates. With `steady`, that many requests run instead
    whenever the rate is above 0. The work's energy wanders by a share, as with temperature.
    """
    rng, now_s, ends, made = np.random.default_rng(seed), 0.0, [], []
    phases = np.concatenate([rng.permutation(rates) for _ in range(int(seconds / phase_s) + 1)])
    arrivals = [
        (i + share) * phase_s
        for i, rate in enumerate(phases[: int(seconds / phase_s) + 1])
        for share in sorted(rng.random(rng.poisson(rate * phase_s)))
    ][::-1]
    gains = 1 + wander * np.convolve(rng.standard_normal(seconds + 40), np.ones(10) / 10**0.5)
    rows, step = [(0.0, 0.0, 0, 0, 0, 0, 0)], 0
    while now_s < seconds:
        new = max(steady - len(ends), 0) if phases[int(now_s / phase_s)] else 0
        while arrivals and arrivals[-1] <= now_s:
            new += arrivals.pop() >= 0 and not steady
        if steady and not phases[int(now_s / phase_s)]:
            ends, made = [], []
        lengths = rng.integers(20, 300, new).tolist() if new else []
        ends, made = ends + [step + length for length in lengths], made + lengths
        prompts = int(rng.lognormal(5.5, 0.9, new).clip(1, 4000).sum()) if new else 0
        if not (batch := len(ends)):
            wait_s = min(arrivals[-1] - now_s if arrivals else 1, 0.5) + 1e-6
            rows[-1] = (*rows[-1][:-1], 0)
            rows.append((wait_s, TRUE["idle_w"] * wait_s, 0, 0, 0, 0, 0))
            now_s += wait_s
            continue
        took_s, step = STEP_S + SEQUENCE_S * batch + PROMPT_S * prompts, step + 1
        work_j = TRUE["j_per_step"] + TRUE["j_per_output_token"] * batch
        work_j = (work_j + TRUE["j_per_prompt_token"] * prompts) * gains[int(now_s) + 10]
        booked = 0
        if step in ends:
            booked = sum(n for n, end in zip(made, ends, strict=True) if end == step)
            made = [n for n, end in zip(made, ends, strict=True) if end > step]
            ends = [end for end in ends if end > step]
        rows[-1] = (*rows[-1][:-1], batch)
        rows.append(
            (took_s, TRUE["idle_w"] * took_s + work_j, 1, batch, prompts, booked, len(ends))
        )
        now_s += took_s
    table = pd.DataFrame(rows, columns=_NAMES)
    return Traffic(table.cumsum().assign(running=table["running"]), rng)


def server_series(rows, labels, engine="vllm"):
    """By metric and labels, the values at the times of these rows."""
    if engine == "vllm":
        values = {
            "vllm:generation_tokens_total": rows["output_tokens"],
            "vllm:prompt_tokens_total": rows["prompt_tokens"],
            "vllm:iteration_tokens_total_count": rows["steps"],
            "vllm:num_requests_running": rows["running"],
        }
    else:
        values = {
            "llamacpp:tokens_predicted_total": rows["booked"],
            "llamacpp:prompt_tokens_total": rows["prompt_tokens"],
            "llamacpp:n_decode_total": rows["steps"],
            "llamacpp:n_busy_slots_per_decode": rows["output_tokens"] / rows["steps"].clip(1),
            "llamacpp:requests_processing": rows["running"],
        }
    return [(name, labels, rows["seconds"], one) for name, one in values.items()]


def gpu_series(joules, time_s, labels, update_s, counter=True):
    """As dcgm-exporter gives them: read every `update_s`, however often it is scraped."""
    read_s = time_s // update_s * update_s
    labels = {"modelName": "Simulated GPU"} | labels
    series = [("DCGM_FI_DEV_POWER_USAGE", labels, time_s, joules(read_s) - joules(read_s - 1))]
    energy = "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION", labels, time_s, 1e9 + 1000 * joules(read_s)
    return [*series, energy] if counter else series


def backfill(series, folder, start_s):
    """Store the series as blocks of Prometheus. NaN is a missed scrape."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "series.txt").open("w") as file:
        for name, labels, time_s, values in sorted(series, key=lambda one: one[0]):
            head = name + "{" + ",".join(f'{key}="{text}"' for key, text in labels.items()) + "}"
            points = zip(np.asarray(time_s).tolist(), np.asarray(values).tolist(), strict=True)
            file.writelines(f"{head} {v:.12g} {start_s + t:.3f}\n" for t, v in points if v == v)
        file.write("# EOF\n")
    command = ["promtool", "tsdb", "create-blocks-from", "openmetrics", "--max-block-duration=60h"]
    subprocess.run(
        [*command, folder / "series.txt", folder / "data"], check=True, capture_output=True
    )
    (folder / "series.txt").unlink()
    (folder / "config.yml").write_text("{}")
    return [
        "prometheus",
        f"--config.file={folder / 'config.yml'}",
        f"--storage.tsdb.path={folder / 'data'}",
        "--web.listen-address=127.0.0.1:{port}",
    ]
