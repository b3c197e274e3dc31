"""However a command ends, the GPU is restored, or else the next command says how."""

import json
import os
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from time import time
from types import SimpleNamespace

import pytest

from energy.control import find_control, left_behind
from energy.errors import EnergyError
from energy_backends.control import control, gpus, record
from fakes import nvml
from fakes.kills import ENDINGS, OPTIONS, Victim

GPU = nvml.uuid(0)
RUN = ("run", *OPTIONS, "--repeats", "50", "--power-limit", "300", "--gpu-clock", "1200")


@pytest.fixture
def lowered(driver_folder, tmp_path):
    def start(**options):
        victim = Victim(driver_folder, tmp_path, "datacenter", *RUN, **options)
        victim.wait_until(Path("out/windows.csv").exists)
        assert nvml.setting(0, victim.load) == (300, 1200)
        return victim

    return start


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "own_process"), [*((name, False) for name in ENDINGS), ("SIGKILL", True)]
)
def test_the_setting_is_restored(lowered, ending, own_process):
    victim = lowered(own_process=own_process)
    ENDINGS[ending](victim)
    assert "Traceback" not in victim.wait()
    assert not victim.is_lowered() and victim.records() == []


@pytest.mark.slow
@pytest.mark.parametrize("how", ["terminate", "kill"])
def test_a_run_whose_guard_is_stopped_ends_and_counts_no_more(lowered, how):
    victim = lowered()
    getattr(victim.guard(), how)()
    assert "sets the GPU's power limit and clock was stopped" in victim.wait()
    assert not victim.is_lowered() and victim.records() == []


@pytest.mark.slow
def test_after_the_guard_is_killed_too_the_next_command_says_how_to_restore(lowered, cli_process):
    victim = lowered()
    guard = victim.guard()
    guard.suspend()
    ENDINGS["SIGKILL"](victim)
    guard.kill()
    victim.wait()
    how = "sudo nvidia-smi -i 0 -pl 700 && sudo nvidia-smi -i 0 -rgc && sudo rm "
    assert how in cli_process("dataset", "check", "out", env=victim.env).stderr
    assert how in cli_process("doctor", env=victim.env).stdout
    again = cli_process(*RUN, "--out", "again", env=victim.env)
    assert again.returncode == 1 and "at 300 W in place of 700 W" in again.stderr
    assert victim.is_lowered()


@pytest.fixture
def left(driver_here):
    """The record of a command that is gone, with the GPU at 300 W."""
    driver_here(settable=1)
    Path("load.settings").write_text("L 0 300000\n")
    found = record.Record((2**22 + 1,), time(), limit_w=700)
    record.write(GPU, found)
    return found


def test_a_record_holds_until_the_limit_is_back(left):
    (error,) = left_behind()
    assert error.remedy == "Restore it with: sudo nvidia-smi -i 0 -pl 700"
    with pytest.raises(EnergyError, match="could not restore"):
        find_control()([GPU], print)
    Path("load.settings").write_text("L 0 700000\n")
    assert left_behind() == [] and not record.path_of(GPU).exists()


def test_on_windows_the_command_needs_no_operator_that_powershell_5_lacks(monkeypatch):
    monkeypatch.setattr(gpus, "psutil", SimpleNamespace(WINDOWS=True))
    assert gpus.command(["0"], 700, None, lasting=True) == "nvidia-smi -i 0 -pl 700"
    path = PureWindowsPath(r"C:\Users\Ann Lee\Temp\record.json")
    assert gpus.command(["0"], 700, (0, 0), lasting=False, then_remove=path) == (
        'cmd /c "nvidia-smi -i 0 -pl 700 && nvidia-smi -i 0 -rgc'
        r' && cd /d C:\Users\Ann Lee\Temp && del record.json"'
    )


def test_a_record_ends_with_a_restart_and_not_with_a_reused_process_id(left):
    began_s = record.psutil.Process().create_time()
    record.write(GPU, replace(left, pids=(os.getpid(),), written_s=began_s - 2.5))
    assert len(left_behind()) == 1
    record.write(GPU, replace(left, written_s=record.psutil.boot_time() - 1))
    assert left_behind() == []


def test_a_clock_that_was_left_locked_is_freed_by_the_next_hold(left):
    Path("load.settings").write_text("C 0 1200\n")
    record.write(GPU, replace(left, locked=True))
    find_control()([GPU], print).close()
    assert nvml.setting() == (700, 0) and left_behind() == []


def test_of_two_commands_that_claim_a_gpu_at_once_one_is_refused(driver_here, monkeypatch):
    driver_here(settable=1)
    rival = record.Record((os.getppid(),), time())
    # The rival's record appears just after this command has looked for one.
    monkeypatch.setattr(control, "_left_behind", lambda gpu: record.write(gpu, rival))
    with pytest.raises(EnergyError, match="Another `energy` command controls"):
        find_control()([GPU], print)
    assert record.read(GPU) == rival


def test_no_text_of_a_record_reaches_the_user(left):
    record.path_of(GPU).write_text(json.dumps({"pids": [], "written_s": time(), "limit_w": "; id"}))
    Path("energy-per-token-$(id).json").write_text("{}")
    assert left_behind() == []
