"""Rows that are no rounds, and figures that contradict each other."""

from pathlib import Path

import pytest
from pytest import approx

import energy


def load(text):
    Path("x.csv").write_text(text, encoding="utf-8")
    return energy.load("x.csv")


def table(column, good, bad):
    rows = [(1, 99, 300, good[0]), (1, 101, 300, good[1]), (1, 2, 0, bad)]
    return f"batch,tok/s,power_w,{column}\n" + "".join(f"{a},{b},{c},{d}\n" for a, b, c, d in rows)


@pytest.mark.parametrize(
    ("column", "good", "bad"),
    [
        *(("trial", (1, 2), bad) for bad in ("std", "Std. Dev.", "SD", "max", "p95", "warm-up")),
        ("repeat", ("run 1", "run 2"), "stdev"),
        ("round", (1, 2), "Mean:"),
        ("Run", (1, 2), "Streuung"),
        ("status", ("ok", "OK."), "failed"),
        ("stat", ("", ""), "sem"),
        *(("Status", ("ok", "ok"), bad) for bad in ("FAILED", "OOM", "timed out", "error: 500")),
        ("notes", ("", "error bars are wide"), "crashed"),
        ("error", ("", "no error"), "CUDA out of memory"),
        ("success", (True, True), False),
        ("ok", (1, 1), 0),
        ("is_warmup", (False, False), True),
    ],
)
def test_statistics_failures_and_warm_ups_are_no_rounds(column, good, bad):
    results = load(table(column, good, bad))
    assert list(results["tokens_per_s"]) == [100] and list(results["repeats"]) == [2]


def test_a_failure_is_named_and_an_unknown_status_is_not_pooled(caplog):
    load(table("status", ("ok", "ok"), "failed"))
    assert "line 4 is left out, since its status is 'failed'" in caplog.text
    other = load(table("status", ("gut", "gut"), "kaputt").replace(",0,", ",90,"))
    assert list(other["tokens_per_s"]) == [100, 2]


def test_means_count_where_there_are_no_rounds():
    text = "stat,batch,tok/s\nmean,1,100\nstd,1,2\nmean,2,190\nstd,2,3\n"
    assert list(load(text)["tokens_per_s"]) == [100, 190]


@pytest.mark.parametrize(
    ("column", "cells"),
    [("chip", ("Pro", "Max")), ("model", ("Llama", "SD")), ("gpu_clock_mhz", (900, "max"))],
)
def test_a_name_or_a_setting_is_no_statistic(column, cells):
    results = load(f"{column},batch,tok/s\n{cells[0]},1,10\n{cells[1]},1,30\n")
    assert sorted(results["tokens_per_s"]) == [10, 30]


@pytest.mark.parametrize("column", ["meter", "source", "tool_version", "weight_bytes"])
def test_a_column_of_ours_sets_rows_apart(column):
    results = load(f"batch,J/token,{column}\n1,1,1\n2,0.5,1\n1,8,8\n2,4,8\n")
    assert list(results["j_per_token"]) == [1, 0.5, 8, 4] and results["run_id"].nunique() == 2


def test_a_named_run_may_cite_a_source_for_each_round():
    assert list(load("run_id,batch,J/token,source\na,1,1,x\na,1,1.1,y\n")["repeats"]) == [2]


def test_each_boundary_of_a_run_may_have_its_meter():
    results = load("batch,J/token,boundary,meter\n1,1,gpu,nvml\n1,2,wall,plug\n")
    assert list(results["run_id"]) == ["x", "x"]


@pytest.mark.parametrize(
    ("row", "header", "remedy"),
    [("200,100,500", "J/token", "mJ/token"), ("25,100,0.5", "tok/s", "tok/s per user")],
)
def test_energy_that_contradicts_power_and_speed_is_refused(row, header, remedy):
    text = f"batch,tok/s,power_w,J/token\n8,{row}\n"
    with pytest.raises(energy.EnergyError, match=f"line 2: the J/token is .*`{remedy}`"):
        load(text)
    assert list(load(text.replace(header, remedy))["j_per_token"]) == approx([0.5])
