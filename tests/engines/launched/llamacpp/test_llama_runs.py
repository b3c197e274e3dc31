"""Whole runs: the folder, a resume, the meters, and every way of ending."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from time import sleep

import pandas as pd
import psutil
import pytest

import energy.analysis
from energy.flags import split_flags
from energy.store.folder import read_manifest
from energy_backends.engines.launched.llamacpp.engine import LlamaEngine
from fakes import gpu_llama
from fakes.gguf_model import write_tiny

SHORT = ("--new-tokens", 4, "--engine-option", "threads=1", "--out", "run")


def test_a_run_outlives_its_server_and_resumes_only_with_the_same_file(
    cli, llama_server, tiny_gguf, monkeypatch
):
    measure = LlamaEngine.window

    def dying(engine, visit):
        if visit.batch == 2:
            engine.server.log_up_to("stop processing")
            os.kill(engine.server.pids()[0], signal.SIGKILL)
        return measure(engine, visit)

    model = shutil.copy(tiny_gguf, "my model.gguf")
    options = ("--batch", "1,2", "--window", 0.01, "--repeats", 1, "--meter", "none", *SHORT)
    with monkeypatch.context() as patch:
        patch.setattr(LlamaEngine, "window", dying)
        died = cli("run", "--model", model, *options)
    assert died.returncode == 1 and "killed by signal 9. Its log ends:" in died.stderr
    before = Path("run/windows.csv").read_text()
    assert list(energy.load("run")["batch"]) == [1]

    Path("other").mkdir()
    other = write_tiny(Path("other", model), seed=1)
    refused = cli("run", "--resume", "run", "--model", other)
    assert refused.returncode == 1 and "model revision" in refused.stderr

    assert cli("run", "--resume", "run", "--model", model).returncode == 0
    assert Path("run/windows.csv").read_text().startswith(before)
    results = energy.load("run")
    assert list(results["batch"]) == [1, 2]
    named = results.iloc[0][["model", "precision", "engine", "engine_options"]]
    assert list(named) == ["Tiny", "F32", "llama.cpp/cpu", "threads=1"]
    stored = Path("run/run.json").read_text()
    assert str(Path.cwd()) not in stored and llama_server not in stored


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_seals_the_run_and_then_ends_the_server(
    cli, llama_server, tiny_gguf, survivors, monkeypatch, number
):
    measure, members = LlamaEngine.window, []

    def interrupted(engine, visit):
        if visit.batch == 2:
            members.extend(map(psutil.Process, engine.server.pids()))
            signal.raise_signal(number)
        return measure(engine, visit)

    monkeypatch.setattr(LlamaEngine, "window", interrupted)
    cli("run", "--model", tiny_gguf, "--meter", "none", "--batch", "1,2", "--window", 0.01, *SHORT)
    assert members and not survivors(members)
    assert json.loads(Path("run/run.json").read_text())["status"] == "interrupted"
    assert list(energy.load("run")["batch"]) == [1]


@pytest.mark.slow
def test_no_process_is_left_after_sigkill(llama_server, tiny_gguf, survivors):
    command = [sys.executable, "-m", "energy", "run", "--model", tiny_gguf, "--meter", "none"]
    command += ["--batch", 1, "--window", 0.05, "--repeats", 10_000, *SHORT]
    windows = Path("run/windows.csv")
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.DEVNULL) as tool:
        while not (windows.exists() and "work" in windows.read_text()):
            assert tool.poll() is None
            sleep(0.05)
        members = psutil.Process(tool.pid).children(recursive=True)
        assert "llama-server" in [member.name() for member in members]
        tool.kill()
    assert not survivors(members)
    assert json.loads(Path("run/run.json").read_text())["status"] == "running"
    assert len(energy.load("run")) >= 1


@pytest.mark.slow
def test_the_estimate_counts_the_server(llama_server, tiny_gguf, monkeypatch):
    cpu_s = []
    measure = LlamaEngine.window

    def timed(engine, visit):
        server, edge = psutil.Process(engine.server.pids()[0]), visit.edge

        def noting():
            cpu_s.append(sum(server.cpu_times()[:2]))
            return edge()

        return measure(engine, replace(visit, edge=noting))

    monkeypatch.setattr(LlamaEngine, "window", timed)
    options = {"batch": 8, "window": 1, "repeats": 1, "engine_option": {"threads": 1}}
    row = energy.run(model=tiny_gguf, meter="estimate", out="run", **options).iloc[0]
    tokens = pd.read_csv("run/windows.csv")["tokens"].sum()
    assert row["j_per_token"] * tokens > 0.7 * 3.5 * (cpu_s[1] - cpu_s[0]) > 0


@pytest.mark.slow
def test_energy_per_token_is_within_half_a_percent_on_the_simulated_driver(
    cli, driver_here, gpu_build, tiny_gguf, tmp_path
):
    watts = {"1": 100, "2": 130, "4": 170}
    program = gpu_build(watts=watts)
    options = ("--batch", "1,2,4", "--window", 1, "--repeats", 1, "--engine-path", program)
    driver_here()
    done = cli("run", "--model", tiny_gguf, *options, "--warm-up", 0.5, *SHORT)
    assert done.returncode == 0, done.stderr
    results = energy.load("run").set_index("batch")
    finished = pd.DataFrame(gpu_llama.recorded(tmp_path, "done"))
    for window in pd.read_csv("run/windows.csv").query("kind == 'work'").itertuples():
        tokens = finished["tokens"][finished["time_s"].between(window.start_s, window.end_s)].sum()
        joules = watts[f"{window.batch:.0f}"] * (window.end_s - window.start_s)
        assert results["j_per_token"][window.batch] == pytest.approx(joules / tokens, rel=0.005)
    assert set(results["meter"]) == {"nvml"}
    assert not split_flags(*results["flags"]) & {"shared_device", "wrong_device", "partial_offload"}


@pytest.mark.slow
def test_doctor_names_the_build(cli, llama_server):
    engines = json.loads(cli("doctor", "--format", "json").stdout)["engines"]
    found = next(engine for engine in engines if engine["name"] == "llama.cpp")
    assert found["works"] and found["detail"].startswith("llama-server ")


def test_spellings_of_an_option_are_pooled_but_not_variables_or_programs(
    llama_server, tiny_gguf, monkeypatch
):
    def run(name, option, **more):
        short = {"batch": 1, "window": 0.01, "repeats": 1, "meter": "none", "new_tokens": 4}
        options = ["threads=1", option]
        energy.run(model=tiny_gguf, engine_option=options, out=f"runs/{name}", **short, **more)

    run("short", "fa=off")
    run("long", "flash-attn=off")
    Path("other-server").symlink_to(llama_server)
    run("program", "fa=off", engine_path="./other-server")
    monkeypatch.setenv("GGML_NO_PINNED", "1")
    run("variable", "fa=off")
    cells = energy.analysis.table("runs", value="tokens_per_s")
    assert sorted(cells["runs"]) == [1, 1, 2]
    assert {"GGML_NO_PINNED", "engine_path"} <= set(cells)


def test_the_advised_command_runs_as_printed(cli, llama_server, tiny_gguf, tmp_path):
    model = shutil.copy(tiny_gguf, tmp_path / "my model.gguf")
    options = ("--batch", 1, "--window", 0.01, "--repeats", 1, "--meter", "estimate", *SHORT)
    lines = cli("run", "--model", model, *options).stdout.splitlines()
    (advised,) = (shlex.split(line) for line in lines if "energy run" in line)
    assert cli(*advised[1:]).returncode == 0 and energy.load("run")["repeats"][0] == 3


@pytest.mark.slow
def test_a_hub_file_records_its_commit_and_a_run_that_recorded_its_digest_resumes(
    said, llama_server, in_hub_cache, monkeypatch
):
    for seed, ref in enumerate(("v1", "main")):
        Path("files").mkdir()
        write_tiny(Path("files/m-F32.gguf"), seed=seed)
        in_hub_cache("files", str(seed) * 40, ref)
    options = ("--batch", 1, "--window", 0.01, "--repeats", 1, "--meter", "none", *SHORT[:4])
    facts = {}
    for out in ("", "@v1", f"@{'0' * 40}"):
        said("run", "--model", f"org/model:F32{out}", *options, "--out", f"r{out}")
        facts[out] = read_manifest(Path(f"r{out}")).facts
    main, named, repeated = ((f["model_revision"], f["model_files"]) for f in facts.values())
    assert named == repeated and (main[0], named[0]) == ("1" * 40, "0" * 40) and main[1] != named[1]

    with monkeypatch.context() as patch:
        patch.setattr("energy.specs.gguf._commit", lambda _: None)
        said("run", "--model", "org/model:F32", *options, "--out", "earlier")
    assert read_manifest(Path("earlier")).facts["model_revision"] == main[1]
    said("run", "--resume", "earlier", "--repeats", 2)
