"""Small files that were once misread or refused. `cases/expected.csv` has the right answers."""

import csv
import json
import re
import shlex
from pathlib import Path

import pytest
from pytest import approx

import energy

CASES = Path(__file__).parent / "cases"
EXPECTED = {
    row["file"]: row
    for row in csv.DictReader((CASES / "expected.csv").read_text("utf-8").splitlines())
}
# These are ambiguous. Each refusal names its cause, and these options follow its remedy.
REMEDIES = {
    "two_supplies.csv": "--device 0 --device 1",
    "clock_steps_back.csv": "--time-column none --period 0.1",
    "repeated_hour.csv": "--zone Europe/Berlin",
    "results_table_not_a_log.csv": "--time-column none",
    "seconds_are_durations.csv": "--time-column none",
    "stamps_cut_to_minutes.csv": "--devices 1",
    "smi_without_times.csv": "--period 0.1",
    "power_gadget_one_reading.csv": "--period 0.05",
    "home_assistant_kwh.csv": "",
    "energy_contradicts_power.csv": "",
}
# Or the remedy is to edit the header, where the message shows the last of these words.
EDITS = {
    "seconds_are_durations.csv": ("seconds", "duration_s"),
    "home_assistant_kwh.csv": ("state", "state (kWh)"),
    "energy_contradicts_power.csv": ("J/token", "mJ/token"),
}
# As lengths, the rows of these last one period longer than as moments.
WITHIN = {"seconds_are_durations.csv": 0.02, "smi_without_times.csv": 0.011}
LOGS = [name for name, row in EXPECTED.items() if row["figure"] in ("joules", "power_w")]


def mended(name, message):
    """The file and the options that follow the message's remedy."""
    path, options = CASES / name, REMEDIES[name].split()
    message = message.replace(str(path), "")
    assert re.search(EXPECTED[name]["or_a_refusal_naming"], message)
    assert all(option in message for option in options[:1])
    if name not in EDITS:
        return path, options
    assert EDITS[name][1].split()[-1] in message
    Path(name).write_text(path.read_text().replace(*EDITS[name], 1))
    return Path(name), options


@pytest.mark.parametrize("name", LOGS)
def test_log(integrate, refusal, name):
    case, path = EXPECTED[name], CASES / name
    options = shlex.split(case["options"])
    if name in REMEDIES:
        path, options = mended(name, refusal(path, *options))
    figure = integrate(path, *options)[case["figure"]]
    assert figure == approx(float(case["right"]), rel=WITHIN.get(name, 0.002))


@pytest.mark.parametrize("name", [name for name in EXPECTED if name not in LOGS])
def test_sweep(cli, name):
    case, path = EXPECTED[name], CASES / name
    if name in REMEDIES:
        path, _ = mended(name, cli("report", path).stderr)
    results = energy.load(path)
    column, _, batch = case["figure"].partition(" at ")
    if column == "runs":
        sweeps = results.groupby(["run_id", "workload"], dropna=False)
        assert sweeps.ngroups == int(case["right"]) and set(results["repeats"]) == {1}
        return
    (figure,) = results[results["batch"] == int(batch)][column]
    assert results["run_id"].nunique() == 1
    assert (
        figure < 0 if case["right"] == "below 0" else figure == approx(float(case["right"]), 1e-3)
    )


def test_runs_are_named_by_what_sets_them_apart(cli):
    def names(file):
        stem = Path(file).stem
        return sorted({run.removeprefix(stem) for run in energy.load(CASES / file)["run_id"]})

    assert names("two_titled_tables.csv") == ["-Llama-70B", "-Llama-8B"]
    assert names("two_model_sizes.csv") == ["-1b", "-8b"]
    assert names("batched_bench_with_llama_bench.md") == ["-large-model", "-small-model"]
    assert names("power_limit_sweep.csv") == ["-limit_w-200", "-limit_w-350"]
    shown = cli("report", CASES / "vllm_bench_serve.jsonl", "--format", "json").stdout
    first = json.loads(shown)["results"][0]
    assert (first["workload"], first["ttft_ms"], first["ms_per_token"]) == ("serve", 50, 12.5)
