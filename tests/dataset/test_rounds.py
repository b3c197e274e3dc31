import json
from pathlib import Path

import frictionless
import pandas as pd
import pytest

import energy
from energy.power.sensor import Sensor
from fakes.run_folder import tokens_per_s, watts, write_run


def test_rounds_and_versions_are_carried_and_give_the_intervals_again(build, problems):
    blind = Sensor("blind", {"chip": ("x",)}, 0.5, flags=frozenset({"wrong_device"}))
    sensors = [Sensor("nvml", {"gpu": ("board",)}, 0.5), blind]
    write_run(Path("a"), sensors=sensors, facts={"torch": "2.1", "model_revision": "abc"})
    results = build("a", "8xb200-llama2-70b", "--include-rounds").table
    rounds = pd.read_csv("out/rounds.csv")
    assert (set(rounds["run_id"]), set(rounds["boundary"])) == ({"a"}, {"gpu"})
    assert list(rounds[rounds["batch"] == 2].sort_values("round")["j_per_token"]) == pytest.approx(
        [scale * watts(2) / tokens_per_s(2) for scale in (0.99, 1.01, 1)]
    )
    again = energy.load("out/rounds.csv")["saving_pct_lo"]
    assert list(again[1:]) == pytest.approx(list(results["saving_pct_lo"].dropna()))
    versions = json.loads(Path("out/versions.json").read_text())
    assert versions["a"]["facts"] == {"torch": "2.1", "model_revision": "abc"}
    assert frictionless.validate("out/datapackage.json").valid
    assert problems("out") == ""

    build("out", "--include-rounds", out="copy")
    assert all(p.read_bytes() == Path("copy", p.name).read_bytes() for p in Path("out").iterdir())
    build("a")
    assert not {"rounds.csv", "versions.json"} & {path.name for path in Path("out").iterdir()}


def test_a_changed_round_and_a_personal_detail_are_named(build, problems, edit):
    write_run(Path("a"), facts={"reason": "No file /home/me/model"})
    assert "/home/me" not in build("a").table["setup"][0]
    assert "versions.json: a: facts.reason holds a home" in build("a", "--include-rounds").stderr
    edit("out/rounds.csv", ",110,20,1.1,", ",140,20,1.4,")
    found = problems("out")
    assert "rounds.csv: : differs from its checksum" in found
    assert "batch 2: power_w is 110, but the rounds in rounds.csv give 120" in found
    assert "facts.reason holds a home folder" in found


def test_namesakes_keep_their_own_rounds(build, problems):
    write_run(Path("runs/x/run"))
    write_run(Path("runs/y/run"), batches=(1, 2))
    sizes = build("--include-rounds").table.groupby("run_id").size()
    assert pd.read_csv("out/rounds.csv").groupby("run_id").size().equals(3 * sizes)
    assert problems("out") == ""


def test_a_users_own_rounds_file_is_not_overwritten(build, cli):
    build(write_run(Path("a")))
    Path("out/rounds.csv").write_text("mine")
    assert cli("dataset", "build", "a", "--include-rounds", "--out", "out").returncode == 1
    build("a")
    assert Path("out/rounds.csv").read_text() == "mine"
