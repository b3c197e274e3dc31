"""`scripts/check-gpu`, every step of it, on the simulated GPU and driver."""

import os
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest
import torch

ROOT = Path(__file__).parents[3]
QUICK = ("--window", "0.05", "--repeats", "1", "--new-tokens", "2", "--batch", "1,2")
QUICK += ("--warm-up", "1", "--meter", "nvml")  # the simulated power does not follow this work


def check_gpu(env, programs=()):
    """Gives the exit status, and the verdict of each step. Only these engines are on PATH."""
    tools = Path("bin").resolve()
    tools.mkdir()
    for name in ("bash", "cat", "dirname", "grep", "mkdir", "mktemp", "rm", "tee", "timeout"):
        (tools / name).symlink_to(shutil.which(name))
    for program in map(Path, programs):
        (tools / program.name).symlink_to(program)
    env = os.environ | {"PYTHON": sys.executable, "PATH": str(tools)} | env
    done = subprocess.run([ROOT / "scripts/check-gpu", "out", *QUICK], env=env)
    lines = [line.split() for line in Path("out/report.txt").read_text().splitlines()]
    return done.returncode, {name.rstrip(":"): verdict for verdict, name, *_ in lines}


@pytest.mark.parametrize(
    ("free_gb", "gb_s", "shape"),
    [
        (78, 3000, "llama-3.1-8b"),
        (23, 250, "qwen2.5-1.5b"),
        (11, 900, "qwen2.5-1.5b"),
        (3, 100, "qwen2.5-0.5b"),
    ],
)
def test_the_shape_suits_the_bandwidth_as_well_as_the_memory(monkeypatch, free_gb, gb_s, shape):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    gpu_speed = import_module("gpu_speed")
    assert gpu_speed.shape_for(1e9 * free_gb, gb_s) == f"random:{shape}"


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="simulates the GPU")
def test_every_step_runs_and_one_that_fails_stops_no_other(driver, checkpoint):
    Path("vllm").write_text("#!/bin/sh\nexit 1\n")
    Path("vllm").chmod(0o755)
    site = f"{ROOT / 'tests/fakes/gpu_site'}{os.pathsep}{os.environ['PYTHONPATH']}"
    model = checkpoint("llama", intermediate_size=128, max_position_embeddings=4200)
    env = driver() | {"PYTHONPATH": site, "SHAPE": model, "VLLM_MODEL": model}
    env["COUNTER_SECONDS"] = "0.5"
    status, verdicts = check_gpu(env, [Path("vllm").resolve()])
    passing = ("install", "doctor", "shape", "tests", "torch", "torch-4bit", "torch-4096")
    expected = dict.fromkeys((*passing, "speed", "counter"), "ok")
    assert (status, verdicts) == (1, expected | {"llama.cpp": "skipped", "vllm": "FAILED"})
    rows = {
        path.parent.name: pd.read_csv(path).iloc[0]
        for path in Path().glob("out/runs/*/results.csv")
    }
    assert rows["torch"]["engine"] == "torch/tuned+graph+flash"
    assert (rows["torch-4bit"]["precision"], rows["torch-4096"]["prompt_tokens"]) == ("4bit", 4096)
