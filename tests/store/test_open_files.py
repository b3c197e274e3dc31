"""Another program has one of our files open, as Excel or a virus scanner does on Windows."""

import errno
import os
from pathlib import Path

import pytest

import energy
from energy.errors import EnergyError
from energy.report.html import write_text
from energy.store import files
from energy.store.folder import read_manifest, read_windows
from energy.sweep.job import Job, run_job
from energy.sweep.observer import Observer
from fakes import world
from fakes.backend import true_watts
from fakes.tunable_world import tunable_world

SWEEP = ["--backend", "fake", "--batch", "1,2", "--repeats", "2"]
WHOLE = {"power.csv", "results.csv", "run.json", "windows.csv"}


@pytest.fixture
def waits(monkeypatch):
    """The seconds of each wait for a file. None of them takes any time."""
    seconds = []
    monkeypatch.setattr(files, "sleep", seconds.append)
    return seconds


def close_after(monkeypatch, holder, waits, seconds):
    def sleep(step_s):
        waits.append(step_s)
        if len(waits) * step_s > seconds:
            holder.close()

    monkeypatch.setattr(files, "sleep", sleep)


def assert_whole(folder="r"):
    assert {path.name for path in Path(folder).iterdir()} - {"report.html"} == WHOLE
    for results in (energy.load(folder), energy.load(f"{folder}/results.csv")):
        assert list(results["power_w"]) == pytest.approx([true_watts(1), true_watts(2)], rel=1e-2)
        assert list(results["repeats"]) == [2, 2]
        assert not results["flags"].str.contains("incomplete|modified").any()


@pytest.fixture
def begun(cli, monkeypatch, simulated_time):
    with monkeypatch.context() as patch:
        patch.setenv("FAKE_BACKEND", '{"lost_at": 2}')
        assert cli("run", *SWEEP, "--out", "r").returncode == 1


def test_a_viewer_of_every_file_holds_nothing_up(cli, begun, holder, waits):
    for name in WHOLE:
        holder.hold(f"r/{name}", lets_write=True)
    assert cli("run", "--resume", "r").returncode == 0 and not waits
    assert_whole()


@pytest.mark.parametrize("name", sorted(WHOLE))
@pytest.mark.parametrize(("seconds", "is_told"), [(1, False), (60, True)])
def test_a_run_waits_for_a_scanner_in_silence_and_asks_a_person(
    cli, begun, holder, waits, monkeypatch, caplog, name, seconds, is_told
):
    holder.hold(f"r/{name}", lets_write=False)
    close_after(monkeypatch, holder, waits, seconds)
    assert cli("run", "--resume", "r").returncode == 0
    told = f"Another program has {Path('r', name)} open. Close it there: waiting up to 10 minutes."
    assert waits and caplog.messages == [told] * is_told
    assert_whole()


def test_no_wait_falls_between_windows(holder, waits, monkeypatch, simulated_time):
    class Opener(Observer):
        def writing(self, folder):
            holder.hold(folder / "run.json", lets_write=False)

        def doing(self, *_):
            assert not waits

    close_after(monkeypatch, holder, waits, 5)
    run_job(Job({"backend": "fake", "batch": (1, 2), "repeats": 2}, Path("r")), Opener())
    assert waits
    assert_whole()


@pytest.mark.slow
def test_a_table_that_stays_open_loses_no_window_and_the_error_says_why(cli, begun, holder, waits):
    holder.hold("r/results.csv", lets_write=False)
    done = cli("run", "--resume", "r")
    assert done.returncode == 1 and "results.csv: another program has it open" in done.stderr
    assert "energy run --resume r" in done.stderr and "space" not in done.stderr
    assert read_manifest(Path("r")).status != "complete"  # while its table is out of date
    measured = read_windows(Path("r"))
    holder.close()
    assert cli("run", "--resume", "r").returncode == 0 and read_windows(Path("r")) == measured
    assert_whole()


def test_a_stopped_run_does_not_wait_for_a_person(cli, begun, holder, waits, monkeypatch):
    holder.hold("r/results.csv", lets_write=False)
    monkeypatch.setenv("FAKE_BACKEND", '{"lost_at": 2}')
    assert "The GPU was lost" in cli("run", "--resume", "r").stderr
    assert sum(waits) == pytest.approx(files.SCAN_S) and read_manifest(Path("r")).status == "failed"


@pytest.mark.parametrize("text", ["longer than it was\n", "less\n"])
def test_a_file_that_a_viewer_has_open_gets_exactly_the_new_text(holder, text):
    (path := Path("windows.csv")).write_text("as it was\n")
    holder.hold(path, lets_write=True)
    files.replace_file(path, text)
    assert path.read_text() == text and list(Path().iterdir()) == [path]


def test_a_spoiled_window_is_marked_in_a_file_that_is_open(driver_folder, holder, monkeypatch):
    monkeypatch.setattr(Observer, "writing", lambda _, run: holder.hold(run / "windows.csv", True))
    with world.world(driver_folder, *world.EVENTS["engine's stall"][:2]) as machine:
        machine.inject("engine's stall", 9, 3)
        machine.run()
    assert "outlier" in {w.get("flags") for w in read_windows(Path("run")) if w["kind"] != "work"}


@pytest.mark.slow
def test_a_tune_warms_up_again_after_it_has_waited(driver_folder, holder, monkeypatch):
    put, warmed, unopened = files._put, [], {"results.csv"}

    def opened_once_written(draft, path):
        put(draft, path)
        if path.name in unopened:
            unopened.clear()
            holder.hold(path, lets_write=False)

    with tunable_world(driver_folder, "datacenter") as machine:
        monkeypatch.setattr(files, "_put", opened_once_written)
        monkeypatch.setattr(files, "sleep", lambda _: (machine.sleep(60), holder.close()))
        monkeypatch.setattr("energy.sweep.runner.Runner._warm_up", lambda _: warmed.append(1))
        tuning = machine.tune()
    assert len(warmed) == 2 and tuning.best(tuning.starts[0]).changes


def test_an_open_page_is_named_as_such(holder):
    (path := Path("report.html")).touch()
    holder.hold(path, lets_write=False)
    with pytest.raises(EnergyError, match=r"report\.html: another program has it open"):
        write_text(path, "<html>")


@pytest.mark.parametrize(
    ("number", "remedy"),
    [
        (errno.ENOSPC, "Free some space"),
        (errno.EACCES, "you may write there"),
        (errno.ENOENT, "exists"),
    ],
)
def test_any_other_refusal_is_not_waited_for_and_has_its_own_remedy(waits, number, remedy):
    def refuse():
        raise OSError(number, os.strerror(number), "missing.csv")

    with pytest.raises(EnergyError) as error, files.writing("missing.csv"):
        files.when_free(refuse)
    assert remedy in error.value.remedy and not waits
    assert ("space" in error.value.remedy) == (number == errno.ENOSPC)
