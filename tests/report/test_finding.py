"""What a run and its report lead with, and how much a run prints."""

import io
import json
import shlex
from pathlib import Path

import pytest
from rich.console import Console

from energy import analysis
from energy.cli import progress
from energy.power.sensor import Sensor
from energy.words import engine_name
from fakes.run_folder import write_run

PATHS = ("torch/tuned+blocked16+planned", "torch/tuned+native+planned")


@pytest.fixture
def lead(cli, csv_file):
    def of(**columns):
        return json.loads(cli("report", csv_file(**columns), "--format", "json").stdout)["finding"]

    return of


def test_7_2_joules_a_token_are_a_watt_hour_for_500(lead):
    sweep = {"batch": [1, 2, 8], "j_per_token": [7.2, 5.4, 1.8], "new_tokens": 32}
    assert lead(**sweep, workload="decode", boundary="gpu") == (
        "A token costs 7.20 J at batch 1, or 1.00 Wh for a 500-token answer without its prompt. "
        "Batching a second sequence saved 25% per token; batch 8 saved 75%. "
        "This covers the GPU board with its memory, not the host."
    )


@pytest.mark.parametrize(
    ("workload", "text"),
    [
        ("request", "0.200 Wh for one 100-token answer with its 50-token prompt."),
        ("serve", "0.200 Wh for one 100-token answer with its 50-token prompt."),
        ("prefill", "A prompt token costs 7.20 J at batch 1, or 0.100 Wh for one 50-token prompt."),
        ("classify", "An image costs 7.20 J at batch 1. What the meter covers is not stated."),
        (None, "1.00 Wh for a 500-token answer. What"),
    ],
)
def test_each_workload_gets_the_watt_hours_of_what_it_measured(lead, workload, text):
    lengths = {"prompt_tokens": 50, "new_tokens": 100}
    assert text in lead(batch=[1], j_per_token=7.2, workload=workload, **lengths)


def test_a_sweep_that_starts_above_1_names_its_start_its_cheapest_and_its_largest(lead):
    text = lead(batch=[8, 16, 64, 128], j_per_token=[10, 6, 2, 3])
    assert text.startswith("A token costs 10.0 J at batch 8,")
    assert "8, batch 16 saved 40% per token; batch 64 saved 80%; batch 128 saved 70%." in text


@pytest.mark.parametrize(
    ("flags", "start", "end"),
    [
        ("simulated;estimated", "SIMULATED; ESTIMATED, not measured: a token", "stated."),
        ("unmetered_gpus", "This may not be the work's energy: a GPU that", "stated."),
        ("incomplete", "A token costs", "The run did not finish."),
    ],
)
def test_a_finding_that_is_quoted_alone_keeps_its_doubts(lead, flags, start, end):
    text = lead(batch=[1], j_per_token=1, flags=flags)
    assert text.startswith(start) and text.endswith(end)


@pytest.fixture
def ended(cli, monkeypatch):
    """The end of `energy run --batch 1..8`, on a machine whose figures are known."""

    def run(*arguments, **made):
        folder = Path("my run")
        if not folder.exists():
            columns = {"engine": PATHS[0], "precision": "bf16", "prompt_tokens": 64}
            write_run(folder, range(1, 9), new_tokens=512, **columns, **made)
        monkeypatch.setattr("energy.cli.run.run_job", lambda *_: folder)
        return cli("run", *arguments)

    return run


def test_a_run_with_a_sensor_prints_its_finding_one_table_and_how_to_share_it(ended):
    lines = ended().stdout.splitlines()
    # 105 W ÷ 50 tokens/s at batch 1, 110 ÷ 100 at batch 2, and 140 ÷ 400 at batch 8.
    text = " ".join(lines)
    assert text.startswith("A token costs 2.10 J at batch 1, or 0.292 Wh for a 500-token answer")
    assert text.index("saved 48% per token; batch 8 saved 83%") < text.index("Tokens/s")
    assert text.count("Batch ") == 1 and "blocked16" not in text
    assert len(lines) <= 21 and max(map(len, lines)) <= 80
    assert shlex.split(lines[-1].partition(": ")[2]) == ["energy", "share", "my run"]

    done = ended("--format", "json")
    assert json.loads(done.stdout)["finding"] in text
    assert done.stderr.splitlines()[-1] == lines[-1]


def test_an_estimate_is_as_short_and_says_first_what_it_is(ended):
    guess = Sensor("estimate", {"chip": ("cpu",)}, 0.5, flags=frozenset({"estimated"}))
    text = ended(sensors=[guess]).stdout
    assert text.startswith("ESTIMATED, not measured: a token costs 2.10 J")
    assert len(text.splitlines()) <= 21 and "energy report" in text and "energy share" not in text


def test_a_flag_of_some_sizes_names_them_below_the_table(ended, monkeypatch):
    monkeypatch.setattr("fakes.run_folder.tokens_per_s", lambda n: 50.0 * n * (2 if n == 8 else 1))
    lines = ended().stdout.splitlines()
    assert not [line for line in lines if "Notes" in line]
    assert "from another kernel. (At batch 8.)" in " ".join(" ".join(lines).split())


@pytest.mark.parametrize(
    "made",
    [
        {"status": "interrupted"},
        {"sensors": [Sensor("nvml", {"gpu": ("b",)}, 0.5, flags=frozenset({"unmetered_gpus"}))]},
    ],
)
def test_an_unfinished_or_voided_run_is_not_to_be_shared(ended, made):
    text = ended(**made).stdout
    assert "energy report" in text and "energy share" not in text


@pytest.mark.usefixtures("simulated_time")
@pytest.mark.parametrize("meter", ["none", "fake"])
def test_a_simulated_run_and_its_log_take_25_lines_and_are_not_to_be_shared(cli, meter):
    done = cli("run", "--backend", "fake", "--batch", "1..8", "--meter", meter, "--out", "r")
    assert done.returncode == 0 and len((done.stderr + done.stdout).splitlines()) <= 25
    assert "energy report r" in done.stdout and "energy share" not in done.stdout


def test_progress_leaves_only_the_loading_on_a_terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen = io.StringIO()
    monkeypatch.setattr(progress, "err", Console(file=screen, force_terminal=True, width=80))
    kept = []
    monkeypatch.setattr(progress, "say", kept.append)
    bar = progress.RunProgress()
    bar.doing("Loading m")
    for stage in ("Starting a server", "Trying the model", ""):
        bar.loading(stage)
    bar.writing(Path("r"))
    bar.doing("Measuring idle power")
    bar.doing("Round 1, batch 1", 0, 24)
    bar.close()
    assert kept == ["Loading m..."]
    assert "Measuring idle power" in screen.getvalue() and "0/24" in screen.getvalue()


def test_a_log_gets_a_line_of_progress_a_minute(monkeypatch):
    kept, bar = [], progress.RunProgress()
    monkeypatch.setattr(progress, "say", kept.append)
    for done in range(24):
        monkeypatch.setattr(progress, "perf_counter", lambda done=done: 5.0 * done)
        bar.doing("Round", done, 24)
    assert kept == ["Round (0/24)", "Round (12/24, 1:00 left)"]


@pytest.mark.parametrize(
    ("engines", "names"),
    [
        ((PATHS[0], "vLLM"), ["torch", "vLLM"]),
        (PATHS, ["torch (blocked16)", "torch (native)"]),
        (("torch/tuned", "torch/tuned+graph"), ["torch (tuned)", "torch (graph)"]),
        (("llama.cpp", "llama.cpp/metal"), ["llama.cpp", "llama.cpp (metal)"]),
    ],
)
def test_an_engines_code_path_is_named_only_to_tell_runs_apart(engines, names):
    assert [engine_name(engine, engines) for engine in engines] == names


@pytest.mark.slow
def test_runs_that_differ_only_in_their_code_path_can_be_told_apart(said, csv_file):
    path = csv_file(run_id=["a", "b"], engine=PATHS, batch=1, j_per_token=[1, 2])
    legend = [text.get_text() for text in analysis.plot(path).legends[0].get_texts()]
    assert legend == ["torch (blocked16)", "torch (native)"]
    for text in (said("compare", path), said("table", path)):
        assert all(name in text for name in legend) and "planned" not in text
