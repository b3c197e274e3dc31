"""Windows that are known to be spoiled, and energy that is not the work's."""

import json
import os
import shlex
import shutil
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from pytest import approx

import energy
from energy.errors import EnergyError
from energy.flags import FLAGS, VOIDS, split_flags
from energy.metering import awake
from energy.store.folder import read_windows
from energy.sweep.runner import Runner
from fakes import nvml, world
from fakes.run_folder import write_run
from fakes.study_backend import until


@pytest.fixture
def machine(driver_folder):
    return lambda *how, **behaviour: world.world(driver_folder, *how, **behaviour)


def kinds(batch):
    return [w["kind"] for w in read_windows(Path("run")) if w.get("batch") == batch]


def spoiled_by():
    return split_flags(*(w["flags"] for w in read_windows(Path("run")) if w["kind"] == "spoiled"))


@pytest.mark.parametrize("seed", [1, *(pytest.param(n, marks=pytest.mark.slow) for n in (2, 3, 5))])
@pytest.mark.parametrize("event", world.EVENTS)
def test_an_event_at_a_random_moment_moves_no_figure(driver_folder, event, seed):
    """benchmarks/spoiled_windows.py does this 200 times."""
    done = world.trial(driver_folder, event, seed)
    assert (done.refusal, done.rows, done.redone) == (None, 3, 0)
    assert max(done.errors) < 0.02


@pytest.mark.parametrize(
    ("event", "after_s", "flag"),
    [
        ("program on the GPU", 9, "other_program"),
        ("program on a server's GPU", 14, "other_program"),
        ("program on the CPU", 5, "other_program"),
        ("client of vLLM", 14, "other_client"),
        ("client of llama.cpp", 14, "other_client"),
        ("server's stall", 14, "stalled"),
        ("engine's stall", 9, "outlier"),
        ("suspension", 9, "suspended"),
        ("stuck RAPL", 5, "dropout"),
    ],
)
def test_each_event_is_named_kept_on_disk_and_measured_again(machine, said, event, after_s, flag):
    counters = "llamacpp" if "llama" in event else "vllm"
    with machine(*world.EVENTS[event][:2], counters=counters) as here:
        here.inject(event, after_s, 1.5)
        results = here.run(batch=1)
    assert sorted(kinds(1)) == ["spoiled", *["work"] * 3] and flag in spoiled_by()
    assert results["j_per_token"][0] == approx(world.true_watts(1) * world.STEP_S, rel=0.01)
    assert split_flags(results["flags"][0]) - {"noisy"} == {"simulated", "spoiled_windows"}
    assert f"1 spoiled window: {FLAGS[flag].reason}" in said("report", "run")
    assert "we left out 1 of 6 windows as spoiled" in said("report", "run", "--methods").lower()


def test_a_size_that_stays_spoiled_has_no_figure_until_a_resume(machine, monkeypatch, said):
    visit = Runner._visit

    def beside_a_stranger(runner, step):
        if step.load.batch == 2:
            here.inject("program on the GPU", 2, 2)
        visit(runner, step)

    with machine("engine", "gpu") as here:
        with monkeypatch.context() as patch:
            patch.setattr(Runner, "_visit", beside_a_stranger)
            assert list(here.run(repeats=1)["batch"]) == [1, 4]
        text = said("report", "run")
        assert kinds(2) == ["spoiled"] * 3 and "There is no figure for batch 2" in text
        assert "energy run --resume run " in text
        assert list(energy.run(resume="run")["batch"]) == [1, 2, 4]
    assert (kinds(1), kinds(2)) == (["work"], [*["spoiled"] * 3, "work"])


@pytest.mark.parametrize(
    ("event", "cause"),
    [("program on a server's GPU", "another program"), ("client of vLLM", "another client")],
)
def test_a_neighbour_that_stays_gives_no_figure_and_no_idle_power(machine, event, cause):
    with machine("url", "gpu", counters="vllm") as here, pytest.raises(EnergyError, match=cause):
        here.inject(event, 0, 1e6)
        here.run(window=3)
    assert {window["kind"] for window in read_windows(Path("run"))} == {"spoiled"}
    assert len(read_windows(Path("run"))) == 7


def test_a_client_that_only_the_idle_power_shows_stops_the_run(machine, monkeypatch):
    monkeypatch.setenv("FAKE_NVML_LIMIT_W", "0")  # it tells none
    with machine("url", "gpu") as here, pytest.raises(EnergyError, match="no higher under load"):
        here.server.serve_strangers(200)
        draw = here._draw  # the board is at its limit, with or without us
        here._draw = lambda batch: draw(min(batch, 8))
        here.run(window=3)
    assert "work" not in kinds(1)


@pytest.mark.parametrize("from_s", [0, 3])
def test_a_busy_cpu_is_measurable_while_its_background_is_steady(machine, from_s):
    with machine("engine", "cpu") as here:
        here.inject("program on the CPU", from_s, 1e6)
        results = here.run()
    assert list(results["batch"]) == [1, 2, 4]
    assert all("shared_device" in flags for flags in results["flags"])
    assert from_s or not spoiled_by()


def test_a_power_limit_that_changes_stops_the_run_until_it_is_set_back(machine, monkeypatch):
    with machine("engine", "gpu") as here:
        here.loop.call_later(17, monkeypatch.setenv, "FAKE_NVML_LIMIT_W", "250")
        with pytest.raises(EnergyError, match="power limit 700 W, but here it is 250 W"):
            here.run(repeats=1)
        assert (kinds(2), spoiled_by()) == (["spoiled"], {"setup_changed"})
        monkeypatch.delenv("FAKE_NVML_LIMIT_W")
        assert list(energy.run(resume="run")["power_limit_w"]) == [700] * 3


def stick(here, after_s):
    """From then on, the driver repeats its last reading."""
    sampler = here._sampler()
    take, stuck_s, last_w = sampler.take, here.now() + after_s, 46.5

    def stuck():
        nonlocal last_w
        rows = [json.loads(line) for line in take()[0][1].splitlines()]
        for row in rows:
            row[3] = last_w = last_w if row[1] > stuck_s else row[3]
        return [(0, "".join(f"{json.dumps(row)}\n" for row in rows).encode())]

    sampler.take = stuck
    here._sampler = lambda _: sampler


def test_a_frozen_sensor_stops_the_run_after_one_window_and_its_resume_too(machine):
    with machine("engine", "gpu") as here:
        stick(here, -1)
        for options in ({}, {"resume": "run"}):
            with pytest.raises(EnergyError, match=r"46\.5 W both at idle and under load"):
                here.run(**options)
    assert kinds(1) == ["spoiled"] * 2 and not kinds(2)


def test_a_sensor_that_freezes_part_way_gives_no_later_size_its_last_reading(machine):
    with machine("engine", "gpu") as here, pytest.raises(EnergyError, match="stuck or silent"):
        stick(here, 10)
        here.run()
    assert list(energy.load("run")["batch"]) == [1]


def test_a_named_meter_goes_on_and_the_headline_says_what_is_wrong(machine, said):
    with machine("engine", "gpu") as here:
        stick(here, -1)
        here.run(meter="nvml", repeats=1)
    text = said("report", "run")
    assert text.startswith("This may not be the work's energy:")
    assert FLAGS["frozen"].reason in text.partition("a token costs")[0]


@pytest.mark.parametrize("flag", [name for name, flag in FLAGS.items() if flag.effect is VOIDS])
def test_every_void_stops_a_default_run_and_marks_one_that_names_its_meter(
    cli, simulated_time, monkeypatch, flag
):
    monkeypatch.setenv("FAKE_BACKEND", json.dumps({"flags": [flag]}))
    options = ("run", "--backend", "fake", "--batch", 1, "--repeats", 1, "--out", "run")
    refused = cli(*options)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert Path("run").exists() == (flag == "frozen")  # which only the first window can show
    assert " ".join(refused.stderr.split()).endswith(str(FLAGS[flag]))
    text = " ".join(cli(*options[:-1], "named", "--meter", "fake").stdout.split())
    assert text.startswith(f"This may not be the work's energy: {FLAGS[flag].reason}.")
    assert FLAGS[flag].mark  # for its plots


def test_work_that_moves_to_another_gpu_stops_the_run_and_keeps_what_was_sound(
    machine, monkeypatch
):
    monkeypatch.setenv("FAKE_NVML_GPUS", "2")
    with machine("url", "gpu") as here, pytest.raises(EnergyError, match="was not metered"):
        here.loop.call_later(25, nvml.place, os.getpid(), 1)
        here.run()
    assert (kinds(1), kinds(2)) == (["work"], ["spoiled"])


def test_a_suspension_that_an_earlier_release_averaged_in_is_left_out(tmp_path):
    folder = write_run(tmp_path / "run", batches=(1,), status="interrupted")
    lines = (folder / "windows.csv").read_text().splitlines()
    cells = dict(zip(lines[0].split(","), lines[2].split(","), strict=True))
    lines[2] = ",".join((cells | {"flags": "gap", "tokens": "20"}).values())
    (folder / "windows.csv").write_text("\n".join([*lines, ""]))
    (row,) = energy.load(folder).itertuples()
    assert (row.repeats, row.tokens_per_s) == (2, 50) and "spoiled_windows" in row.flags


@pytest.mark.skipif(not shutil.which("sh"), reason="the stand-in is a POSIX program")
def test_linux_is_kept_awake_for_as_long_as_the_run_lasts(
    cli, simulated_time, monkeypatch, tmp_path
):
    program = tmp_path / "bin/systemd-inhibit"
    program.parent.mkdir()
    program.write_text(
        f'#!/bin/sh\necho "$$ $*" > new\n{shutil.which("mv")} new asked\nread line\n'
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(program.parent))
    monkeypatch.setattr(Runner, "run", lambda _: until(Path("asked").exists))
    cli("run", "--backend", "fake")
    pid, *words = shlex.split(Path("asked").read_text())
    assert "--what=idle:sleep" in words and not psutil.pid_exists(int(pid))


def test_windows_is_kept_awake_and_then_left_as_it_was(monkeypatch):
    states = [0x80000000]

    def set_state(state):
        states.append(state)
        return states[-2]

    kernel = SimpleNamespace(kernel32=SimpleNamespace(SetThreadExecutionState=set_state))
    monkeypatch.setattr(awake, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(awake.ctypes, "windll", kernel, raising=False)
    with awake.awake(), awake.awake():
        pass
    assert states == [0x80000000, 0x80000001, 0x80000001, 0x80000001, 0x80000000]
