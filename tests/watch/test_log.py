"""`energy watch --log`, and with it the analysis that every way in shares."""

import json
import shutil
from functools import cache
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import energy
from energy.watch import folder
from fakes.traffic import TRUE, j_per_token, traffic

TERMS = list(TRUE)[1:]


@cache
def served(**options):
    return traffic(**options)


@cache
def _log(**options):
    return served(**options).log()


def log(**options):
    return _log(**options).copy()


@pytest.fixture
def watch(cli):
    def call(table, *options, **style):
        table.to_csv("log.csv", index=False, **style)
        done = cli("watch", "--log", "log.csv", "--format", "json", *options)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return call


def test_the_totals_terms_and_curve_are_those_of_the_server(watch):
    found, truth = watch(log()), served().at(np.array([600.0])).iloc[0]
    assert found["joules"] == approx(truth["joules"], rel=0.002)
    assert (found["output_tokens"], found["prompt_tokens"]) == tuple(
        truth[["output_tokens", "prompt_tokens"]]
    )
    assert found["j_per_token"] == approx(truth["joules"] / truth["output_tokens"], rel=0.002)
    assert found["idle_j"] + found["prompt_j"] + found["output_j"] == approx(found["joules"])
    assert found["idle_j"] == approx(600 * TRUE["idle_w"], rel=0.01)
    assert found["prompt_j"] == approx(truth["prompt_tokens"] * TRUE["j_per_prompt_token"], rel=0.1)
    model = found["cost_model"]
    assert {name: model[name] for name in TRUE} == approx(TRUE, rel=0.1)
    assert all(model[f"{name}_lo"] < TRUE[name] < model[f"{name}_hi"] for name in TERMS)
    assert model["held_out_error_pct"] < 2 < model["constant_watts_error_pct"]
    mix = truth["prompt_tokens"] / truth["output_tokens"]
    assert {1, 2, 4, 16} <= {row["batch"] for row in found["results"] if not row["flags"]}
    for row in found["results"]:
        true_j = j_per_token(row["achieved_batch"] or row["batch"], mix)
        assert row["workload"] == "traffic" and row["j_per_token"] == approx(true_j, rel=0.1)
    waiting = (served().at(np.arange(0, 600, 0.01))["running"] == 0).mean()
    assert found["seconds_by_batch"]["0"] == approx(600 * waiting, rel=0.05)
    assert sum(found["seconds_by_batch"].values()) == approx(600, rel=0.01)


@pytest.mark.parametrize("rates", [(0, 1, 1), (1,)], ids=["with pauses", "never idle"])
def test_a_steady_batch_does_not_separate_the_terms(watch, rates):
    found = watch(log(steady=8, rates=rates))
    assert found["cost_model"]["j_per_step"] is found["cost_model"]["j_per_output_token"] is None
    assert "cannot separate steps from output tokens" in " ".join(found["notes"])
    assert [row["batch"] for row in found["results"]] == [8]


def test_idle_power_is_measured_or_given_but_never_fitted(watch, cli):
    found = watch(log(rates=(3, 8)).iloc[5:], "--out", "out")
    assert set(found["cost_model"].values()) == {None}
    assert (found["idle_j"], found["prompt_j"], found["output_j"]) == (0, 0, found["joules"])
    assert "--idle-w" in " ".join(found["notes"])
    again = json.loads(cli("report", "out", "--idle-w", 100, "--format", "json").stdout)
    assert again["cost_model"]["j_per_step"] == approx(TRUE["j_per_step"], rel=0.1)
    assert "never passed" in cli("report", "out", "--idle-w", 5000).stderr


def test_sizes_that_were_not_seen_are_marked_as_predicted(watch):
    rows = watch(log(rates=(3, 8)).iloc[5:], "--idle-w", 100)["results"]
    assert rows[0]["batch"] == 1 and rows[0]["flags"] == "predicted"
    assert rows[0]["j_per_token_lo"] < j_per_token(1, 2.3) < rows[0]["j_per_token_hi"]
    assert rows[-1]["batch"] <= 2 * max(row["batch"] for row in rows if row["tokens_per_s"])


def test_a_quiet_server_is_told_that_it_pays_for_waiting(watch):
    quiet = {"rates": (0.03,), "seconds": 1200}
    found, table = watch(log(**quiet)), served(**quiet).table
    waited_s = table["seconds"].diff()[table["steps"].diff() == 0].sum()
    true_pct = 100 * TRUE["idle_w"] * waited_s / table["joules"].iloc[-1]
    said = found["finding"].partition("% of the energy went to waiting")[0].split()[-1]
    assert float(said) == approx(true_pct, abs=2)


def test_long_intervals_give_no_row_that_includes_waiting(watch):
    traffic_ = served(rates=(0.2,), seconds=3600)
    table = traffic_.at(np.arange(0, 3600, 30.0)).drop(columns="booked")
    for columns in (table, table.drop(columns="running")):
        found = watch(columns.rename(columns={"joules": "energy (J)"}))
        assert found["joules"] == approx(table["joules"].iloc[-1])
        assert [row for row in found["results"] if "predicted" not in row["flags"]] == []


def test_power_that_is_read_every_15_s_is_flagged(watch):
    assert watch(log(seconds=1800).iloc[::15])["flags"] == ["sampled_power"]


@pytest.mark.parametrize("lag_s", [1, 2])
def test_a_late_sensor_is_aligned(watch, lag_s):
    found = watch(served().log(lag_s=lag_s))
    assert found["cost_model"]["j_per_prompt_token"] == approx(TRUE["j_per_prompt_token"], rel=0.1)


def test_cached_prompts_cost_nothing_and_a_full_kv_cache_costs_more(watch):
    table, rng = log(), np.random.default_rng(0)
    table["cached_tokens"] = (
        (rng.integers(0, 9, len(table)) * table["prompt_tokens"].diff()).fillna(0).cumsum()
    )
    table["prompt_tokens"] += table["cached_tokens"]
    table["kv_usage"] = 0.5 + 0.4 * np.sin(table["seconds"] / 17)
    table["watts"] += 1.5 * table["kv_usage"] * table["steps"].diff().fillna(0)
    model = watch(table)["cost_model"]
    assert model["j_per_prompt_token"] == approx(TRUE["j_per_prompt_token"], rel=0.1)
    assert model["j_per_step_at_full_kv"] == approx(1.5, rel=0.1)


def test_power_that_the_counters_do_not_explain_gives_no_term(watch):
    table = log()
    table["watts"] = 300 + 100 * np.sin(table["seconds"] / 40)
    found = watch(table, "--idle-w", 100)
    assert [found["cost_model"][name] for name in TERMS] == [None] * 3 and found["prompt_j"] == 0


def test_without_steps_the_batch_is_that_of_the_gauge_and_there_is_no_term(watch):
    found = watch(log().drop(columns="steps"))
    assert [found["cost_model"][name] for name in TERMS] == [None] * 3
    rows = {row["batch"]: row["j_per_token"] for row in found["results"]}
    assert rows[8] == approx(j_per_token(8, 2.3), rel=0.1)


def test_prompts_that_were_not_counted_are_not_zero(watch):
    found = watch(log().assign(prompt_tokens=np.nan))
    assert found["prompt_tokens"] is found["cost_model"]["j_per_output_token"] is None


COUNTS = ["output_tokens", "prompt_tokens", "steps"]


def restart(table):
    table.loc[300:, COUNTS] -= table.loc[300, COUNTS]
    return table, {"reset": 1}


def zeros(table):
    table.loc[300, COUNTS] = 0
    return table, {"reset": 2}


def blanks(table):
    table.loc[300:303, [*COUNTS, "watts"]] = np.nan
    return table, {}


def suspension(table):
    table.loc[300:, "seconds"] += 9999
    return table, {"no_counters": 10000, "no_power": 1}  # the sensor still owed a second


def no_power(table):
    table.loc[[*range(300, 400)], "watts"] = np.nan
    return table, {"no_power": 101}


@pytest.mark.parametrize("event", [restart, zeros, blanks, suspension, no_power])
def test_an_event_is_a_gap_and_never_a_zero_or_a_spike(watch, event):
    table, gaps = event(log())
    found = watch(table)
    assert {gap["cause"]: gap["seconds"] for gap in found["gaps"]} == approx(gaps, abs=1.01)
    kept = np.array([0, 299, 400 if event is no_power else 300, 600.0])
    truth = served().at(kept).diff().iloc[[1, 3]].sum()
    assert found["j_per_token"] == approx(truth["joules"] / truth["output_tokens"], rel=0.01)
    assert {name: found["cost_model"][name] for name in TRUE} == approx(TRUE, rel=0.1)


def test_a_column_of_models_parts_the_set_ups(watch):
    table = log().assign(Model=lambda t: np.where(t["seconds"] < 300, "a", "/home/me/b"))
    tokens = {setup["model"]: setup["output_tokens"] for setup in watch(table)["setups"]}
    counts = table["output_tokens"]
    assert tokens == {"a": counts[299], "b": counts[600] - counts[300]}


def test_a_table_as_people_save_it_gives_the_same(watch):
    clean, table = watch(log()), log()
    table.insert(0, "Time", pd.to_datetime(1.8e9 + table.pop("seconds"), unit="s"))
    table = table.rename(columns={"watts": "Power (kW)", "output_tokens": "Output Tokens"})
    table["Power (kW)"] = (table["Power (kW)"] / 1000).round(6)
    found = watch(table[::-1], "--zone", "UTC", sep=";", decimal=",", encoding="utf-16")
    assert [found["cost_model"][n] for n in TRUE] == approx([clean["cost_model"][n] for n in TRUE])
    assert (
        found["joules"] == approx(clean["joules"]) and found["results"][0]["date"] == "2027-01-15"
    )


def test_power_from_a_log_of_its_own(watch, cli):
    time_s = np.arange(-2, 603, 0.25)
    watts = 4 * (served().joules(time_s + 0.125) - served().joules(time_s - 0.125))
    pd.DataFrame({"seconds": time_s, "watts": watts}).to_csv("power.csv", index=False)
    found = watch(log().drop(columns="watts"), "--power-log", "power.csv", "--boundary", "wall")
    assert (
        found["joules"] == approx(served().joules(600), rel=0.002) and found["boundary"] == "wall"
    )
    pd.DataFrame({"seconds": time_s + 1.8e9, "watts": watts}).to_csv("power.csv", index=False)
    assert "the same clock" in cli("watch", "--log", "log.csv", "--power-log", "power.csv").stderr


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda t: t.drop(columns="output_tokens"), "has no column output_tokens"),
        (lambda t: t.drop(columns="seconds"), "no column of times"),
        (lambda t: t.drop(columns="watts"), "no column of power"),
        (lambda t: t.iloc[:1], "no two rows"),
        (lambda t: t.assign(output_tokens=t["output_tokens"].diff()), "not a running total"),
        (lambda t: t.assign(steps=t["steps"].astype(str).mask(t.index == 7, "many")), "line 9"),
        (lambda t: pd.concat([t, t.assign(steps=2 * t["steps"])]).sort_index(), "its own"),
        (lambda t: pd.concat([t, t]), "time goes back"),
    ],
)
def test_refusals(cli, change, words):
    change(log()).to_csv("log.csv", index=False)
    done = cli("watch", "--log", "log.csv")
    assert done.returncode == 1 and words in done.stderr and not Path("runs").exists()


def test_cost_and_carbon_are_for_a_month_and_a_million_tokens(watch):
    found = watch(log(), "--price-per-kwh", 0.2, "--gco2-per-kwh", 400, "--pue", 1.5)
    kwh = 1.5 * found["joules"] / found["seconds"] * 730 / 1000
    assert [found[f"{n}_per_month"] for n in ("kwh", "cost", "gco2")] == approx(
        [kwh, 0.2 * kwh, 400 * kwh]
    )
    assert found["cost_per_m_tokens"] == approx(0.2 * 1.5 * found["j_per_token"] / 3.6)


def test_other_commands_take_the_folder(watch, cli, real_pages):
    name = "<b>$x$ =1"
    rows = watch(log(), "--out", "all/day", "--model", name, "--boundary", "gpu")["results"]
    page = Path("all/day/report.html").read_text()
    assert page.count("<img") == 3 and name not in page and "block jackknife" in page
    for source in ("all/day", "all/day/results.csv", "all"):
        assert list(energy.load(source)["j_per_token"]) == approx([r["j_per_token"] for r in rows])
    assert "traffic" in cli("compare", "all/day", "h100-llama3.1-8b").stdout
    assert cli("plot", "all/day", "h100-llama3.1-8b", "--out", "both.png").returncode == 0
    assert "we watched" in cli("report", "all/day", "--methods").stdout.lower()
    assert cli("dataset", "check", "all").returncode == 0
    assert cli("dataset", "build", "all", "--out", "set").returncode == 0
    assert set(pd.read_csv("set/results.csv")["workload"]) == {"traffic"}
    assert "already holds a watch" in cli("watch", "--log", "log.csv", "--out", "all/day").stderr
    assert "holds a watch" in cli("run", "--backend", "fake", "--out", "all/day").stderr


def test_a_long_record_is_thinned_without_changing_a_total(watch, monkeypatch):
    whole = watch(restart(log())[0], "--out", "out")
    monkeypatch.setattr(folder, "MOST_BYTES", Path("out/samples.csv").stat().st_size // 4)
    thin = folder.open_watch(Path("out"))
    assert len(thin.usages[0].intervals) < 160
    totals = thin.totals
    assert (totals.joules, totals.output_tokens) == approx(
        (whole["joules"], whole["output_tokens"])
    )


@pytest.mark.parametrize("name", ["watch.json", "samples.csv"])
def test_a_damaged_folder_is_named(watch, cli, name):
    watch(log(), "--out", "out")
    path = Path("out", name)
    path.write_text(path.read_text().replace("0", "x"))
    assert f"Cannot read {path}" in cli("report", "out").stderr


def test_a_damaged_field_of_a_watch_is_named(watch, cli):
    watch(log(), "--out", "out")
    path = Path("out/watch.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"idle_w": "low"}))
    assert "watch.json: idle_w is damaged" in cli("report", "out").stderr


def test_a_watch_is_analysed_once_until_it_changes(watch, cli, monkeypatch):
    watch(log(), "--out", "out")
    shutil.copytree("out", "copy")
    analysed = Mock(wraps=folder.analyse)
    monkeypatch.setattr(folder, "analyse", analysed)
    assert cli("report", "copy", "--rate", "1", "--new-tokens", "100").returncode == 0
    assert analysed.call_count == 1
    samples = Path("copy/samples.csv")
    whole_s = folder.open_watch(Path("copy")).totals.seconds
    samples.write_text("".join(samples.read_text().splitlines(keepends=True)[:-100]))
    assert folder.open_watch(Path("copy")).totals.seconds == approx(whole_s - 100)


# The published median errors of constant watts.
@pytest.mark.parametrize(
    ("name", "options", "constant_pct", "has_terms"),
    [
        ("h100_dense", (), 3.3, True),
        ("a100_bursty", ("--power-log", "a100_bursty.power4hz.csv"), 9.7, True),
        ("a100_bursty", (), 9.7, False),
        ("a100_prefix_cache", ("--idle-w", "85.7"), 7.1, False),
    ],
)
def test_real_traces_give_terms_only_where_they_beat_constant_watts(
    watch, corpus, name, options, constant_pct, has_terms
):
    options = [corpus / "traffic" / o if o.endswith(".csv") else o for o in options]
    model = watch(pd.read_csv(corpus / f"traffic/{name}.csv"), *options)["cost_model"]
    assert any(model[term] for term in TERMS) == has_terms
    assert model["held_out_error_pct"] < constant_pct or not has_terms
    if name == "h100_dense":
        published = {"idle_w": 122.7, "j_per_step": 1.93, "j_per_prompt_token": 0.015}
        assert {term: model[term] for term in published} == approx(published, rel=0.06)


def test_a_folder_of_format_1_opens():
    """A real llama-server wrote it, under a client that counted 976 tokens."""
    found = folder.open_watch(Path(__file__).parents[1] / "data/watch-1")
    assert (found.totals.output_tokens, round(found.totals.joules)) == (976, 447)
    assert [row["batch"] for row in found.rows] == [1, 2, 3, 4]
