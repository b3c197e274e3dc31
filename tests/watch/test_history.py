"""`energy watch --prometheus`, on a real Prometheus that holds two hours of a simulated cluster."""

import json
import shutil
from functools import cache
from pathlib import Path
from time import time
from types import SimpleNamespace

import numpy as np
import pytest
from pytest import approx

from energy_backends.feeds import stored
from fakes.traffic import TRUE, backfill, gpu_series, server_series, traffic

pytestmark = pytest.mark.slow

SECONDS, SCRAPE_S, UPDATE_S = 7200, 15, 30
TIME_S = np.arange(0, SECONDS, SCRAPE_S)
START_S = round(time()) - SECONDS - 300
HALF = TIME_S >= SECONDS / 2


@cache
def served(seed):
    return traffic(SECONDS, seed, (0, 0.2, 1, 4), phase_s=240)


def server(seed, model, instance, engine="vllm", rows=None, **labels):
    rows = served(seed).at(TIME_S + 4) if rows is None else rows
    named = {"model_name": model} if model else {}
    return server_series(rows, {"job": "llm", "instance": instance, **named, **labels}, engine)


def gpu(joules, host, index=0, counter=True, **labels):
    own = {
        "UUID": f"GPU-{host}-{index}",
        "gpu": index,
        "Hostname": host,
        "instance": f"{host}:9400",
    }
    return gpu_series(joules, TIME_S, own | labels, UPDATE_S, counter)


def share(seed, part=1.0):
    return lambda time_s: part * served(seed).joules(time_s)


def cluster():
    def pod(name):
        return {"pod": "exporter", "exported_pod": name, "exported_namespace": "llm"}

    def own(name):
        return {"pod": name, "namespace": "llm"}

    restarted = served(0).at(TIME_S + 4)
    counts = ["output_tokens", "prompt_tokens", "steps"]
    restarted.loc[HALF, counts] -= restarted.loc[HALF, counts].iloc[0]
    restarted.loc[100:139, counts] = np.nan
    first, second = (served(1).at(TIME_S + 4)[half] for half in (~HALF, HALF))
    return [
        *server(0, "alone", "alone.example.com:8000"),
        *server(0, "alone", "alone.example.com:8000", job="scraped-twice"),
        # Its exporter is replaced halfway.
        *(
            (name, labels | {"version": int(late)}, time_s[late == HALF], values[late == HALF])
            for name, labels, time_s, values in gpu(share(0), "alone")
            for late in (False, True)
        ),
        # Two pods on one node, of which the second also has a worker on another.
        *server(0, "pod-a", "10.0.0.1:8000", **own("a-0")),
        *server(1, "pod-b", "10.0.0.2:8000", **own("b-0")),
        *gpu(share(0), "kube", 0, **pod("a-0")),
        *gpu(share(1, 0.5), "kube", 1, **pod("b-0")),
        *gpu(share(1, 0.5), "kube2", 0, **pod("b-0-1")),
        # Tensor-parallel on two GPUs, beside one that is unused and one that trains.
        *server(0, "parallel", "four:8000"),
        *(s for index in (0, 1) for s in gpu(share(0, 0.5), "four", index)),
        *gpu(lambda time_s: 60.0 * time_s, "four", 2),
        *gpu(lambda time_s: 600.0 * time_s + 300 * np.sin(time_s), "four", 3),
        # Two models on one host, and nothing to say which has which GPU.
        *(s for seed in (0, 1) for s in server(seed, f"crowded-{seed}", f"crowd:800{seed}")),
        *(s for seed in (0, 1) for s in gpu(share(seed), "crowd", seed)),
        *(s for seed in (0, 1) for s in server(seed, "replicas", f"twins:800{seed}")),
        *(s for seed in (0, 1) for s in gpu(share(seed), "twins", seed)),
        *server(0, "restarted", "flaky:8000", rows=restarted),
        *gpu(share(0), "flaky"),
        *server(1, "before", "swap:8000", rows=first),
        *server(1, "after", "swap:8000", rows=second),
        *gpu(share(1), "swap"),
        *server(1, "", "llama:8080", "llama.cpp"),
        *gpu(share(1), "llama"),
        *server(0, "gauged", "old:8000"),
        *gpu(share(0), "old", counter=False),
        *server(0, "sliced", "mig:8000"),
        *gpu(share(0), "mig", GPU_I_ID=1),
        *server(0, "unmetered", "cpu:8000"),
        ("ipmi_dcmi_power_consumption_watts", {"instance": "cpu:9290"}, TIME_S, 500 + TIME_S % 7),
    ]


@pytest.fixture(scope="module")
def prometheus(program, tmp_path_factory):
    if not shutil.which("promtool"):
        pytest.skip("promtool is not on PATH")
    with program(backfill(cluster(), tmp_path_factory.mktemp("past"), START_S), "/-/ready") as url:
        yield url


@pytest.fixture
def history(cli, prometheus):
    def call(*options, since="24h"):
        done = cli("watch", "--prometheus", prometheus, "--since", since, "--format=json", *options)
        found = json.loads(done.stdout) if not done.returncode else {"setups": []}
        models = {setup["model"]: setup for setup in found["setups"]}
        return SimpleNamespace(**vars(done), found=found, models=models)

    return call


def truth(*seeds, start_s=4, end_s=TIME_S[-1] + 4):
    ends = [served(seed).at(np.array([start_s, end_s])).diff().iloc[1] for seed in seeds]
    return sum(one["joules"] for one in ends), sum(one["output_tokens"] for one in ends)


def test_each_model_gets_its_own_gpus_and_what_is_in_doubt_is_left_out(history):
    done = history("--out", "out")
    seeds = {
        "alone": [0],
        "pod-a": [0],
        "pod-b": [1],
        "parallel": [0],
        "replicas": [0, 1],
        None: [1],
    }
    assert set(done.models) == {*seeds, "restarted", "before", "after", "gauged"}
    for model, own in seeds.items():
        joules, tokens = truth(*own)
        assert done.models[model]["joules"] == approx(joules, rel=0.01), model
        assert done.models[model]["output_tokens"] == approx(tokens, rel=0.005), model
    notes = " ".join(done.found["notes"])
    assert "crowded-0: another server ran on the same host" in notes
    assert "unmetered: no GPU is labelled with its pod or host" in notes
    assert "sliced: it runs on a MIG" in notes
    assert "5 of the 17 devices" in notes
    assert done.found["seconds"] == approx(SECONDS, rel=0.01)
    assert set(done.found["cost_model"].values()) == {None}
    assert "sampled_power" in done.models["gauged"]["flags"]
    assert "sampled_power" not in done.models["alone"]["flags"]
    stored_text = "".join(path.read_text() for path in Path("out").glob("*.*"))
    assert not [name for name in ("example.com", "10.0.0", "GPU-", "kube") if name in stored_text]


def test_the_terms_come_through_an_exporter_that_reads_every_30_s(history):
    model = history("--model", "alone").found["cost_model"]
    assert model["idle_w"] == approx(TRUE["idle_w"], rel=0.02)
    assert model["j_per_step"] == approx(TRUE["j_per_step"], rel=0.1)
    for name in (name for name in list(TRUE)[1:] if model[name]):
        assert model[f"{name}_lo"] <= TRUE[name] <= model[f"{name}_hi"]


def test_an_outage_and_a_restart_are_gaps(history):
    found = history("--model", "restarted").found
    assert {gap["cause"] for gap in found["gaps"]} == {"no_counters", "reset"}
    spans = (
        (4, TIME_S[99] + 4),
        (TIME_S[140] + 4, SECONDS / 2 - 11),
        (SECONDS / 2 + 4, SECONDS - 11),
    )
    joules, tokens = np.sum([truth(0, start_s=a, end_s=b) for a, b in spans], axis=0)
    assert found["j_per_token"] == approx(joules / tokens, rel=0.02)
    assert found["seconds"] == approx(SECONDS - 650, abs=100)


def test_a_changed_model_is_a_new_set_up(history):
    models = history().models
    for model, span in (
        ("before", (4, SECONDS / 2 - 11)),
        ("after", (SECONDS / 2 + 4, SECONDS - 11)),
    ):
        joules, tokens = truth(1, start_s=span[0], end_s=span[1])
        assert models[model]["j_per_token"] == approx(joules / tokens, rel=0.02)


@pytest.mark.parametrize("choice", [("--model", "crowded-1"), ("--url", "crowd:8001")])
def test_the_remedy_for_a_crowded_host_gives_its_energy(history, choice):
    refused = history(*choice)
    assert refused.returncode == 1 and "name its GPUs with --gpus" in refused.stderr
    assert history(*choice, "--gpus", "1").found["joules"] == approx(truth(1)[0], rel=0.01)


def test_a_query_gives_any_meter(history):
    found = history("--model", "unmetered", "--query", "ipmi_dcmi_power_consumption_watts").found
    assert found["boundary"] == "wall" and found["joules"] / found["seconds"] == approx(503, abs=1)


def test_pages_and_longer_steps_change_no_total(history, monkeypatch):
    whole = history("--model", "alone").found
    monkeypatch.setattr(stored, "PAGE_TIMES", 37)
    assert history("--model", "alone").found["joules"] == whole["joules"]
    monkeypatch.setattr(stored, "MOST_SAMPLES", 1000)
    coarse = history("--model", "alone").found
    for total in ("joules", "output_tokens", "seconds"):
        assert coarse[total] == approx(whole[total], rel=0.005), total


def test_a_past_gives_one_total_whenever_it_is_read(history):
    totals = set()
    for late_s, days in ((0, 1), (7.3, 1), (22, 1), (131, 1), (282, 1), (45, 30), (260, 400)):
        until = START_S + SECONDS + late_s
        found = history("--model", "alone", "--until", until, since=until - days * 86400).found
        totals.add((found["joules"], found["output_tokens"], found["seconds"]))
    ((joules, tokens, _),) = totals
    assert (joules, tokens) == approx(truth(0), rel=0.005)


def test_since_and_until_cut_the_range(history):
    found = history("--model", "alone", "--until", START_S + 3000, since=START_S + 1000).found
    joules, tokens = truth(0, start_s=994, end_s=2989)
    assert (found["joules"], found["output_tokens"]) == approx((joules, tokens), rel=0.02)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--until", "12h"), "no token counts from vLLM"),
        (("--since", START_S + SECONDS - 10), "no token counts from vLLM"),
        (("--model", "other"), "Choose from"),
        (("--query", "nothing"), "no power for that time from --query"),
        (("--model", "alone", "--gpus", "7"), "lacks some of those GPUs"),
    ],
)
def test_refusals(history, options, words):
    done = history(*options)
    assert done.returncode and words in done.stderr and not Path("runs").exists()
