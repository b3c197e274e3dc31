import math
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from energy.analysis import table as tabulated
from energy.errors import UsageError
from energy.findings.pooling import pooled, ratio_of


def runs(values, prefix="r"):
    return [{"run_id": f"{prefix}{i}", "j_per_token": value} for i, value in enumerate(values)]


def replicates(**columns):
    return pd.DataFrame({"run_id": ["r1", "r2"], "batch": 1, "j_per_token": [1.0, 2.0]} | columns)


def test_a_pooled_interval_is_students_between_the_runs_and_not_below_zero():
    values = [0.98, 1.0, 1.05]
    ends = stats.ttest_1samp(values, 0).confidence_interval()
    assert pooled(runs(values), "j_per_token") == pytest.approx((1.01, *ends))
    assert pooled(runs([1, 2]), "j_per_token").low == 0


def test_a_ratios_interval_is_welchs_on_the_relative_values():
    above, below = np.array([2.0, 2.2, 1.9, 2.1]), np.array([1.0, 1.01, 0.97])
    welch = stats.ttest_ind(above / above.mean(), below / below.mean(), equal_var=False)
    ratio = above.mean() / below.mean()
    found = ratio_of(runs(above, "a"), runs(below, "b"), "j_per_token")
    assert found == pytest.approx((ratio, *(ratio * np.exp(welch.confidence_interval()))))


def test_what_a_run_shares_with_itself_cancels_in_its_ratio():
    found = ratio_of(runs([0.5, 1, 2]), runs([1, 2, 4]), "j_per_token")
    assert found == pytest.approx((0.5, 0.5, 0.5))


def test_a_lone_run_is_taken_to_vary_as_the_other_sides_runs_do():
    alone = {"run_id": "x", "j_per_token": 1.0, "j_per_token_hi": 1.001, "repeats": 3}
    found = ratio_of([alone], runs([0.9, 1.0, 1.1]), "j_per_token")
    assert math.log(found.high) == pytest.approx(4.3027 * 0.1 * math.sqrt(1 + 1 / 3), rel=1e-4)


def test_a_ratio_within_one_run_agrees_with_its_saving(table):
    run = table(batch=[1, 1, 1, 2, 2, 2], j_per_token=[1.0, 1.2, 1.1, 0.5, 0.61, 0.54])
    cell = tabulated(run, baseline="batch=1").iloc[1]
    saving = run.iloc[1][["total_saving_pct_hi", "total_saving_pct_lo"]]
    assert [cell["ratio_lo"], cell["ratio_hi"]] == pytest.approx(list(1 - saving / 100))


@pytest.mark.parametrize(
    ("name", "values", "named"),
    [
        ("device", ["x", "y"], "device"),
        ("device", ["x", None], "device"),
        ("engine_options", ["a=1", "a=2"], "engine_options"),
        ("prompt_tokens", [128, 129], "prompt_tokens"),
        ("boundary", ["gpu", "wall"], "boundary"),
        ("label", ["cool", "hot"], "label"),
        ("tool_version", ["0.1.0", "0.2.0"], "tool_version"),
        ("flags", ["estimated", ""], "conditions"),
        ("batch", [1, 2], "batch"),
    ],
)
def test_unlike_runs_are_never_pooled_and_the_remedy_works(name, values, named):
    unlike = replicates(**{name: values})
    with pytest.raises(UsageError, match=f"Add {named} to --rows"):
        tabulated(unlike, rows="model", columns=[])
    assert tabulated(unlike, rows=["model", named], columns=[])["value"].tolist() == [1, 2]


@pytest.mark.parametrize(
    "columns",
    [
        {"date": ["2026-01-01", "2026-01-02"], "bandwidth_gb_s": [900, 910], "tflops": [50, 51]},
        {"flags": ["noisy", ""]},
        {"workload": "serve", "prompt_tokens": [127, 128], "new_tokens": 64},
    ],
)
def test_what_varies_between_replicates_does_not_part_them(columns):
    cells = tabulated(replicates(**columns), rows="model")
    assert cells[["runs", "value"]].to_numpy().tolist() == [[2, 1.5]]


def test_savings_from_different_sizes_are_not_pooled(table):
    both = pd.concat(table(run_id=str(n), batch=[n, 8], j_per_token=[8 / n, 1]) for n in (1, 2))
    with pytest.raises(UsageError, match="first_batch"):
        tabulated(both, rows="model", value="total_saving_pct", where="batch=8")


@pytest.mark.slow
def test_intervals_hold_the_truth_92_to_98_percent_of_the_time():
    benchmark = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/pooled_intervals.py"))
    for name, share in benchmark["coverage"](3, 3, trials=600).items():
        assert 0.92 <= share <= 0.98, name
