import errno
import json
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import energy
from energy.errors import TooLarge
from energy.store import writer
from energy.store.folder import read_windows
from energy.store.lock import locked
from energy.sweep.job import Job, run_job
from energy.sweep.observer import Observer
from fakes.backend import true_watts
from fakes.study_backend import until

pytestmark = pytest.mark.usefixtures("simulated_time")

SWEEP = ["--backend", "fake", "--batch", "1..3", "--repeats", "2"]
WHOLE = [(1, 1), (1, 2), (1, 3), (2, 3), (2, 2), (2, 1)]


def work(folder="r"):
    if not Path(folder, "windows.csv").exists():
        return []
    return [window for window in read_windows(Path(folder)) if window["kind"] == "work"]


def assert_whole(folder="r"):
    assert [(window["round"], window["batch"]) for window in work(folder)] == WHOLE
    results = energy.load(folder)
    assert list(results["power_w"]) == pytest.approx([true_watts(b) for b in (1, 2, 3)], rel=1e-2)
    assert not results["flags"].str.contains("incomplete|modified").any()


@pytest.fixture
def begun(cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("FAKE_BACKEND", '{"lost_at": 3}')
        return cli("run", *SWEEP, "--out", "r")


def start(*options):
    command = [sys.executable, "-m", "energy", "run", *SWEEP, *options]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_a_lost_gpu_keeps_its_windows_and_resumes(cli, begun):
    assert begun.returncode == 1 and "energy run --resume r" in begun.stderr
    assert "incomplete" in cli("report", "r").stdout
    kept = work()
    assert cli("run", "--resume", "r").returncode == 0
    assert work()[:2] == kept and len(kept) == 2
    assert_whole()


def test_lines_cut_off_by_a_crash_are_dropped(cli, begun):
    for name, half in (("windows.csv", "1,work,1,3,,5.0,6.0,1"), ("power.csv", "1,fake,board,9")):
        with Path("r", name).open("a") as file:
            file.write(half)
    assert list(energy.load("r")["batch"]) == [1, 2]
    assert cli("run", "--resume", "r").returncode == 0
    assert_whole()


def test_a_full_disk_loses_no_finished_window(cli, monkeypatch):
    sync = writer.os.fsync

    def full(descriptor):
        if len(work()) >= 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(writer.os, "fsync", full)
        done = cli("run", *SWEEP, "--out", "r")
    assert done.returncode == 1 and "No space left" in done.stderr
    assert cli("run", "--resume", "r").returncode == 0
    assert_whole()


def test_other_settings_or_another_device_are_refused(cli, begun, monkeypatch):
    done = cli("run", "--resume", "r", "--batch", "1..4")
    assert done.returncode == 2 and "--batch 1,2,3" in done.stderr
    monkeypatch.setenv("FAKE_BACKEND", '{"device": "Another"}')
    done = cli("run", "--resume", "r")
    assert done.returncode == 1 and "Another" in done.stderr and len(work()) == 2


def test_another_card_of_the_same_model_is_flagged(begun, monkeypatch):
    monkeypatch.setenv("FAKE_BACKEND", '{"uuid": "other"}')
    assert energy.run(resume="r")["flags"].str.contains("other_card").all()


def test_a_folder_that_another_run_is_writing_is_refused(cli, begun):
    with locked(Path("r")):
        done = cli("run", "--resume", "r")
    assert done.returncode == 1 and "Another run is writing" in done.stderr


def test_one_line_starts_a_run_and_then_leaves_it_alone(cli):
    assert cli("run", "--resume", "r").returncode == 1
    assert cli("run", *SWEEP, "--resume", "r").returncode == 0
    before = {path: path.read_bytes() for path in Path("r").iterdir()}
    assert cli("run", *SWEEP, "--resume", "r").returncode == 0
    assert {path: path.read_bytes() for path in Path("r").iterdir()} == before
    assert_whole()


def test_a_path_that_was_withheld_is_asked_for_again(cli, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setenv("FAKE_BACKEND", '{"lost_at": 3}')
        begun = cli("run", *SWEEP, "--model", tmp_path, "--out", "my run")
    assert "--model" in cli("run", "--resume", "my run").stderr
    printed = re.search(r"Continue with: energy (.*)", begun.stderr)[1]
    assert cli(*shlex.split(printed.replace("\\", "/"))).returncode == 0
    assert_whole("my run")


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
@pytest.mark.posix("signals between processes")
def test_an_interrupt_prints_what_there_is(sent):
    process = start("--repeats", "1000", "--out", "r")
    until(work)
    process.send_signal(sent)
    stdout, stderr = process.communicate(timeout=120)
    assert process.returncode == 130 and "incomplete" in stdout and "Traceback" not in stderr
    assert json.loads(Path("r/run.json").read_text())["status"] == "interrupted"


@pytest.mark.slow
@pytest.mark.posix("signals between processes")
def test_a_window_in_which_the_process_was_stopped_is_measured_again(monkeypatch):
    monkeypatch.setenv("FAKE_BACKEND", '{"signal_at": [2, "SIGSTOP"]}')
    process = start("--repeats", "1", "--out", "r")
    until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)
    time.sleep(1.2)
    process.send_signal(signal.SIGCONT)
    process.communicate(timeout=120)
    assert [w["flags"] for w in read_windows(Path("r")) if w["kind"] == "spoiled"] == ["suspended"]
    assert energy.load("r")["tokens_per_s"][1] > 300  # with the pause, it is under 20


def test_killed_inside_a_window_it_resumes_with_no_window_lost_or_doubled(cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("FAKE_BACKEND", '{"signal_at": [3, "SIGKILL"]}')
        process = start("--resume", "r")
    process.communicate(timeout=120)
    kept = work()
    assert process.returncode not in (0, 1) and len(kept) == 2
    assert cli("run", *SWEEP, "--resume", "r").returncode == 0
    assert work()[:2] == kept
    assert_whole()


def test_killed_at_any_write_it_resumes_with_no_window_lost_or_doubled(monkeypatch):
    """A kill leaves what a copy of the folder has at that moment, since nothing is buffered."""
    sync, copies = writer.os.fsync, {}

    def copy_and_sync(descriptor):
        moment = len(read_windows(Path("r"))), *sorted(path.name for path in Path("r").iterdir())
        # Up to the first working window, between the rounds, and from the last working one on.
        if moment[0] in (0, 1, 4, 7, 8) and moment not in copies:
            copies[moment] = shutil.copytree("r", f"killed-{len(copies)}")
        sync(descriptor)

    options = {"batch": "1..3", "repeats": 2}
    with monkeypatch.context() as patch:
        patch.setattr(writer.os, "fsync", copy_and_sync)
        energy.run("fake", out="r", **options)
    first, *_, last = copies
    assert "run.json" not in first and {"results.csv", ".run.json.new"} <= set(last)
    for folder in copies.values():
        kept = work(folder)
        energy.run("fake", resume=folder, **options)
        assert work(folder)[: len(kept)] == kept
        assert_whole(folder)


def test_repeats_adds_rounds_to_a_finished_run(cli):
    assert cli("run", *SWEEP, "--repeats", 1, "--out", "r").returncode == 0
    kept = work()
    assert cli("run", "--resume", "r", "--repeats", 2).returncode == 0
    assert work()[:3] == kept
    assert_whole()
    done = cli("run", "--resume", "r", "--repeats", 1)
    assert done.returncode == 2 and "2 rounds already" in done.stderr


def test_added_rounds_do_not_seal_an_edit(cli):
    cli("run", *SWEEP, "--out", "r")
    power = Path("r/power.csv")
    power.write_text(power.read_text().replace(",105.0,", ",104.0,"))
    done = cli("run", "--resume", "r", "--repeats", 3)
    assert done.returncode == 1 and "edited" in done.stderr


def test_a_withheld_setting_must_be_the_same_on_resume(cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("FAKE_BACKEND", '{"lost_at": 3}')
        begun = cli("run", *SWEEP, "--query", 'w{host="one"}', "--out", "r")
    assert "original command (for its --query), with --resume r" in " ".join(begun.stderr.split())
    assert "one" not in Path("r/run.json").read_text()
    done = cli("run", "--resume", "r", "--query", 'w{host="two"}')
    assert done.returncode == 2 and "another --query" in done.stderr
    assert cli("run", "--resume", "r", "--query", 'w{host="one"}').returncode == 0


SCRIPT = """
from pathlib import Path
from energy.sweep.job import Job, run_job
from energy.sweep.observer import Observer
import energy, sys
options = {"backend": "fake", "repeats": 1000}
if sys.argv[1] == "here":
    energy.run(out="r", **options)
run_job(Job(options, Path("r")), Observer(), own_process=True)
"""


@pytest.mark.parametrize(
    ("where", "how"),
    [
        pytest.param("here", "terminate", marks=pytest.mark.posix("SIGTERM")),
        ("apart", "terminate"),
        ("apart", "kill"),
    ],
)
@pytest.mark.slow
def test_a_run_from_python_is_sealed_when_its_program_is_ended(where, how):
    process = subprocess.Popen([sys.executable, "-c", SCRIPT, where], stderr=subprocess.PIPE)
    until(work)
    getattr(process, how)()
    process.communicate(timeout=120)  # a child holds the pipe until it has ended too
    assert json.loads(Path("r/run.json").read_text())["status"] == "interrupted"


def test_an_error_in_a_runs_own_process_reaches_the_caller_whole(monkeypatch):
    monkeypatch.setenv("FAKE_BACKEND", '{"fits": 0}')
    with pytest.raises(TooLarge, match="Batch 1 does not fit"):
        run_job(Job({"backend": "fake", "batch": None}), Observer(), own_process=True)
