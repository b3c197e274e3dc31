import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pandas as pd
import pytest

import energy
from energy.flags import split_flags
from energy.sources import shipped
from energy.specs.devices import find_device
from energy.workloads import workload_of
from fakes.run_folder import write_run

ROOT = Path(__file__).parents[2]


def reference():
    results = energy.load()
    return results[results["source"] != "energy-per-token"]


def test_every_reference_row_is_marked_as_others_and_credited():
    rows = reference()
    assert rows["run_id"].nunique() > 100
    known_limits = {"idle_unloaded", "memory_excluded", "short_window"}
    assert all(split_flags(cell) - known_limits == {"external"} for cell in rows["flags"])
    assert list(rows["published_by"]) == [shipped.credit_for(one)["by"] for one in rows["source"]]
    assert rows["idle_w"].notna().equals(rows["flags"].str.contains("idle_unloaded"))


def test_each_device_has_one_name():
    names = [name for name in reference()["device"].unique() if find_device(name)]
    assert len({find_device(name).name for name in names}) == len(names) > 10
    assert not {"NVIDIA H100", "NVIDIA A100"} & set(reference()["device"])


def test_each_limit_and_set_clock_is_a_run_of_its_own():
    rows = reference()
    assert rows.groupby("run_id")[["power_limit_w", "gpu_clock_mhz"]].nunique().max().max() == 1
    h100 = rows[rows["run_id"].str.startswith("h100-sxm-qwen3-8b")]
    assert (h100["power_limit_w"].nunique(), set(h100["repeats"])) == (8, {2})
    assert h100["gpu_clock_mhz"].isna().all()  # theirs were observed, not set


def test_every_further_published_row_ships_with_its_energy_but_the_doubtful_runs(corpus):
    theirs = energy.load(corpus.parent / "figures/more_sweeps.csv")
    doubtful = theirs["run_id"].str.contains("4-streams|5090.*prefill")
    ours = reference()

    def ships(row):
        alike = ours[(ours["device"] == row["device"]) & (ours["batch"] == row["batch"])]
        return bool(((alike["j_per_token"] / row["j_per_token"] - 1).abs() < 1e-4).any())

    assert list(theirs.apply(ships, axis=1)) == list(~doubtful)


def test_the_cards_example_query_runs(monkeypatch, capsys):
    monkeypatch.chdir(ROOT / "runs/dataset")
    exec(Path("README.md").read_text(encoding="utf-8").split("```")[1].removeprefix("python"))
    assert re.search(r"m5-pro-qwen2.5-7b +request +chip +0.365\d* +0.110", capsys.readouterr().out)


@pytest.mark.parametrize(
    ("run", "batch", "published_j"),
    [
        ("8xb200-llama2-70b", None, 0.101),
        ("m5-pro-qwen2.5-7b", 16, 0.096),
        ("strix-halo-qwen2.5-7b", 1, 2.143),
        ("strix-halo-qwen2.5-7b-a128", 1, 1.7365),
        ("a100-pcie-pythia-6.9b", 128, 0.31),
    ],
)
def test_shipped_runs_give_the_energy_that_their_authors_state(run, batch, published_j):
    rows = energy.load(run)
    row = rows[rows["batch"] == batch] if batch else rows
    assert row["j_per_token"].item() == pytest.approx(published_j, abs=0.0005)


def test_derived_q4_0_sizes_are_those_that_llama_bench_prints():
    sizes = reference().groupby("model")["weight_bytes"].first()
    assert round(sizes["Qwen2.5-1.5B-Instruct"] / 2**20, 2) == 885.97
    assert round(sizes["Qwen2.5-7B-Instruct"] / 2**30, 2) == 4.12


def test_list_shows_every_run_whole_within_80_columns(cli):
    listed = cli("dataset", "list", "--all")
    lines = listed.stdout.splitlines()
    assert max(map(len, lines)) <= 80
    assert set(reference()["run_id"]) <= {line.split(" ")[0] for line in lines}
    assert "Measured by others" in listed.stdout
    runs = {
        r["run_id"]: r
        for r in json.loads(cli("dataset", "list", "--format", "json").stdout)["runs"]
    }
    assert runs["8xb200-llama2-70b"]["max_batch"] is None
    assert runs["h100-llama3.1-8b"]["published_by"] == "ML.ENERGY"


def test_list_is_one_screen_unless_runs_are_asked_for(cli):
    lines = cli("dataset", "list").stdout.splitlines()
    assert len(lines) < 24 and "--all" in " ".join(lines)
    counts = [int(line.split()[-1]) for line in lines[1 : lines.index("")]]
    assert sum(counts) == energy.load()["run_id"].nunique()
    assert "gh200-llama2-7b-trtllm" in cli("dataset", "list", "--where", "device=*GH200*").stdout


def test_list_gives_each_runs_licence_and_caveats_and_takes_conditions(cli):
    def listed(*conditions):
        where = [word for condition in conditions for word in ("--where", condition)]
        return json.loads(cli("dataset", "list", *where, "--format", "json").stdout)["runs"]

    runs = listed("device=*GH200*", "batch>=64")
    assert [run["run_id"] for run in runs] == ["gh200-llama2-7b-trtllm", "gh200-llama3-8b-trtllm"]
    assert (runs[0]["licence"], runs[0]["min_batch"]) == ("BSD-3-Clause", 1)
    assert "Prefill is included. The precision is assumed." in runs[0]["caveats"]
    assert {run["published_by"] for run in listed("licence=MIT")} == {
        "JouleBench",
        "tokens-per-watt",
        "llm-energy-bench",
    }
    refused = cli("dataset", "list", "--where", "devise=x")
    assert (refused.returncode, "Did you mean device?" in refused.stderr) == (2, True)


def test_each_sweep_of_the_corpus_ships_once_with_its_energy_licence_and_caveats(corpus):
    ours = [run for _, run in reference().groupby("run_id")]
    sweeps = pd.read_csv(corpus / "other/datacenter_sweeps.csv").groupby("run_id")
    assert len(sweeps) == 104
    for _, theirs in sweeps:
        energy_j = pytest.approx(list(theirs["j_per_token"]), rel=2e-4)
        [run] = [run for run in ours if list(run["j_per_token"]) == energy_j]
        first, stated = run.iloc[0], theirs.iloc[0]
        assert list(run["batch"]) == list(theirs["batch"])
        assert stated["model"].endswith(first["model"]) and stated["device"] in first["device"]
        assert shipped.credit_for(first["source"])["licence"] == stated["licence"]
        assert ("assumed" in first["precision"]) == ("assumed" in stated["precision"])
        assert workload_of(first["workload"]).whole_requests


def test_one_shipped_run_is_the_same_as_its_rows_among_all():
    name = "m5-pro-qwen2.5-1.5b"
    pd.testing.assert_frame_equal(energy.load(name), energy.load(run=name))


def test_measured_runs_ship_beside_the_reference_without_its_flag(archive, monkeypatch):
    write_run(archive / "measured" / "mine", label="=1+1")
    monkeypatch.setattr(shipped, "shipped_folder", lambda: archive)
    mine = energy.load("mine")
    pd.testing.assert_frame_equal(mine, energy.load(archive / "measured" / "mine"), rtol=1e-6)
    assert set(mine["label"]) == {"=1+1"}
    assert set(mine["flags"]) == {""}


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_a_wheel_holds_the_runs_and_templates(tmp_path):
    ignore = shutil.ignore_patterns("__pycache__")
    for name in ("energy", "backends", "runs"):
        shutil.copytree(ROOT / name, tmp_path / "source" / name, ignore=ignore)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path / "source")
    write_run(tmp_path / "source/runs/private")
    make = "from setuptools import build_meta; build_meta.build_wheel('..')"
    subprocess.run([sys.executable, "-c", make], cwd="source", check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall("site")
    for folder, package in (("energy", "energy"), ("backends", "energy_backends")):
        assert files_in(Path("site", package)) == files_in(Path("source", folder))
    assert not Path("site/energy_runs/private").exists()

    def installed(*arguments):
        env = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        done = subprocess.run([sys.executable, *arguments], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    where = installed("-c", "from energy.sources.shipped import *; print(shipped_folder())")
    assert Path(where.strip()) == tmp_path / "site" / "energy_runs"
    installed("-m", "energy", "dataset", "build", "--out", "built")
    assert len(pd.read_csv("built/results.csv")) == len(energy.load())
    pair = ("m5-pro-qwen2.5-7b-system", "8xb200-llama2-70b")
    compared = json.loads(installed("-m", "energy", "compare", *pair, "--format", "json"))
    assert {row["run_id"] for row in compared["results"]} == set(pair)
