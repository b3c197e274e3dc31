"""`table` and `compare` give the same figures for the same runs."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from energy import analysis
from fakes.run_folder import write_run


def study(replicates, saves=1.0):
    """In int4, batch 4 costs `saves` times what it would with bf16's saving."""
    random = np.random.default_rng(3)
    for precision, level in (("bf16", 2.5), ("int4", 1)):
        for number in range(1, replicates + 1):
            costs = dict(zip((1, 2, 4), level * random.normal(1, 0.02, 3), strict=True))
            costs[4] *= saves if precision == "int4" else 1
            write_run(Path("s", f"{precision}-r{number}"), cost=costs.get, precision=precision)


@pytest.fixture
def compared(said):
    return lambda *more: json.loads(said("compare", "s", "--format", "json", *more))


@pytest.mark.parametrize("replicates", [1, 2, 3])
def test_a_ratio(compared, replicates):
    study(replicates)
    cell = analysis.table("s", where="batch=4", baseline="precision=int4").iloc[0]
    (gap,) = compared("--at", 4)["gaps"]
    assert [gap[name] for name in ("ratio", "ratio_lo", "ratio_hi")] == pytest.approx(
        list(cell[["ratio", "ratio_lo", "ratio_hi"]])
    )
    assert gap["resolved"] == cell["resolved"] == (replicates > 1)


@pytest.mark.parametrize(("saves", "resolved"), [(1, False), (1.4, True)])
def test_the_difference_between_two_savings(compared, saves, resolved):
    study(3, saves)
    options = {"where": "batch=4", "value": "total_saving_pct", "baseline": "precision=int4"}
    cells = analysis.table("s", **options)
    names = ["difference", "difference_lo", "difference_hi", "resolved"]
    assert [compared()["savings"][-1][name] for name in names] == pytest.approx(
        list(cells.loc[0, names])
    )
    assert cells["difference"][0] == pytest.approx(cells["value"][0] - cells["value"][1])
    truth = 100 * (saves - 1) * 120 / 105 / 4
    assert cells["difference_lo"][0] < truth < cells["difference_hi"][0]
    assert cells["resolved"][0] == resolved


def test_a_pooled_saving_is_the_same_by_either_way_and_stays_below_100(table):
    runs = [
        table(run_id=f"r{n}", batch=[1, 8], j_per_token=j) for n, j in enumerate([[1, 0.9], [9, 1]])
    ]
    both = pd.concat(runs)
    saving = analysis.table(both, value="total_saving_pct").iloc[-1]
    ratio = analysis.table(both, baseline="batch=1").iloc[-1]
    assert list(saving[["value", "value_lo", "value_hi"]]) == pytest.approx(
        list(100 - 100 * ratio[["ratio", "ratio_hi", "ratio_lo"]])
    )
    assert saving["value"] == pytest.approx(81) and saving["value_hi"] <= 100


def test_a_table_has_one_notation(said):
    study(2)
    write_run(Path("s", "int4-r3"), cost=lambda batch: 9 if batch == 1 else 1, precision="int4")
    rows = said("table", "s", "--columns", "batch", "--format", "markdown").rpartition("|")[0]
    assert rows.count("–") == 6 and "±" not in rows


def test_compare_pools_a_study_and_takes_where(cli, compared):
    study(3)
    assert [(row["run_id"], row["runs"]) for row in compared()["results"]] == [
        ("bf16", 3),
        ("int4", 3),
    ]
    assert {row["batch"] for row in compared("--where", "batch<4")["results"]} == {2}
    assert len(cli("compare", "s").stdout.splitlines()) < 60
