"""The results of programs that load a server.

`printed/` has what the real programs wrote against llama-server: vLLM 0.35, GuideLLM 0.8 and
AIPerf 0.13, cut down to what is read and its nearest decoys.
"""

import csv
import json
from pathlib import Path

import pandas as pd
import pytest
from pytest import approx

import energy

PRINTED = Path(__file__).parent / "printed"
VLLM = (PRINTED / "vllm.txt").read_text("utf-8")
SPEEDS = {1: 72.69, 2: 91.30, 4: 108.56}
RESULT = {"model_id": "m", "request_rate": "inf", "max_concurrency": 4, "num_prompts": 40}
RESULT |= {"completed": 40, "total_output_tokens": 4000, "output_throughput": 250}


def load(text):
    Path("x.txt").write_text(text, encoding="utf-8")
    return energy.load("x.txt")


def saved(*changes):
    return load("".join(json.dumps(RESULT | change) + "\n" for change in changes))


def speeds(table, load="batch"):
    assert table["run_id"].nunique() == 1
    return dict(zip(table[load], table["tokens_per_s"], strict=True))


@pytest.mark.parametrize(
    ("file", "load", "right"),
    [
        ("vllm.txt", "batch", SPEEDS),
        ("vllm.jsonl", "batch", SPEEDS),
        *((f"guidellm.{end}", "batch", {1: 50.6, 2: 52.9}) for end in ("txt", "csv", "json")),
        *((f"guidellm_rates.{end}", "rate_per_s", {1: 18.3, 2: 34.8}) for end in ("txt", "json")),
        *(
            (f"aiperf{end}", "batch", {1: 28.92, 2: 35.69})
            for end in ("_joined.json", "_sweep.json", "_sweep.csv")
        ),
    ],
)
def test_each_speed_is_that_of_its_own_load(file, load, right):
    assert speeds(energy.load(PRINTED / file), load) == approx(right, rel=2e-3)


@pytest.mark.parametrize(
    ("file", "ttft_ms", "ms_per_token", "requests"),
    [
        ("vllm.txt", 70.99, 18.57, 8),
        ("guidellm.json", 199.67, 26.06, 6),
        ("aiperf_joined.json", 333.26, 36.47, 6),
    ],
)
def test_latencies_and_the_model_come_along(file, ttft_ms, ms_per_token, requests):
    row = energy.load(PRINTED / file).iloc[1]
    assert row["model"].endswith("SmolLM2-135M-Instruct")
    assert (row["workload"], row["requests"]) == ("serve", requests)
    assert (row["ttft_ms"], row["ms_per_token"]) == approx((ttft_ms, ms_per_token), abs=0.01)


def test_older_vllms_print_the_load_only_before_the_banner():
    lines = VLLM.splitlines(keepends=True)
    older = "".join(line for line in lines if "concurrency:    " not in line)
    assert len(older) < len(VLLM) and speeds(load(older)) == SPEEDS


def test_a_start_without_a_result_lends_no_other_its_load():
    crashed = "Traffic request rate: 9.0\nMaximum request concurrency: 64\nTraceback\n"
    assert speeds(load(VLLM.replace("Namespace(", crashed + "Namespace(") + crashed)) == SPEEDS


def test_what_is_printed_of_two_models_is_two_runs():
    table = load(VLLM + VLLM.replace("135M", "360M"))
    assert table["run_id"].nunique() == 2 and set(table["repeats"]) == {1}
    assert set(load(VLLM + VLLM)["repeats"]) == {2}


def test_colours_and_quotation_marks_change_nothing():
    printed = (PRINTED / "guidellm.txt").read_text("utf-8")
    coloured = printed.replace("| ", "|\x1b[1m\xa0").replace(" |", " \x1b[0m|")
    assert speeds(load(coloured)) == {1: 50.6, 2: 52.9}
    table = pd.read_csv(PRINTED / "guidellm.csv", header=None)
    table.to_csv("q.csv", header=False, index=False, quoting=csv.QUOTE_ALL)
    assert speeds(energy.load("q.csv")) == approx({1: 50.6, 2: 52.9}, rel=1e-3)


def test_two_of_guidellms_tables_are_not_rounds():
    assert load((PRINTED / "guidellm.txt").read_text("utf-8") * 2)["run_id"].nunique() == 2


def test_other_numbers_of_prompts_or_lengths_are_not_rounds():
    each = [{"max_concurrency": c, "num_prompts": n * c} for n in (10, 50) for c in (1, 4)]
    assert list(saved(*each).groupby("run_id")["batch"].agg(list)) == [[1, 4], [1, 4]]
    assert saved({}, {"total_output_tokens": 40000})["run_id"].nunique() == 2


def test_no_more_requests_are_under_way_than_were_sent():
    assert list(saved({"num_prompts": 2})["batch"]) == [2]
    at_once = ({"max_concurrency": None, "num_prompts": n} for n in (1, 8))
    assert list(speeds(saved(*at_once))) == [1, 8]


def test_a_limit_is_the_load_only_where_it_is_swept_and_holds_requests_back():
    def run(rate, limit):  # a request takes a second
        return {"request_rate": rate, "max_concurrency": limit, "mean_tpot_ms": 10}

    assert list(speeds(saved(run(20, 2), run(20, 8)))) == [2, 8]
    assert list(speeds(saved(run(2, 8), run(20, 8)), "rate_per_s")) == [2, 20]
    never_reached = saved(run(2, 16), run(2, 32))
    assert never_reached["batch"].isna().all() and never_reached["run_id"].nunique() == 2
    grid = saved(*(run(rate, limit) for rate in (20, 30) for limit in (2, 8)))
    assert list(grid.groupby("run_id")["batch"].agg(list)) == [[2, 8], [2, 8]]


def test_sglangs_measured_concurrency_is_no_setting_and_its_servers_options_are():
    def run(concurrency, tp_size):
        server = {"model_path": "m", "tp_size": tp_size, "random_seed": concurrency}
        return {"concurrency": concurrency, "server_info": server, "mean_e2e_latency_ms": 1500}

    rounds = saved(run(3.91, 1), run(3.97, 1))
    assert list(rounds.loc[0, ["repeats", "latency_s"]]) == [2, 1.5]
    assert saved(run(3.91, 1), run(3.97, 2))["run_id"].nunique() == 2


def test_a_summary_without_its_load_names_the_file_to_give():
    with pytest.raises(energy.EnergyError, match=r"profile_export_aiperf\.json"):
        load("Metric,avg,min,max\nRequest Latency (ms),880.37,552.95,1060\n")


def test_anyones_list_called_benchmarks_is_a_table():
    assert list(load('{"benchmarks": [{"batch": 2, "tok/s": 9}]}')["tokens_per_s"]) == [9]
