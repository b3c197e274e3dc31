import io

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from energy.results import quality
from energy.results.formats import to_csv
from energy.results.rows import rows_of
from energy.results.savings import summarise


def rounds(energy_by_batch):
    rows = [(batch, j) for batch, values in energy_by_batch.items() for j in values]
    return pd.DataFrame(rows, columns=["batch", "j_per_token"])


def test_columns_follow_their_closed_forms():
    # A step costs 6 J and 1 J more for each sequence.
    results = summarise(rounds({1: [7], 2: [4], 6: [2]}))
    assert list(results["saving_pct"][1:]) == pytest.approx([300 / 7, 50])
    assert list(results["total_saving_pct"]) == pytest.approx([0, 300 / 7, 500 / 7])
    assert list(results["saving_j_per_seq"][1:]) == pytest.approx([3, 0.5])
    assert list(results["marginal_j"][1:]) == pytest.approx([1, 1])
    assert results.filter(regex="_(lo|hi)$").isna().all(axis=None)


def test_second_sequence_saves_nothing_when_power_doubles():
    table = pd.DataFrame({"batch": [1, 2], "tokens_per_s": [100, 200], "power_w": [20, 40]})
    results = summarise(table.assign(idle_w=5))
    assert results["saving_pct"][1] == pytest.approx(0)
    assert list(results["net_j_per_token"]) == pytest.approx([0.15, 0.175])


def test_the_interval_is_students():
    values = [1.0, 1.1, 0.95, 1.02]
    row = summarise(rounds({1: values})).iloc[0]
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert (row["j_per_token_lo"], row["j_per_token_hi"]) == pytest.approx(tuple(expected))


def test_pairing_by_round_cancels_what_a_round_shares():
    row = summarise(rounds({1: [10, 12, 14], 2: [5, 6, 7]})).iloc[1]
    assert (row["saving_pct_lo"], row["saving_pct_hi"]) == pytest.approx((50, 50))


def test_energy_is_mean_power_over_mean_speed():
    table = pd.DataFrame({"batch": 1, "tokens_per_s": [50, 150], "power_w": [100, 100]})
    assert summarise(table)["j_per_token"][0] == pytest.approx(1)


def test_a_results_table_passes_through_unchanged():
    results = summarise(rounds({1: [10, 12, 13], 2: [5, 6.5, 7], 4: [4, 4.2, 4.1]}))
    again = summarise(pd.read_csv(io.StringIO(to_csv(results))))
    pd.testing.assert_frame_equal(again, results, rtol=1e-6)


def test_dropping_a_row_drops_the_interval_that_compared_with_it():
    results = summarise(rounds({1: [10, 12, 13], 2: [5, 6.5, 7], 4: [4, 4.2, 4.1]}))
    row = summarise(results.drop(index=1)).iloc[1]
    assert row["saving_pct"] == pytest.approx(row["total_saving_pct"])
    assert np.isnan(row["saving_pct_lo"]) and row["total_saving_pct_lo"] > 0


def flags_of(speeds_by_round):
    rows = [
        {"round": i, "batch": b, "tokens_per_s": b * speed * (1 + 0.001 * (-1) ** (b + i))}
        for i, speed in enumerate(speeds_by_round)
        for b in range(1, 9)
    ]
    table = pd.DataFrame(rows).assign(power_w=100.0)
    return set(quality.flag_results(summarise(table), table, 2)["flags"])


def test_a_trend_is_drift_and_a_scatter_is_only_noise():
    assert flags_of([100, 100.1, 99.9]) == {""}
    assert flags_of([100, 97, 94]) == {"noisy;drift"}
    assert flags_of([100, 94, 100]) == {"noisy"}


def test_the_rounds_needed_do_reach_the_tolerance():
    values = [0.97, 1.0, 1.03]
    total = 3 + quality.rounds_needed(summarise(rounds({1: values})), 2)
    width = {n: stats.t.ppf(0.975, n - 1) * 0.03 / n**0.5 for n in (total - 1, total)}
    assert width[total] <= 0.02 < width[total - 1]


def test_with_unequal_rounds_the_interval_holds_every_round_that_the_saving_does():
    one, two = [1.0, 1.001, 0.7, 1.3], [0.9, 0.902]
    row = summarise(rounds({1: one, 2: two})).iloc[1]
    welch = stats.ttest_ind(2 * np.array(two), one, equal_var=False).confidence_interval()
    assert (row["marginal_j_lo"], row["marginal_j_hi"]) == pytest.approx(tuple(welch))
    assert row["saving_pct_lo"] < 0 < row["saving_pct"]


def test_speed_and_energy_come_from_the_same_rounds():
    table = pd.DataFrame({"batch": 1, "tokens_per_s": [100, 100, 10], "power_w": [50, 50, None]})
    row = summarise(table).iloc[0]
    assert list(row[["tokens_per_s", "j_per_token", "repeats"]]) == [100, 0.5, 2]


def test_no_interval_reaches_below_zero_energy():
    results = summarise(rounds({1: [1, 3], 2: [1.5, 0.5]}))
    assert list(results["j_per_token_lo"]) == [0, 0] and results["saving_pct_hi"][1] == 100
    assert results["j_per_token_hi"][0] == pytest.approx(2 + stats.t.ppf(0.975, 1))


@pytest.mark.parametrize(
    ("workload", "joules"), [("serve", 200), ("request", 200), ("decode", None)]
)
def test_a_request_costs_mean_power_over_mean_requests_a_second(workload, joules):
    # 0.25 and 0.75 requests a second, at 100 W
    table = pd.DataFrame({"tokens_per_s": [100, 75], "new_tokens": [400, 100], "power_w": 100})
    results = summarise(table.assign(batch=4, workload=workload))
    assert results["j_per_request"][0] == pytest.approx(joules or np.nan, nan_ok=True)
    again = summarise(pd.read_csv(io.StringIO(to_csv(results))))
    pd.testing.assert_frame_equal(again, results, rtol=1e-6)


@pytest.mark.parametrize(
    ("second", "workload", "flagged"),
    [
        ([219, 220, 218], "decode", True),
        ([180, 260, 218], "decode", False),  # not resolved
        ([199, 200, 198], "decode", False),
        ([219, 220, 218], "serve", False),  # a server has no common step
    ],
)
def test_a_step_that_gets_shorter_is_the_kernels_doing(second, workload, flagged):
    table = pd.DataFrame({"batch": [1] * 3 + [2] * 3, "tokens_per_s": [100, 101, 99, *second]})
    flags = summarise(table.assign(workload=workload))["flags"]
    assert list(flags) == ["", "kernel_change" if flagged else ""]


@pytest.mark.parametrize(("watts", "flags"), [([60.5, 61], "wrong_device"), ([60.5, 90], "")])
def test_power_that_never_rises_above_idle_is_not_the_works(watts, flags):
    table = pd.DataFrame({"batch": [1, 2], "tokens_per_s": 10, "power_w": watts, "idle_w": 60})
    assert [row["flags"] for row in quality.flag_rows(rows_of(summarise(table)))] == [flags, flags]
