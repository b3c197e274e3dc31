"""Whole tunes, on GPUs whose true best setting is known."""

import json
import math
from pathlib import Path

import pytest

import energy
from energy.errors import EnergyError, TooLarge
from energy.store.folder import read_manifest, read_windows
from energy.tune.folder import read_plan
from fakes import backend, nvml
from fakes.kills import OPTIONS
from fakes.tunable import GPUS
from fakes.tunable_world import tunable_world

slow = pytest.mark.slow
TUNE = ("tune", "--backend", "fake", "--window", 5, "--new-tokens", 40, "--out", "tune")


def truth(world, best):
    limit_w = best.changes.get("power_limit_w", world.gpu.limit_w)
    return world.gpu.effect(best.row["batch"], limit_w, best.changes.get("gpu_clock_mhz", 0))


def work_of(folder):
    runs = (run for run in Path(folder).iterdir() if run.is_dir())
    return [(run.name, w) for run in runs for w in read_windows(run) if w["kind"] == "work"]


@pytest.mark.parametrize(
    ("gpu", "options", "knob"),
    [
        ("datacenter", {}, "power_limit_w"),
        ("laptop", {}, "gpu_clock_mhz"),
        pytest.param("desktop", {"drift": 0.01}, "power_limit_w", marks=slow),
        pytest.param("compute-bound", {}, "power_limit_w", marks=slow),
        pytest.param("early minimum", {}, "power_limit_w", marks=slow),
        pytest.param("limits never act", {}, "gpu_clock_mhz", marks=slow),
        pytest.param("datacenter", {"limits": 2}, "gpu_clock_mhz", marks=slow),
        pytest.param("datacenter", {"way": "url"}, "power_limit_w", marks=slow),
    ],
)
def test_the_winner_is_near_the_true_best_and_the_gpu_is_as_it_was(
    driver_folder, gpu, options, knob
):
    with tunable_world(driver_folder, gpu, **options) as world:
        tuning = world.tune()
        best = tuning.best(tuning.starts[0])
        saving, slowdown = truth(world, best)
        assert list(best.changes) == [knob] and best.confirmed
        assert saving > world.gpu.best_saving_pct(1) - 2
        assert best.saving_pct.value == pytest.approx(saving, abs=1)
        assert slowdown < 10 + best.slowdown_pct.high - best.slowdown_pct.value
        assert len(set(world.visits)) <= 8
        assert nvml.setting() == (world.gpu.limit_w, 0)
        assert all(watts <= world.gpu.limit_w for kind, _, watts in nvml.changes() if kind == "L")
        assert any(kind == "C" for kind, *_ in nvml.changes()) == (knob == "gpu_clock_mhz")


@slow
def test_a_steady_drift_is_in_neither_the_search_nor_the_confirmation(driver_folder):
    with tunable_world(driver_folder, "datacenter", drift=0.01) as world:
        world.noise = 0.0
        tuning = world.tune()
        assert world.now() - world.began_s > 200  # so it has slowed by over 3%
        for trial in tuning.trials:
            found = trial.saving_pct.value, trial.slowdown_pct.value
            assert found == pytest.approx(truth(world, trial), abs=0.15)


def test_on_a_flat_curve_nothing_is_to_be_gained(driver_folder, cli):
    with tunable_world(driver_folder, "flat"):
        said = " ".join(cli(*TUNE, "--batch", 1).stdout.split())
        best = json.loads(cli(*TUNE, "--format", "json").stdout)["best"]
    assert "SIMULATED: nothing is to be gained" in said and "nvidia-smi" not in said
    assert (best["power_limit_w"], best["saving_pct"], best["slowdown_pct"]) == (400, 0, 0)


def test_where_no_limit_acts_and_clocks_are_refused_nothing_is_to_be_gained(driver_folder, cli):
    with tunable_world(driver_folder, "limits never act", clocks=0) as world:
        assert "SIMULATED: nothing is to be gained" in cli(*TUNE, "--batch", 1).stdout
        assert world.visits == [(700, 0)]


@slow
def test_noise_does_not_pass_for_a_flat_curve(driver_folder, cli):
    with tunable_world(driver_folder, "flat") as world:
        world.noise = 0.08
        said = " ".join(cli(*TUNE, "--batch", 1).stdout.split())
    assert "vary too much to tell" in said and "to be gained" not in said


@slow
def test_the_command_loads_once_and_gives_each_batch_size_its_own_setting(
    driver_folder, cli, monkeypatch
):
    monkeypatch.setenv("FAKE_BACKEND", json.dumps({"loads": "loads"}))
    with tunable_world(driver_folder, "datacenter") as world:
        done = cli(*TUNE, "--batch", "1,32", "--max-slowdown", "5%", "--format", "json")
    document = json.loads(done.stdout)
    small, large = document["best_by_batch"]
    assert Path("loads").read_text().count("\n") == 1 and document["best"] == large
    assert small["power_limit_w"] < large["power_limit_w"] and large["gpu_clock_mhz"] is None
    for best in (small, large):
        assert best["saving_pct"] > world.gpu.best_saving_pct(best["batch"], 5) - 2
        assert best["saving_pct_lo"] < best["saving_pct"] and best["slowdown_pct"] <= 5
    assert document["command"].endswith(f"sudo nvidia-smi -i 0 -pl {large['power_limit_w']:g}")
    assert Path("tune/tune.png").read_bytes()[1:4] == b"PNG"
    assert "The cheapest within 5%" in Path("tune/report.html").read_text(encoding="utf-8")

    # Its folder gives the same again, and its runs are runs like any other.
    assert json.loads(cli("report", "tune", "--format", "json").stdout)["best"] == large
    assert len(energy.load("tune")) == len(document["results"])
    assert cli("dataset", "check", "tune").returncode == 0
    assert "between runs" not in cli("table", "tune").stdout  # they share one loading
    looser = json.loads(cli("report", "tune", "--max-slowdown", 50, "--format", "json").stdout)
    assert looser["best"]["saving_pct"] > large["saving_pct"] and not looser["best"]["confirmed"]

    # The start and the winners take turns, first and last in turn.
    confirming = sorted(
        (w["start_s"], w["round"], n) for n, w in work_of("tune") if "confirm1" in n
    )
    orders = [list(dict.fromkeys(n for _, r, n in confirming if r == number)) for number in (1, 2)]
    assert orders[0][0] == "confirm1-start" and orders[1] == orders[0][::-1]


@slow
def test_a_given_setting_is_the_start_and_stays_under_the_clocks(driver_folder, cli):
    with tunable_world(driver_folder, "limits never act") as world:
        said = cli(*TUNE, "--batch", 1, "--power-limit", 600, "--gpu-clock", 1800).stdout
        assert all(limit_w == 600 and 0 < mhz <= 1800 for limit_w, mhz in world.visits)
        assert nvml.setting() == (700, 0)
    assert "-pl 600 && sudo nvidia-smi -i 0 -lgc 210," in said


@slow
@pytest.mark.parametrize("visit", [1, 3, 4, 12, 15])
def test_an_interrupted_tune_goes_on_and_repeats_no_window(driver_folder, cli, visit):
    with tunable_world(driver_folder, "datacenter") as world:
        begin = world._begin_visit

        def interrupt():
            begin()
            if len(world.visits) == visit:
                raise KeyboardInterrupt

        world._begin_visit = interrupt
        assert cli(*TUNE, "--batch", 1).returncode == 130
        assert nvml.setting() == (700, 0) and not read_plan(Path("tune")).finished
        had = work_of("tune")
        so_far = cli("report", "tune")
        expected = "SIMULATED: the tune is unfinished" if had else "has a finished window yet"
        assert expected in so_far.stdout + so_far.stderr
        assert "--max-slowdown 10" in cli(*TUNE, "--max-slowdown", 5).stderr
        assert "--batch 1, not 2" in cli(*TUNE, "--batch", 2).stderr
        done = cli("tune", "--resume", "tune", "--format", "json")
        best = json.loads(done.stdout)["best"]
        assert best["confirmed"] and best["saving_pct"] > world.gpu.best_saving_pct(1) - 2
        assert all(window in work_of("tune") for window in had)
        assert len(world.visits) == len(work_of("tune")) + 1 and len(set(world.visits)) <= 8
        assert {read_manifest(Path("tune", n)).status for n, _ in work_of("tune")} == {"complete"}

        assert cli(*TUNE).returncode == 0 and len(world.visits) == len(work_of("tune")) + 1
        tuning = world.tune(repeats=12)
        assert tuning.best(tuning.starts[0]).row["repeats"] == 12


@slow
def test_a_tune_is_not_continued_under_another_limit(driver_folder):
    with tunable_world(driver_folder, "datacenter") as world:
        tuning = world.tune(repeats=1)
        assert math.isnan(tuning.best(tuning.starts[0]).saving_pct.low)
        assert energy.run(resume="tune/confirm1-start", repeats=2)["repeats"][0] == 2  # as advised
        Path("load.settings").write_text("L 0 600000\n")
        with pytest.raises(EnergyError, match="power limit 700 W, but here it is 600 W"):
            world.tune(repeats=3)


@slow
def test_a_climb_that_ends_at_the_memory_is_tuned_up_to_there(driver_folder):
    with tunable_world(driver_folder, "compute-bound") as world:
        draw = world._draw

        def fitting(batch):
            if batch > 2:
                raise TooLarge("It does not fit.")
            draw(batch)

        world._draw = fitting
        tuning = world.tune(batch="auto", repeats=2, window=2)
        assert [start["batch"] for start in tuning.starts] == [1, 2]
        assert all(map(tuning.is_settled, tuning.starts))


@slow
def test_a_size_that_a_server_only_queues_gets_no_setting(driver_folder):
    with tunable_world(driver_folder, "compute-bound", way="url") as world:
        world.server.behaviour.slots = 2
        tuning = world.tune(batch="2,8", repeats=1)
    assert [start["batch"] for start in tuning.starts] == [2] and tuning.trials


@slow
def test_a_path_that_fails_at_the_start_gives_way_to_a_simpler_one(driver, cli_process, tmp_path):
    env = driver(**GPUS["datacenter"].quirks, watts=10, average=0) | {"TMPDIR": str(tmp_path)}
    env["FAKE_BACKEND"] = json.dumps({"gpu": "datacenter", "capture_fails_at": 1})
    options = ("--repeats", 1, "--max-slowdown", 0, "--out", "tune")
    assert cli_process("tune", *OPTIONS, *options, env=env).returncode == 0
    results = energy.load("tune")
    assert set(results["engine"]) == {"fake/plain"} and results["power_limit_w"].nunique() > 1


@slow
def test_a_winner_that_proves_too_slow_gives_way(driver_folder):
    with tunable_world(driver_folder, "datacenter") as world:
        world.noise, draw = 0.0, world._draw

        def flattering(batch):  # the search sees every limit as 3% faster than it is
            draw(batch)
            if batch and world.visits[-1][0] < 700 and not list(Path().glob("tune/confirm*")):
                world.server.behaviour.step_s *= 0.97

        world._draw = flattering
        tuning = world.tune(5)
        best = tuning.best(tuning.starts[0])
        assert any(trial.confirmed and not tuning.allows(trial) for trial in tuning.trials)
        assert best.confirmed and 0 < truth(world, best)[1] <= 5


@pytest.mark.parametrize(
    ("quirks", "arguments", "cause"),
    [
        ({"limits": 0, "clocks": 0}, (), "There is nothing to tune"),
        ({}, ("--rate", 2), "the arrival rate fixes tokens/s"),
        ({}, ("--meter", "none"), "no such GPU is measured"),
        ({}, ("--max-slowdown", 100), "Give a percentage below 100"),
        ({}, ("--max-slowdown", "nan"), "Give a percentage below 100"),
    ],
)
def test_what_cannot_be_tuned_is_refused_before_loading(
    driver_folder, cli, monkeypatch, quirks, arguments, cause
):
    monkeypatch.setattr(backend.FakeEngine, "load", pytest.fail)
    with tunable_world(driver_folder, "datacenter", **quirks):
        done = cli(*TUNE, *arguments)
    assert done.returncode in (1, 2) and cause in done.stderr and not Path("tune").exists()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"gpus": ["0; rm -r ~"]}, "tune.json: gpus"),
        ({"runs": []}, "tune.json: runs"),
        ({"runs": [{"stage": 0}, {"stage": 2}]}, "tune.json: runs"),
        ({"format_version": 2}, "format version 2, from a later release"),
    ],
)
def test_a_damaged_plan_is_named(cli, change, cause):
    plan = {"max_slowdown_pct": 10, "repeats": None, "gpus": ["0"], "found_limit_w": None}
    plan |= {"lowest_clock_mhz": 0, "format_version": 1}
    Path("tune").mkdir()
    Path("tune/tune.json").write_text(json.dumps(plan | change))
    assert cause in cli("tune", "--resume", "tune").stderr
