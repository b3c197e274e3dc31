import pytest

import energy
from energy.analysis import find_limits, split_savings

DOUBLINGS = [1, 2, 4, 8, 16, 32]


def test_a_roofline_device_has_each_limit_where_its_closed_form_puts_it(table):
    speed = [100 * min(batch, 8) for batch in DOUBLINGS]
    limits = find_limits(table(batch=DOUBLINGS, tokens_per_s=speed, power_w=200))
    found = {name: (limit.reached, limit.batch) for name, limit in limits.items()}
    assert found == {"linear_scaling": (True, 16), "ceiling": (True, 8), "cheapest": (True, 8)}


def test_nothing_is_reached_while_speed_is_proportional(table):
    limits = find_limits(table(batch=[1, 2, 4], tokens_per_s=[10, 20, 40], power_w=50))
    assert not any(limit.reached for limit in limits.values())
    assert all("Not reached: try a larger batch" in limit.text for limit in limits.values())


def test_one_small_flat_step_at_the_end_is_no_ceiling(table):
    limits = find_limits(table(batch=[1, 4, 7, 8], tokens_per_s=[10, 39, 66, 65.5], power_w=50))
    assert not limits["ceiling"].reached
    assert not limits["cheapest"].reached


def test_a_ceiling_from_scattered_rounds_is_called_doubtful(table):
    def text(speeds):
        results = table(batch=[1, 1, 2, 2], tokens_per_s=speeds, power_w=50)
        return find_limits(results)["ceiling"].text

    assert "may be chance" in text([8, 12, 8, 12])
    assert "may be chance" not in text([10, 10, 10, 10])


def test_the_m5_pro_is_cheapest_at_16_and_worse_at_32():
    cheapest = find_limits(energy.load("m5-pro-qwen2.5-7b"))["cheapest"]
    assert (cheapest.reached, cheapest.batch) == (True, 16)
    assert "batch 32 is worse by 24%" in cheapest.text


def test_the_strix_halo_climbs_again_after_its_stall():
    limits = find_limits(energy.load("strix-halo-qwen2.5-7b"))
    assert not limits["ceiling"].reached
    assert not limits["cheapest"].reached


@pytest.mark.parametrize(("most", "batch"), [(10, 2), (20, 4), (40, 4), (9.9, None)])
def test_fast_enough_is_the_cheapest_within_the_limit_and_the_smallest_on_a_tie(table, most, batch):
    # 10, 10, 13.3 and 26.7 ms a token; batches 4 and 8 cost the same.
    results = table(batch=[1, 2, 4, 8], tokens_per_s=[100, 200, 300, 300], power_w=90)
    assert find_limits(results, max_ms_per_token=most)["fast_enough"].batch == batch


def test_a_served_table_without_times_is_judged_by_batch_over_speed():
    limit = find_limits(energy.load("m5-pro-qwen2.5-7b"), max_ms_per_token=30)["fast_enough"]
    assert limit.batch == 8  # 8 ÷ 329.5 is 24 ms, and 16 ÷ 369.6 is 43 ms
    assert "taken as batch ÷ speed" in limit.text


def test_a_batch_with_failed_requests_is_never_fast_enough(table):
    results = table(batch=[1, 2], j_per_token=[2, 1], ttft_ms=[50, 40], errors=[0, 3])
    assert find_limits(results, max_ttft_ms=100)["fast_enough"].batch == 1


def test_a_missing_column_is_named(table):
    limits = find_limits(table(batch=[1, 2], j_per_token=[2, 1]), max_latency_s=1)
    assert limits["ceiling"].needs == ("tokens_per_s",)
    assert limits["fast_enough"].needs == ("latency_p99_s",)


def test_the_eight_gpu_server_tops_out_at_256(csv_file, said):
    path = csv_file(
        batch=[64, 128, 256, 512, 768, 1024],
        tokens_per_s=[2025, 2906, 3963, 3988, 3991, 3997],
        latency_s=[None, None, 32.9, 49.1, 65.5, 81.7],
        latency_p99_s=[None, None, 33.0, 65.5, 98.1, 130.6],
    )
    text = said("report", path, "--max-latency-s", 60)
    assert "About 4,000 tokens/s, reached at batch 256; beyond it only latency grows" in text
    assert "Finding the cause needs peak_batch" in text
    assert "Batch 256 is the fastest within 60 s" in text


def served(table, **changes):
    columns = {
        "workload": "serve",
        "batch": [1, 2, 4, 8, 16],
        "tokens_per_s": [50, 100, 200, 200, 200],
        "peak_batch": [1, 2, 4, 4, 4],
        "ms_per_token": [20, 20, 20, 20, 20],
        "ttft_ms": [30, 30, 30, 2000, 6000],
    }
    return find_limits(table(**columns | changes))["ceiling"]


@pytest.mark.parametrize(
    "changes",
    [{}, {"tokens_per_s": [50, 100, 190, 200, 215]}, {"peak_batch": [1, 2, 4, 4, 5]}],
    ids=["clean", "noisy speed", "a peak one too high"],
)
def test_queueing_behind_four_slots_is_the_servers_limit(table, changes):
    ceiling = served(table, **changes)
    assert (ceiling.reached, ceiling.batch, ceiling.cause) == (True, 4, "server")
    assert "server limit at 4" in ceiling.text


def test_slots_between_two_measured_sizes_are_found(table):
    ceiling = served(table, peak_batch=[1, 2, 4, 6, 6], tokens_per_s=[50, 100, 200, 300, 300])
    assert ceiling.cause == "server"
    assert "server limit at 6" in ceiling.text


def test_slower_tokens_for_all_are_the_devices_limit(table):
    ceiling = served(table, peak_batch=[1, 2, 4, 8, 16], ms_per_token=[20, 20, 20, 40, 80])
    assert (ceiling.batch, ceiling.cause) == (4, "device")


def test_slots_that_fill_after_the_device_does_are_not_blamed(table):
    ceiling = served(
        table,
        tokens_per_s=[50, 100, 100, 100, 100],
        peak_batch=[1, 2, 4, 8, 8],
        ms_per_token=[20, 20, 40, 80, 80],
    )
    assert (ceiling.batch, ceiling.cause) == (2, "device")
    assert "also a server limit at 8" in ceiling.text


def test_a_slow_client_is_not_taken_for_the_server(table):
    assert served(table, flags=["", "", "", "", "client_limited"]).cause == "client"


def test_second_sequence_saves_nothing_when_power_doubles(table):
    steps = split_savings(table(batch=[1, 2, 3], tokens_per_s=[10, 20, 30], power_w=[5, 10, 10]))
    assert steps["speed_gained_pct"].tolist() == pytest.approx([100, 50])
    assert steps["power_added_pct"].tolist() == pytest.approx([100, 0])
    assert steps["saving_pct"].tolist() == pytest.approx([0, 100 / 3])


def test_a_queue_is_found_even_if_waiting_connections_slow_the_tokens(table):
    seen = {
        "batch": [2, 4, 8],
        "tokens_per_s": [3098, 2490, 1303],
        "peak_batch": [2, 4, 4],
        "ms_per_token": [0.623, 1.52, 3.07],
        "ttft_ms": [7.9, 8.83, 656],
    }
    assert "server limit at 4" in find_limits(table(**seen))["ceiling"].text
