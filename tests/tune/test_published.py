"""The best setting in sweeps that were measured one run at a time."""

import json
from pathlib import Path

import pytest

from fakes.tunable_world import published_by_limit, replay

TABLE = "Power limit (W),Batch,Tokens/s,Power (W)\n" + "".join(
    f"{limit},{batch},{speed * batch},{watts}\n"
    for limit, speed, watts in [(400, 100, 400), (300, 95, 285), (200, 80, 200)]
    for batch in (1, 2)
)


def best_of(cli, *arguments):
    return json.loads(cli("report", *arguments, "--format", "json").stdout)["best"]


@pytest.mark.parametrize(
    ("source", "setting", "saving", "slowdown"),
    [  # from the sources' own rows
        ("h100-sxm-qwen3-8b", (345, None), 29, 8),
        ("rtx-4090-qwen3.6-27b-450w", (260, None), 29, 7),
        ("strix-halo-qwen2.5-7b-stock-clock", (None, 1200), 42, 8),
        ("rtx-3090-qwen3.6-27b", (290, None), 7, 7),  # against its stock limit, not its highest
    ],
)
def test_a_shipped_series_or_any_of_its_runs_names_the_best(cli, source, setting, saving, slowdown):
    best = best_of(cli, source)
    assert (best["power_limit_w"], best["gpu_clock_mhz"]) == setting
    assert (round(best["saving_pct"]), round(best["slowdown_pct"])) == (saving, slowdown)
    said = " ".join(cli("report", source).stdout.split())
    assert f"of {setting[0] or setting[1]:,} " in said and said.startswith("Measured by others")


@pytest.mark.slow
def test_replayed_on_each_published_sweep_the_search_lands_near_its_best():
    misses = []
    for _, published in published_by_limit():
        found = replay(published)
        assert len({trial.row["power_limit_w"] for trial in found.trials}) < 8
        for start in published.starts:
            misses.append(published.best(start).saving_pct[0] - found.best(start).saving_pct[0])
    assert len(misses) >= 34 and max(misses) < 3


def test_a_table_by_limit_has_a_best_for_each_slowdown(cli):
    Path("t.csv").write_text(TABLE)
    for allowed, limit_w, saving in [(0, 400, 0), (5, 300, 25), (20, 200, 37.5)]:
        best = best_of(cli, "t.csv", "--max-slowdown", allowed)
        assert (best["power_limit_w"], best["saving_pct"]) == (limit_w, pytest.approx(saving))
    # 400 W + H over 100 tokens equals 285 W + H over 95 where H is 1,900 W.
    assert "1,900 W there would cancel the saving" in " ".join(
        cli("report", "t.csv").stdout.split()
    )


def test_runs_that_differ_in_more_than_their_setting_are_not_held_against_each_other(cli):
    Path("t.csv").write_text(
        "model,power_limit_w,batch,tokens_per_s,power_w\na,400,1,9,400\nb,200,1,9,200\n"
    )
    assert "holds several runs" in cli("report", "t.csv").stderr
    assert "does not hold one set-up" in cli("report", "t.csv", "--max-slowdown", 10).stderr


def test_of_several_series_one_is_chosen_by_any_of_its_runs(cli):
    table = Path(__file__).parents[2] / "runs/reference/sweeps-tokens-per-watt.csv"
    best = best_of(cli, table, "--run", "h100-pcie-qwen3-8b-350w", "--workload", "prefill")
    assert best["run_id"].startswith("h100-pcie-qwen3-8b") and best["j_per_token"] < 0.02
