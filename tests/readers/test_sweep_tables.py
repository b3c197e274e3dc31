"""Sweeps typed into a spreadsheet, llama-batched-bench's output, and our own tables."""

import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from pytest import approx

import energy
from energy.results.formats import to_csv
from energy.results.rows import conform

BATCHED_BENCH = """\
main: n_kv_max = 2048, n_batch = 2048, n_ubatch = 512

|    PP |     TG |    B |   N_KV |   T_PP s | S_PP t/s |   T_TG s | S_TG t/s |      T s |    S t/s |
|-------|--------|------|--------|----------|----------|----------|----------|----------|----------|
|   128 |     32 |    1 |    160 |    0.100 |  1280.00 |    0.800 |    40.00 |    0.900 |   177.78 |
|   128 |     32 |    2 |    320 |    0.200 |  1280.00 |    1.000 |    64.00 |    1.200 |   266.67 |
|   512 |     32 |    1 |    544 |    0.400 |  1280.00 |    1.000 |    32.00 |    1.400 |   388.57 |

llama_perf_context_print:        load time =     521.12 ms
"""


def load(text):
    Path("mine.csv").write_bytes(text.encode())
    return energy.load("mine.csv")


@pytest.mark.parametrize(
    "text",
    [
        "Batch size,tok/s,Power (W),mJ/token\n1,200,100,500\n4,800,160,200\n",
        "batch,J/token\n1,0.5\n4,0.2\n",
        "bs,Energy per token (mJ)\n1,500\n4,200\n",
        "Concurrency,Energy/token\n1,0.5 J\n4,200 mJ\n",
        "BatchSize,tokens/J\n1,2\n4,5\n",
        "batch,Wh per 1M tokens\n1,138.888889\n4,55.5555556\n",
        "batch,Throughput (tokens/sec),Avg power [kW],Peak power (W)\n1,200,0.1,9\n4,800,0.16,9\n",
        "batch,tok/s per user,watts\n1,200,100\n4,200,160\n",
        "Batch,Speed,Power\n,tok/s,mW\n1,200,100000\n4,800,160000\n",
        "batch,prefill tok/s,decode tok/s,power_w\n1,9,200 ± 3,100\n4,9,800 ± 5,160\n",
        "batch,tok/s,power_w,Wall power (W)\n1,200,100,300\n4,800,160,350\n8,OOM,,\n",
    ],
)
def test_headers_are_understood_with_their_units(text):
    results = load(text)
    assert list(results["j_per_token"]) == approx([0.5, 0.2])
    assert results["saving_pct"][1] == approx(60) and set(results["run_id"]) == {"mine"}


def test_a_plain_table_loads_no_library_that_it_does_not_need():
    Path("mine.csv").write_text("batch,tok/s,Power (W)\n1,200,100\n")
    code = (
        "import sys, pathlib; from energy.readers.sweeps.read import read_table; "
        "read_table(pathlib.Path('mine.csv')); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"clevercsv", "fsspec", "openpyxl", "scipy", "energy.readers.logs"}.isdisjoint(loaded)


def test_a_header_may_name_the_boundary():
    assert load("batch,tok/s,GPU power (W)\n1,200,100\n")["boundary"][0] == "gpu"


def test_batched_bench_gives_decode_speed_and_a_run_for_each_prompt_length():
    rows = [(128, 1, 40.0), (128, 2, 64.0), (512, 1, 32.0)]
    lines = "".join(
        json.dumps({"pp": pp, "tg": 32, "pl": pl, "speed_pp": 1280, "speed_tg": speed}) + "\n"
        for pp, pl, speed in rows
    )
    for text in (BATCHED_BENCH, "main: starting\n" + lines + '{"pp": 51'):
        results = load(text)
        assert list(results["run_id"]) == ["mine-pp128", "mine-pp128", "mine-pp512"]
        assert list(results["tokens_per_s"]) == [40, 64, 32]
        assert results["j_per_token"].isna().all() and set(results["engine"]) == {"llama.cpp"}


def test_equal_batches_are_rounds_unless_their_set_up_differs(caplog):
    assert list(load("batch,J/token,trial\n1,0.4,1\n1,0.6,2\n")["j_per_token"]) == approx([0.5])
    assert not caplog.text
    merged = load("Model,batch,J/token\nsmall,1,1\n,2,0.5\nlarge,1,4\n,2,3\n")
    assert list(merged["run_id"]) == ["mine-small"] * 2 + ["mine-large"] * 2
    capped = load("batch,J/token,cap\n1,0.4,200\n1,0.6,300\n")
    assert list(capped["run_id"]) == ["mine-cap-200", "mine-cap-300"]
    load("batch,J/token,x\n1,0.4,200\n1,0.6,300\n")
    assert "differ in 'x'" in caplog.text


def test_rows_without_a_batch_size_are_kept():
    results = load("batch,tokens_per_s,power_w\n,1000,100\n")
    assert results["batch"].isna().all() and results["j_per_token"][0] == approx(0.1)


@pytest.mark.parametrize(
    "text", ["NA", "007", "1e3", "=1+1", "'@x", " a, b ", "two\nlines", "#1", "Total", "é;\t|"]
)
def test_our_own_table_comes_back_unchanged(text):
    rounds = load("batch,tok/s,power_w\n1,200,100\n2,400,300\n1,210,100\n2,410,310\n")
    results = conform(rounds.assign(run_id=text, label=text, flags="noisy;drift"))
    pd.testing.assert_frame_equal(load(to_csv(results)), results, rtol=1e-6)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("batch,J/token\n1,0.5\n2,-0.2\n", "line 3: J/token is '-0.2', but it cannot be negative"),
        ("batch,J/token\n1,0.5\n\n2,inf\n", "line 4: J/token is 'inf'"),
        ("batch,J/token\n1.5,0.5\n", "line 2: batch is '1.5', but it must be a whole number"),
        ("batch,J/token\n0,0.5\n", "cannot be zero"),
        ("batch,tok/s,power_w\n1,5,0\n", "cannot be zero"),
        ("batch,tok/s,power_w\n1,5,3 V\n", "'3 V'"),
        ("batch,energy per token\n1,500\n", "no unit"),
        ("batch;tok/s\n1;1,234\n", "a decimal or a thousands separator"),
        ("batch,tok/s\n1,12,5\n", "3 cells under a header of 2"),
        ("batch,tok/s,boundary\n1,12,rack\n", "not a boundary"),
        ("batch,tok/s,GPU power,Wall power\n1,5,3,4\n", "no other, to `power_w`"),
        ("batch,j_per_token,unit\n1,500,mJ\n", "says 'mJ'"),
        ("batch,power_w [V],tok/s\n1,500,5\n", "wrong for that column"),
        ("batch,MJ/token\n1,500\n", "MJ is mega"),
        ("BATCH,MJ PER 1M TOKENS\n1,0.5\n", "milli or mega"),
        ("size,tok/s\n1,5\n", "no column of batch size"),
        ("time,power_w\n1,5\n", "energy integrate"),
        ("batch,tok/s\n", "no rows"),
    ],
)
def test_what_cannot_be_is_refused_with_its_cause(cli, text, cause):
    Path("mine.csv").write_text(text)
    done = cli("report", "mine.csv")
    assert done.returncode == 1 and cause in done.stderr


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("batch,tok/s,power_w,J/token\n1,200,100,0.7\n", "line 2: the J/token is 1.4 times"),
        ("batch,tok/s,PSU power\n1,200,100\n", "'PSU power' is not read"),
        ("batch,tok/s,power_w\n1,200,100\n2,110\n4,700,120\n", "line 3 has too few cells"),
        ("batch,J/token\n1,0.52\n2,0.31\n4,0.2", "Was it cut off?"),
        ("batch,tok/s,power_w\n1,200,100\n2,40", "line 3 looks cut off"),
    ],
)
def test_what_is_doubtful_is_said(caplog, text, warning):
    load(text)
    assert warning in caplog.text


def test_a_results_table_stays_ours_with_fewer_or_more_columns():
    released = Path(__file__).parents[1] / "data/format-1/results.csv"
    table = pd.read_csv(released).assign(label=" Total ", power_w=0)
    for other in (table, table.assign(later="x")):
        assert list(load(other.to_csv(index=False))["label"]) == [" Total "] * len(table)


@pytest.mark.parametrize(
    ("text", "runs"),
    [
        ("batch,J/token\n1,1\n2,0.5\nbatch,J/token\n4,0.3\n", ["mine"]),
        ("Run 1\nbatch,J/token\n1,1\nRun 2\nbatch,J/token\n1,1.1\n", ["mine"]),
        ("batch,J/token,Temp\n1,1,60\n1,1,61\n2,0.5,60\n2,0.5,61\n", ["mine"]),
        ("batch,J/token\n1,1\n2,0.5\nbatch,J/token\n1,9\n2,5\n", ["mine-1", "mine-2"]),
        ("batch,J/token\n8B\n1,1\n2,0.5\n70B\n1,9\n2,5\n", ["mine-8B", "mine-70B"]),
        ("A\nbatch,J/token\n1,1\nB\nmJ/token,bs\n9,2\n", ["mine-A", "mine-B"]),
        ("model,batch,J/token\nQwen,1,1\nqwen.,2,0.5\n", ["mine"]),
        ("run_id,batch,J/token\nleft,1,1\nright,2,0.5\n", ["left", "right"]),
        ("run_id,model,batch,J/token\nx,a,1,1\nx,b,1,9\n", ["x-a", "x-b"]),
        ("batch,J/token,spec\n1,1,\n2,0.5,\n1,2,on\n2,1,on\n", ["mine", "mine-on"]),
    ],
)
def test_rows_are_rounds_only_if_nothing_sets_them_apart(text, runs):
    assert list(load(text)["run_id"].unique()) == runs


def test_power_that_no_gpu_draws_is_flagged(caplog):
    results = load("batch,tok/s,GPU power (W),n_devices\n1,50,6500,1\n1,50,5600,8\n")
    assert list(results["flags"]) == ["implausible_power", ""] and "milliwatts" in caplog.text


@pytest.mark.parametrize(
    ("batch", "clocks", "runs"),
    [
        ([1, 2, 1, 2], [1200, 1200, 1800, 1800], ["sample-1200mhz", "sample-1800mhz"]),
        ([1, 1, 1, 1], [1200, 1200, 1800, 1800], ["sample-1200mhz", "sample-1800mhz"]),
        ([1, 1, 1, 2], [900, 1200, 1800, 1800], [f"sample-{n}mhz" for n in (900, 1200, 1800)]),
        ([1, 2, 1, 2], [1718, 2118, 1729, 2074], ["sample"]),
    ],
)
def test_a_set_clock_parts_runs_and_an_observed_one_does_not(csv_file, batch, clocks, runs):
    table = energy.load(csv_file(batch=batch, gpu_clock_mhz=clocks, j_per_token=[4, 3, 2, 1]))
    assert list(table["run_id"].unique()) == runs
    assert table["gpu_clock_mhz"].notna().all() == (len(runs) > 1)
