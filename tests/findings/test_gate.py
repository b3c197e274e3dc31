"""`energy compare OLD NEW --fail-above`."""

import json
import runpy
import shutil
from pathlib import Path

import pytest

from fakes.run_folder import write_run

STARTS = (0.98, 1.0, 1.02)


def build(name, cost=1.0, starts=STARTS, at=(1, 2, 4), **recorded):
    for number, start in enumerate(starts, 1):
        own = {"cost": lambda batch, start=start: start * (cost if batch in at else 1)}
        write_run(Path(name, f"r{number}"), **own, **recorded)


@pytest.fixture
def gate(cli):
    def call(*more):
        done = cli("compare", "old", "new", "--fail-above", 5, *more)
        done.words = " ".join((done.stdout + done.stderr).split())
        return done

    return call


@pytest.mark.parametrize(("cost", "status"), [(0.7, 0), (1, 0), (1.03, 0), (1.1, 3), (2, 3)])
def test_the_exit_status_says_whether_a_new_engine_version_costs_more(gate, cost, status):
    build("old", facts={"engine_version": "1.0"})
    build("new", cost, facts={"engine_version": "2.0"})
    done = gate("--format", "json")
    assert done.returncode == status
    loads = json.loads(done.stdout)["gate"]["loads"]
    assert [load["change_pct"] for load in loads] == pytest.approx([100 * cost - 100] * 3, abs=1e-4)


def test_a_rise_at_one_load_fails_and_is_named(gate):
    build("old"), build("new", 1.12, at=[2])
    done = gate()
    assert done.returncode == 3 and "Failed. B costs 12% more at batch 2, against" in done.words
    assert gate("--where", "batch=1,4").returncode == gate("--at", 4).returncode == 0


@pytest.mark.parametrize(
    ("starts", "cost", "remedy"),
    [
        ([1], 1, "one run on each side"),
        ([1], 1.5, "Measure each build 3 times"),
        ([0.85, 1, 1.15], 1.06, "Measure each build 6 times"),
        ([0.85, 1, 1.15], 1, "not ruled out"),
    ],
)
def test_runs_that_cannot_tell_say_so_with_the_remedy(gate, starts, cost, remedy):
    build("old", starts=starts), build("new", cost, starts)
    done = gate()
    assert done.returncode == 1 and remedy in done.words


@pytest.mark.parametrize(
    ("recorded", "cause"),
    [
        ({"device": "GPU Z"}, "differ in device"),
        ({"new_tokens": 8}, "differ in new_tokens"),
        ({"facts": {"power_limit_w": 300}}, "differ in power_limit_w"),
        ({"batches": (8, 16)}, "no batch size or rate at which both have an energy"),
    ],
)
def test_other_work_or_another_machine_never_passes(gate, recorded, cause):
    build("old"), build("new", 0.5, **recorded)
    done = gate()
    assert done.returncode == 1 and cause in done.words


def test_a_copy_of_the_old_runs_is_no_new_build(gate):
    build("old")
    shutil.copytree("old", "new")
    done = gate()
    assert done.returncode == 1 and "on both sides" in done.words


def test_a_side_of_several_setups_needs_a_choice(gate):
    for side in ("old", "new"):
        build(f"{side}/a", precision="bf16")
        build(f"{side}/b", 2 if side == "new" else 1, precision="int4")
    done = gate()
    assert done.returncode == 1 and "differ in precision" in done.words
    assert [gate("--where", f"precision={p}").returncode for p in ("bf16", "int4")] == [0, 3]


@pytest.mark.slow
def test_it_fails_few_unchanged_builds_and_most_regressions():
    benchmark = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/gate.py"))
    assert benchmark["verdicts"]([1] * 4, trials=300)["fail"] <= 0.05
    assert benchmark["verdicts"]([1] * 4, benchmark["NOISY"], trials=300)["fail"] <= 0.05
    assert benchmark["verdicts"]([1.1] * 4, trials=300)["fail"] >= 0.9
