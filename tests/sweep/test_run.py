"""The protocol and the run folder, on a backend whose true power is known."""

import getpass
import json
import os
import socket
from pathlib import Path

import pandas as pd
import pytest

import energy
from energy.results.columns import NAMES
from energy.results.rows import conform
from energy.settings import Settings
from energy.store import folder as store
from energy.store.derive import window_spans
from energy.sweep import plan
from fakes.backend import IDLE_W, true_watts

pytestmark = pytest.mark.usefixtures("simulated_time")


def manifest(folder):
    return json.loads(Path(folder, "run.json").read_text())


def visits(folder):
    return [(w["round"], w["batch"]) for w in store.read_windows(Path(folder)) if "batch" in w]


def test_a_sweep_gives_the_true_power_and_stores_what_it_returns():
    results = energy.run("fake", batch=range(1, 4), repeats=3, label="=A1")
    assert list(results.columns) == NAMES
    assert list(results["power_w"]) == pytest.approx([true_watts(b) for b in (1, 2, 3)], rel=1e-3)
    assert list(results["idle_w"]) == pytest.approx([IDLE_W] * 3, rel=1e-3)
    folder = Path(results.attrs["folder"])
    assert folder == Path("runs", f"{results['date'][0]}-simulated-device-simulated-a1")
    assert [batch for _, batch in visits(folder)] == [1, 2, 3, 3, 2, 1, 1, 2, 3]
    assert ",'=A1," in (folder / "results.csv").read_text()
    for source in (folder, folder / "results.csv"):
        pd.testing.assert_frame_equal(energy.load(source), results, rtol=1e-5, atol=1e-5)
    # With no report.html, which only tests of the page wait for.
    assert {p.name for p in folder.iterdir()} == {"run.json", *manifest(folder)["sha256"]}


def test_the_folder_holds_nothing_personal(tmp_path):
    energy.run("fake", batch=1, repeats=1, out=tmp_path / "r", model=str(tmp_path))
    text = Path("r/run.json").read_text()
    for secret in (str(tmp_path.parent), f'"{getpass.getuser()}"', socket.gethostname(), "abcd0"):
        assert secret not in text


def test_a_taken_name_gets_a_suffix():
    first, second = (energy.run("fake", batch=1, repeats=1).attrs["folder"] for _ in range(2))
    assert second == f"{first}-2"


def test_without_a_meter_energy_is_empty_and_not_zero():
    results = energy.run("fake", batch=[1, 2], meter="none")
    assert results[["power_w", "j_per_token", "saving_pct", "boundary"]].isna().all(axis=None)
    assert (results["tokens_per_s"] > 0).all() and list(results["repeats"]) == [3, 3]


@pytest.mark.parametrize("form", ["csv", "json"])
def test_standard_output_holds_only_the_data(cli, form):
    ran = cli(
        "run", "--backend", "fake", "--batch", 1, "--repeats", 1, "--out", "r", "--format", form
    )
    if form == "json":
        assert list(json.loads(ran.stdout)["results"][0]) == NAMES
    else:
        assert ran.stdout == Path("r/results.csv").read_text()


def test_the_command_leaves_a_page_with_plots(cli, real_pages):
    done = cli("run", "--backend", "fake", "--batch", "1,2", "--repeats", 1, "--out", "r")
    assert done.returncode == 0 and "<img" in Path("r/report.html").read_text(encoding="utf-8")


def test_an_out_that_is_taken_or_unwritable_is_refused_before_loading(cli):
    energy.run("fake", batch=1, repeats=1, out="r")
    Path("notes").mkdir()
    Path("notes/power.csv").write_text("time,watts\n")
    before = Path("r/run.json").read_bytes()
    cases = {"r": "already holds a run", "notes": "not empty", "notes/power.csv/x": "Cannot write"}
    for out, message in cases.items():
        done = cli("run", "--backend", "fake", "--out", out)
        assert done.returncode == 1 and message in done.stderr and "Loading" not in done.stderr
    assert Path("r/run.json").read_bytes() == before


def test_out_of_memory_ends_the_climb_and_not_the_run(monkeypatch):
    monkeypatch.setenv("FAKE_BACKEND", '{"fits": 2}')
    results = energy.run("fake", batch="1,2,4,8", repeats=2, out="r")
    assert list(results["batch"]) == [1, 2] and list(results["repeats"]) == [2, 2]
    assert manifest("r")["limit"]["cause"] == "memory" and manifest("r")["status"] == "complete"
    with pytest.raises(energy.EnergyError, match="does not fit"):
        energy.run("fake", batch=4)


def test_auto_doubles_until_memory_ends(monkeypatch):
    monkeypatch.setenv("FAKE_BACKEND", '{"fits": 20}')
    assert list(energy.run("fake", batch="auto", repeats=1)["batch"]) == [*range(1, 9), 16]


def test_auto_stops_when_nothing_improves():
    results = energy.run("fake", batch="auto", repeats=1, out="r")
    assert manifest("r")["limit"]["cause"] == "flat"
    # Speed stops rising at 16, and energy is least there, so 32 and 64 are the flat sizes.
    assert results["batch"].max() == manifest("r")["limit"]["batch"] == 64


@pytest.mark.parametrize(
    ("speeds", "stopped"),
    [
        ([100, 101], False),
        ([100, 101, 150], False),
        ([100, 150, 151], False),
        ([100, 90, 99], True),
    ],
)
def test_one_flat_step_is_not_the_end(speeds, stopped):
    table = pd.DataFrame({"batch": [8, 16, 32][: len(speeds)], "tokens_per_s": speeds})
    table["j_per_token"] = 1 / table["tokens_per_s"]
    assert plan.stopped_improving(conform(table)) == stopped


@pytest.mark.parametrize(
    ("done", "width", "spent_s", "goes_on"),
    [(2, 0.1, 999, True), (3, 1.9, 30, False), (3, 2.1, 30, True), (3, 2.1, 80, False)],
)
def test_rounds_are_added_until_tolerance_or_time(done, width, spent_s, goes_on):
    windows = [{"kind": "work", "round": number + 1, "batch": 1} for number in range(done)]
    results = conform(pd.DataFrame({"j_per_token": [100], "j_per_token_hi": [100 + width]}))
    step = plan.next_step(
        Settings(batch=(1,), max_time=100), windows, 8, lambda: results, spent_s, 1
    )
    assert (step is not None) == goes_on


def test_the_meters_flags_reach_the_rows(monkeypatch):
    monkeypatch.setenv("FAKE_BACKEND", '{"flags": ["throttled"]}')
    assert "throttled" in energy.run("fake", batch=1, repeats=1)["flags"][0]


@pytest.mark.parametrize("through", ["command", "python"])
@pytest.mark.slow
def test_a_failed_capture_restarts_the_whole_sweep_in_a_new_process(cli, monkeypatch, through):
    monkeypatch.setenv("FAKE_BACKEND", '{"capture_fails_at": 2}')
    if through == "command":
        done = cli("run", "--backend", "fake", "--batch", "1,2", "--repeats", 1, "--out", "r")
        assert done.returncode == 0 and "plain path" in done.stderr
    else:
        energy.run("fake", batch=[1, 2], repeats=1, out="r")
    assert manifest("r")["facts"]["pid"] != os.getpid()
    results = energy.load("r")
    assert list(results["repeats"]) == [1, 1] and set(results["engine"]) == {"fake/plain"}
    assert results["flags"].str.contains("fallback").all()


def test_a_forced_path_never_falls_back(monkeypatch):
    monkeypatch.setenv("FAKE_BACKEND", '{"capture_fails_at": 1}')
    with pytest.raises(energy.EnergyError, match="capture failed"):
        energy.run("fake", mode="tuned")


def test_an_edited_sample_is_flagged_and_a_damaged_folder_is_refused():
    energy.run("fake", batch=1, repeats=1, out="r")
    power = Path("r/power.csv")
    power.write_bytes(power.read_bytes().replace(b"\n", b"\r\n"))
    assert "modified" not in energy.load("r")["flags"][0]
    power.write_text(power.read_text().replace(",105.0,", ",104.0,"))
    assert "modified" in energy.load("r")["flags"][0]
    power.write_text(power.read_text().replace(",104.0,", ",oops,"))
    with pytest.raises(energy.EnergyError, match=r"power\.csv"):
        energy.load("r")
    Path("r/run.json").write_text('{"format_version": 99}')
    with pytest.raises(energy.EnergyError, match="later release"):
        energy.load("r")


def test_reading_power_in_chunks_changes_nothing():
    rows = "".join(f"1,m,a,{t},{t % 7},\n" for t in range(200))
    Path("power.csv").write_text(",".join(store.POWER_FIELDS) + "\n" + rows + "1,m,a,200,99")
    window = [{"part": 1, "start_s": 7, "end_s": 196}]
    for size in (1, 50, 10_000):
        (spans,) = window_spans(window, store.read_power(Path(), size))
        assert spans["m", "a"].joules == pytest.approx(27 * 21)


def test_out_of_memory_under_a_rate_keeps_the_lower_rates(monkeypatch, cli):
    monkeypatch.setenv("FAKE_BACKEND", '{"fits": 2}')
    done = cli("run", "--backend", "fake", "--rate", "1,2,4", "--repeats", 2, "--out", "r")
    assert done.returncode == 0 and "At 2 requests/s: Batch 4 does not fit" in done.stdout
    results = energy.load("r")
    assert list(results["rate_per_s"]) == [1, 2] and list(results["repeats"]) == [2, 2]
    with pytest.raises(energy.EnergyError, match="does not fit"):
        energy.run("fake", rate=4)
