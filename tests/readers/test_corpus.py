"""Real logs against figures that were computed apart from this project."""

import csv
from collections import defaultdict

import pytest

import energy


def rows_of(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def period_of(name):
    """The figures of the logs without times are for dmon's default."""
    return ["--period", 1] if "dmon" in name else []


@pytest.mark.slow
def test_every_series_is_within_a_thousandth_of_its_figure(corpus, integrate):
    rows = [row for row in rows_of(corpus / "expected.csv") if row["joules"]]
    assert len(rows) > 60
    for row in rows:
        device, _, column = row["series"].partition(" ")
        options = ["--column", row["series"]]
        if device.startswith("gpu") and column:
            options = ["--device", device, "--column", column]
        result = integrate(corpus / row["file"], *options, *period_of(row["file"]))
        assert result["joules"] == pytest.approx(float(row["joules"]), rel=1e-3), row
        assert result["seconds"] == pytest.approx(float(row["seconds"]), rel=1e-3), row


def test_logs_need_no_column_and_only_separate_gpus_add_up(corpus, integrate):
    series = defaultdict(list)
    for row in rows_of(corpus / "expected.csv"):
        if row["joules"] and "hwinfo" not in row["file"]:
            series[row["file"]].append(float(row["joules"]))
    for name, joules in series.items():
        expected = sum(joules) if "8gpu" in name else joules[0]
        assert integrate(corpus / name, *period_of(name))["joules"] == pytest.approx(
            expected, rel=1e-3
        ), name


def test_files_without_a_figure_are_refused_with_the_reason(corpus, refusal):
    for marks in corpus.glob("nvidia/marks_*.csv"):
        assert "no column of power" in refusal(marks)
    assert "--period" in refusal(corpus / "nvidia/dmon_h100.log")
    assert "nothing to integrate" in refusal(corpus / "other/dcgm_exporter_t4.prom")
    assert "no sample with" in refusal(corpus / "apple/pm_m4pro_macos15.5_batteryonly_stream.plist")
    gpu_only = corpus / "apple/pm_m4pro_macos15.5_gpuonly_stream.plist"
    assert "--boundary gpu" in refusal(gpu_only, "--boundary", "chip")
    assert "--column" in refusal(corpus / "other/hwinfo_rtx_a2000_laptop.csv")


def test_b200_between_its_marks_gives_the_published_figures(corpus, integrate):
    result = integrate(
        corpus / "other/mlperf_spl_b200_llama70b.txt",
        *("--from", "2025-07-28 08:14:05.414", "--to", "08:58:41.598"),
        *("--tokens", round(102909 * 2676.184)),
    )
    assert result["power_w"] == pytest.approx(10401.0, rel=1e-3)
    assert "10,401.0 W" in result["notes"][0]
    assert round(result["j_per_token"], 4) == 0.1011
    assert (result["boundary"], result["flags"]) == ("wall", [])


@pytest.mark.parametrize("pair", ["rtx3090_step", "a100_step"])
def test_end_of_a_step_agrees_with_the_meter_and_its_first_second_is_flagged(
    corpus, integrate, pair
):
    marks = [int(row["timestamp"]) / 1e6 for row in rows_of(corpus / f"nvidia/marks_{pair}.csv")]
    smi = (corpus / f"nvidia/smi_{pair}.csv", "--zone", "+01:00")
    last = ("--from", marks[2] - 3, "--to", marks[2])
    meter, ours = integrate(corpus / f"nvidia/meter_{pair}.csv", *last), integrate(*smi, *last)
    assert ours["joules"] == pytest.approx(meter["joules"], rel=0.05)
    assert ours["flags"] == []
    assert integrate(*smi, "--from", marks[0], "--to", marks[0] + 1)["flags"] == ["short_window"]


def test_only_faulty_logs_are_flagged(corpus, integrate):
    assert integrate(corpus / "nvidia/smi_unknown_error.csv")["flags"] == ["frozen"]
    assert integrate(corpus / "nvidia/smi_noheader_units.csv")["flags"] == []
    assert integrate(corpus / "other/mlperf_spl_dgx_a100_3ch.txt")["flags"] == []


def test_published_sweeps_keep_every_row(corpus):
    for name, speed, runs in (
        ("datacenter_sweeps", "tokens_per_s", 104),
        ("throughput_sweeps", "decode_tokens_per_s", 36),
    ):
        path = corpus / f"other/{name}.csv"
        results = energy.load(path)
        assert results["run_id"].nunique() == runs
        assert sorted(results["tokens_per_s"]) == sorted(float(r[speed]) for r in rows_of(path))
