import io
import json
import os
import shutil
from dataclasses import replace

import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import energy
from energy.analysis import find_limits
from energy.findings.comparison import compare_runs
from energy.findings.cost import Tariff
from energy.flags import FLAGS
from energy.report.text.comparison import summarise_comparison
from energy.report.text.summary import summarise_run
from energy.store.folder import read_manifest
from energy.words import bounded, figure, percent
from fakes.run_folder import write_run


def test_the_m5_pros_second_sequence_saves_nothing_beyond_the_noise(said):
    text = said("report", "m5-pro-qwen2.5-1.5b")
    assert "second sequence saved 1.3% per token (within the noise); batch 8 saved 72%." in text
    assert "brought 70% more speed for 67% more power" in text
    assert "the processor or SoC, without memory (chip)" in text
    assert text.startswith("Measured by others: ")


def test_the_rtx_laptops_second_sequence_saves_41_percent(said):
    text = said("report", "rtx-5070-ti-laptop-qwen2.5-1.5b")
    assert "second sequence saved 41% per token; batch 8 saved 74%." in text
    assert "about 5% on NVIDIA boards" in text


def test_an_estimate_is_marked_in_the_first_word_and_in_every_row(cli, csv_file):
    path = csv_file(batch=[1, 2, 4], tokens_per_s=[10, 19, 35], power_w=7, flags="estimated")
    lines = cli("report", path, "--price-per-kwh", 1).stdout.splitlines()
    rows = [line for line in lines if line.split()[:1] in (["1"], ["2"], ["4"])]
    assert len(rows) == 5  # the results and the steps
    assert all(row.endswith("estimated") for row in rows)
    assert lines[0].startswith("ESTIMATED, not measured: ")
    text = " ".join(" ".join(lines).split())
    assert "batch 4 brought 3.50× the speed" in text
    assert text.index("Speed-up") < text.index("Watts")


@pytest.mark.parametrize("command", [("report",), ("compare", "h100-llama3.1-8b")])
def test_an_estimate_gets_no_lower_bound_cost_or_carbon(cli, said, csv_file, command):
    sweep = {"batch": [1, 2], "tokens_per_s": [10, 19], "power_w": 7, "new_tokens": 32}
    path = csv_file(**sweep, workload="request", flags="estimated")
    words = (*command, path, "--price-per-kwh", 1, "--gco2-per-kwh", 400)
    lines = cli(*words).stdout.splitlines()
    assert not [line for line in lines if "≥" in line and line.endswith("estimated")]
    assert "An estimate gets no cost or carbon" in said(*words)
    assert command[1:] or "lower bound" not in said(*words)
    rows = json.loads(cli(*words, "--format", "json").stdout)["results"]
    priced = [
        name for name in rows[-1] if "_per_m_" in name or "_per_k_" in name or "bound_" in name
    ]
    assert len(priced) == 6 and [rows[-1][name] for name in priced] == [None] * 6


def test_no_advice_asks_for_hundreds_of_rounds(said, csv_file):
    path = csv_file(batch=[1, 1, 1], tokens_per_s=[10, 30, 19], power_w=7, flags="noisy")
    text = said("report", path)
    assert "Rounds differ too much" in text and "--repeats" not in text


def test_a_speed_up_far_above_the_ratio_of_batch_sizes_gets_a_word(said, csv_file):
    text = said(
        "report", csv_file(batch=[1, 2], tokens_per_s=[5, 100], power_w=300, workload="serve")
    )
    assert "saved 95% per token (overstated)" in text and "Batching cannot do that" in text


def test_speed_alone_shows_no_energy(said, csv_file):
    text = said("report", csv_file(batch=[1, 2], tokens_per_s=[10, 15], meter="none"))
    assert "speed only" in text
    assert "Batch 1 gave 10.0 tokens/s; batch 2 gave 50% more speed. No power was measured" in text
    assert "Watts" not in text


def test_another_boundary_is_shown_when_asked_for(cli, said, csv_file):
    path = csv_file(batch=[1, 1], boundary=["chip", "system"], j_per_token=[20, 50])
    assert "costs 20.0 J" in said("report", path)
    assert "--boundary system" in said("report", path)
    assert "costs 50.0 J" in said("report", path, "--boundary", "system")
    assert len(json.loads(said("report", path, "--format", "json"))["results"]) == 2
    assert "It has chip and system" in cli("report", path, "--boundary", "wall").stderr


@pytest.mark.parametrize(("boundary", "low"), [("wall", False), ("gpu", True), ("chip", True)])
def test_3_6_joules_a_token_are_a_kilowatt_hour_a_million(cli, said, csv_file, boundary, low):
    path = csv_file(batch=[1], j_per_token=[3.6], boundary=boundary)
    prices = ("report", path, "--price-per-kwh", 0.2, "--gco2-per-kwh", 400, "--pue", 1.5)
    row = pd.read_csv(io.StringIO(cli(*prices, "--format", "csv").stdout)).iloc[0]
    assert (row["cost_per_m_tokens"], row["gco2_per_m_tokens"]) == pytest.approx((0.3, 600))
    assert row["cost_is_lower_bound"] == low
    assert ("lower bound" in said(*prices)) == low


def test_rates_show_energy_against_latency_and_the_overload(said, csv_file):
    path = csv_file(
        batch=None,
        rate_per_s=[0.1, 1, 10],
        workload="serve",
        tokens_per_s=[5, 50, 100],
        power_w=[100, 150, 200],
        latency_s=[2, 3, 90],
        latency_p99_s=[2, 5, 99],
        flags=["", "", "overloaded"],
    )
    text = said("report", path, "--max-latency-s", 100)
    assert text.startswith("A token costs 20.0 J at 0.1 requests/s")
    assert "idle time included. At 1 requests/s a token costs 3.00 J" in text
    assert "latency goes from 2.00 s to 3.00 s" in text
    assert "overloaded at 10 requests/s" in text
    assert "1 requests/s is the cheapest within 100 s" in text


def test_the_widest_table_fits_80_columns_with_no_figure_cut(cli, csv_file):
    figures = ("peak_batch", "achieved_batch", "ms_per_token", "ttft_ms", "latency_s", "errors")
    path = csv_file(
        batch=[1024, 1024, 65536, 65536],
        tokens_per_s=[1234567, 1234567, 2345678, 2345678],
        power_w=[120000, 130000, 140000, 160000],
        flags=["estimated", "estimated", "estimated;failed_requests;noisy", "estimated"],
        latency_p99_s=1234567,
        **dict.fromkeys(figures, 1234567),
    )
    text = cli("report", path).stdout
    assert max(map(len, text.splitlines())) <= 80
    assert "2,345,678" in text
    assert " ".join(str(FLAGS["failed_requests"]).split()) in " ".join(text.split())


def test_names_cannot_steer_the_terminal(cli, csv_file):
    path = csv_file(batch=[1], j_per_token=[1], device="[red]x[/]\x1b[2J", model="a\u202eb")
    for command in (("report", path), ("compare", path, path)):
        text = cli(*command).stdout
        assert "[red]x[/]\\x1b[2J" in text
        assert not {"\x1b", "\u202e"} & set(text)


def test_a_run_folder_adds_what_only_run_json_knows(said, folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    manifest = read_manifest(copy)
    manifest.limit = {"batch": 4, "cause": "memory", "detail": "batch 5 does not fit in memory"}
    manifest.parts[0].sensors = [replace(manifest.parts[0].sensors[0], note="simulated")]
    (copy / "run.json").write_text(json.dumps(manifest.to_document(), default=list))
    text = said("report", copy)
    assert "Meter fake (simulated)" in text
    assert "Sweep stopped At batch 4: batch 5 does not fit in memory." in text
    assert text.endswith(f"Run folder: {copy}")


def test_noise_asks_for_more_rounds_and_drift_for_a_warm_up(said, csv_file):
    # A spread of 2% needs 7 rounds for a 95% interval of 2%: t(6) ÷ √7 = 0.92, t(5) ÷ √6 = 1.05.
    rounds = {"batch": 1, "j_per_token": [0.98, 1, 1.02]}
    assert "About 4 more rounds (--repeats 7)" in said("report", csv_file(**rounds, flags="noisy"))
    drifting = said("report", csv_file(**rounds, flags="noisy;drift"))
    assert "Raise --warm-up" in drifting
    assert "--repeats" not in drifting


@pytest.mark.parametrize(
    "arguments",
    [
        ("--pue", 0.5),
        ("--price-per-kwh", "inf"),
        ("--max-ms-per-token", 0),
        ("--predict", "many"),
        ("--plot", "plot.bmp"),
        ("--html", "results.csv"),
        ("--kind", "energy"),
        ("--offset", 0),
        ("--format", "latex"),
        ("--html", "page.html", "--methods"),
        ("--power-log", "plug.csv"),
    ],
)
def test_wrong_options_are_named(cli, arguments):
    done = cli("report", "m5-pro-qwen2.5-7b", *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert arguments[0] in done.stderr


def test_figures_are_rounded_without_overstating():
    assert [figure(x) for x in (0.012345, 99.96, 102909.4)] == ["0.0123", "100", "102,909"]
    assert [percent(x) for x in (1.26, 41.4, 99.6, -0.01)] == ["1.3%", "41%", "99.6%", "0.0%"]
    assert (bounded(58.9, "at least"), bounded(1.51, "at most")) == ("at least 58", "at most 1.6")


@pytest.mark.slow
def test_every_shipped_run_can_be_reported():
    for name, run in energy.load().groupby("run_id"):
        summary = summarise_run(run, find_limits(run))
        assert summary.finding, name
        assert "above_roof" not in summary.flags, name


OPTIONAL = (
    *("tokens_per_s", "power_w", "j_per_token", "idle_w", "achieved_batch", "peak_batch"),
    *("ms_per_token", "ttft_ms", "latency_s", "latency_p99_s", "weight_bytes", "params_b"),
    *("bandwidth_gb_s", "tflops", "kv_bytes_per_token", "prompt_tokens", "new_tokens"),
)


@st.composite
def columns(draw):
    size = draw(st.integers(1, 6))

    def cells(values):
        return st.lists(values, min_size=size, max_size=size)

    figures = cells(st.sampled_from([None, 0.0, 1.0, 2.0, 30.0, 5000.0]))
    loads = {
        "batch": cells(st.sampled_from([None, 1, 2, 3, 8, 64])),
        "workload": st.sampled_from([None, "decode", "serve", "prefill", "classify"]),
        "model": st.just("m"),
    }
    optional = dict.fromkeys(OPTIONAL, figures) | {
        "rate_per_s": cells(st.sampled_from([None, 1, 9]))
    }
    return draw(st.fixed_dictionaries(loads, optional=optional))


@settings(max_examples=20, derandomize=True, deadline=None, database=None, phases=[Phase.generate])
@given(columns(), columns())
def test_no_missing_figure_is_shown_as_a_number(table, one, other):
    a, b = table(**one), table(**other, run_id="other")
    limits = find_limits(a, max_ms_per_token=50)
    for summary in (
        summarise_run(a, limits, tariff=Tariff(1)),
        summarise_comparison(compare_runs([a, b], [None, None]), Tariff(1)),
    ):
        sentences = " ".join([summary.finding, *(text for _, text in summary.details)])
        words = set(f"{sentences} {summary.grids}".replace("'", " ").split())
        assert not words & {"nan", "inf", "None"}
        assert " - " not in sentences


@pytest.mark.usefixtures("no_plots")
def test_advice_to_add_rounds_gives_the_command_and_a_page_no_path(said, tmp_path):
    folder = write_run(tmp_path / "my run")
    manifest = read_manifest(folder)
    manifest.settings["tolerance"] = 1.0  # a spread of 1% needs 7 rounds for that
    (folder / "run.json").write_text(json.dumps(manifest.to_document(), default=list))
    folder = '"my run"' if os.name == "nt" else "'my run'"
    assert f"energy run --resume {folder} --repeats 7" in said(
        "report", "my run", "--html", "p.html"
    )
    page = (tmp_path / "p.html").read_text("utf-8")
    assert "(--repeats 7)" in page and "--resume" not in page


def test_a_saving_from_a_change_of_kernel_is_no_finding_about_the_hardware(said, csv_file):
    path = csv_file(batch=[1, 1, 2, 2], tokens_per_s=[10, 10.01, 21.9, 21.92], power_w=10)
    for text in (said("report", path), said("compare", path, path)):
        assert "second sequence saved 54% per token (kernel change)" in text
        assert "come partly from the software, not from batching" in text
        assert "brought" not in text


def test_360_joules_a_request_are_100_watt_hours_a_thousand(said, csv_file):
    work = {"workload": "request", "new_tokens": 100, "boundary": "wall"}
    path = csv_file(batch=[1, 1], j_per_token=[3.59, 3.61], **work)
    assert "J/request Wh/1k 1 360 ± 13 100" in said("report", path)
    prices = ("--price-per-kwh", 0.2, "--gco2-per-kwh", 400, "--pue", 1.5)
    (row,) = json.loads(said("report", path, *prices, "--format", "json"))["results"]
    amounts = [row[f"{name}_per_k_requests"] for name in ("wh", "cost", "gco2")]
    assert amounts == pytest.approx([150, 0.03, 60])


def test_a_p99_of_a_handful_of_requests_shows_their_count(said, csv_file):
    path = csv_file(batch=[1, 64], tokens_per_s=9, latency_p99_s=[2, 5], requests=[7, 900])
    text = said("report", path, "--max-latency-s", 3)
    assert "1 2.00 (of 7) 64 5.00 A p99" in text
    assert "rests on only 7 requests" in text


def test_the_device_is_not_called_the_limit_when_the_meter_missed_it(table):
    sizes = [1, 2, 4, 8]
    slowing = {"peak_batch": sizes, "ms_per_token": [10, 20, 40, 80], "ttft_ms": 5}
    run = table(batch=sizes, tokens_per_s=100, **slowing)
    assert find_limits(run)["ceiling"].cause == "device"
    ceiling = find_limits(run.assign(flags="wrong_device"))["ceiling"]
    assert ceiling.cause is None
    assert "device is the limit" not in ceiling.text
