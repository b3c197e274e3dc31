"""`--power-limit` and `--gpu-clock`: what is set, what is recorded, and what is refused."""

import json
import os
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

import energy
from energy import machine
from energy.control import find_control
from energy.errors import EnergyError, UsageError
from energy.settings.options import parse_option
from energy_backends.control import client
from fakes import backend, nvml

ONE = {"batch": 1, "repeats": 1}


@pytest.fixture
def never_loads(monkeypatch):
    monkeypatch.setattr(backend.FakeEngine, "load", lambda _: pytest.fail("it loaded the model"))


@pytest.mark.parametrize(
    ("name", "typed", "value"),
    [
        *(("power_limit", typed, "250") for typed in (250, 250.0, "250", "250W", " 250 watts")),
        *(("power_limit", typed, "70%") for typed in ("70%", "70 %", "70.0%")),
        *(("gpu_clock", typed, 1200) for typed in (1200, 1200.0, "1200", "1200 MHz")),
    ],
)
def test_a_value_may_be_typed_with_its_unit(name, typed, value):
    assert parse_option(name, typed) == value


@pytest.mark.parametrize("typed", [0, -5, "101%", "nan", "1,200", "1e3", "", True, "2 kW"])
def test_any_other_limit_is_refused(typed):
    with pytest.raises(UsageError, match="as in 250"):
        parse_option("power_limit", typed)


def test_without_the_options_no_guard_is_started(gpu, monkeypatch):
    monkeypatch.setattr(client, "start", pytest.fail)
    assert gpu().run(**ONE)["power_limit_w"][0] == 700 and nvml.changes() == []


def test_the_settings_hold_during_the_windows_and_are_the_columns(gpu, caplog):
    world = gpu()
    (row,) = world.run(power_limit="50%", gpu_clock=1810, **ONE).to_dict("records")
    assert world.visits == [(350, 1800)] and nvml.setting() == (700, 0)
    assert (row["power_limit_w"], row["gpu_clock_mhz"], row["flags"]) == (350, 1800, "simulated")
    assert row["power_w"] == pytest.approx(350, rel=0.02)
    assert "next below, 1800 MHz" in caplog.text and "resets any clock lock of yours" in caplog.text
    assert not list(Path().glob("energy-per-token-*"))


def test_watts_and_the_same_share_are_one_set_up_and_a_resume_sets_it_again(gpu):
    world = gpu()
    watts = world.run(power_limit=350, **ONE)
    share = world.run(power_limit="50%", **ONE, out="other")
    assert watts["setup"][0] == share["setup"][0]
    assert energy.run(resume="run", repeats=2)["repeats"][0] == 2
    assert world.visits == [(350, 0)] * 3
    with pytest.raises(UsageError, match="--power-limit 350, not 300"):
        energy.run(resume="run", power_limit=300)


def test_a_limit_that_never_acted_is_flagged_at_that_batch_size(gpu):
    results = gpu().run(power_limit=490, batch=[1, 32], repeats=1)  # they draw 450 and 484 W
    assert ["limit_not_reached" in flags for flags in results["flags"]] == [True, False]


def test_a_limit_that_the_gpu_cannot_keep_to_is_flagged(gpu):
    world = gpu(least_w=100)
    (row,) = world.run(power_limit=100, **ONE).to_dict("records")
    assert row["power_w"] == pytest.approx(world.gpu.at(1, 100)[1], rel=0.02)  # its lowest clock
    assert "limit_exceeded" in row["flags"]


def test_a_clock_that_was_not_held_is_flagged_and_not_published(gpu, cli):
    assert "clock_not_held" in gpu(clocks=2).run(gpu_clock=1200, **ONE)["flags"][0]
    assert cli("dataset", "build", "run", "--out", "built").returncode == 1


def test_a_limit_that_does_not_read_back_is_an_error(gpu):
    with pytest.raises(EnergyError, match="set to 300 W, but reports a limit of 700 W"):
        gpu(limits=2).run(power_limit=300)
    assert not Path("run").exists()


def test_a_limit_that_is_set_on_a_laptop_is_its_column(gpu, monkeypatch):
    monkeypatch.setattr(machine, "plugged_in", lambda: True)
    assert gpu().run(power_limit=300, **ONE)["power_limit_w"][0] == 300


def test_an_error_restores_the_settings(gpu):
    world = gpu()
    world._draw = lambda _: 1 / 0
    with pytest.raises(ZeroDivisionError):
        world.run(power_limit=300, gpu_clock=1200)
    assert world.visits == [(300, 1200)] and nvml.setting() == (700, 0)


@pytest.mark.parametrize(
    ("quirks", "options", "message"),
    [
        ({}, {"power_limit": 701}, "Give 200 to 700 W, or 29% to 100%"),
        ({}, {"power_limit": "10%"}, "Give 200 to 700 W"),
        ({}, {"gpu_clock": 2000}, "Give 210 to 1980 MHz"),
        ({"mig": 1}, {"power_limit": 300, "meter": "nvml"}, r"split \(MIG\)"),
        ({"limits": 0}, {"power_limit": 300}, "cannot be set. Try --gpu-clock"),
        ({"clocks": 0}, {"gpu_clock": 1200}, "cannot be set. Try --power-limit"),
        ({"needs_root": 1}, {"power_limit": 300}, "No permission.*sudo.*200 to 700 W"),
        ({}, {"power_limit": 300, "meter": "rapl"}, "no such GPU is measured"),
    ],
)
def test_a_refusal_comes_before_loading_and_changes_nothing(
    gpu, never_loads, monkeypatch, quirks, options, message
):
    monkeypatch.setattr(client, "can_become_root", lambda: False)
    with pytest.raises(EnergyError, match=message):
        gpu(**quirks).run(**options)
    assert nvml.changes() == [] and not list(Path().glob("energy-per-token-*"))


@pytest.mark.parametrize("is_listed", [True, False])
def test_a_gpu_that_another_program_uses_is_refused(gpu, never_loads, is_listed):
    world = gpu()
    if is_listed:
        nvml.place(os.getppid(), 0, percent=0)
    else:
        world.others.values[0] = 300.0
    with pytest.raises(EnergyError, match="Another program uses the GPU"):
        world.run(power_limit=300)
    assert nvml.changes() == []


def test_a_desktop_is_no_other_program(gpu):
    world = gpu()
    nvml.place(os.getppid(), 0, kind="G", percent=2)
    assert world.run(power_limit=300, **ONE)["power_limit_w"][0] == 300


def test_only_the_metered_gpu_is_changed(gpu):
    gpu(gpus=2).run(power_limit=300, **ONE)
    assert {board for _, board, _ in nvml.changes()} == {0}


@pytest.mark.parametrize(("gpus", "guards", "tried"), [(1, 1, {0}), (2, 2, {0, 1})])
def test_an_engine_that_tells_its_gpu_once_loaded_has_only_that_one_lowered(
    gpu, monkeypatch, gpus, guards, tried
):
    world, started = gpu(gpus=gpus), []
    start, load, placed = client.start, backend.FakeEngine.load, backend.Target()
    sampler = world._sampler

    def placing(engine):
        engine.target = placed
        world._sampler = sampler
        return load(engine)

    def of_every_gpu(every):
        lines = (json.dumps([n, world.now(), None, 60.0]) + "\n" for n in range(gpus))
        return SimpleNamespace(take=lambda: [(0, "".join(lines).encode())], ended=bool, close=bool)

    world._sampler = of_every_gpu
    monkeypatch.setattr(backend, "Target", lambda *_: replace(placed, gpu_uuids=()))
    monkeypatch.setattr(backend.FakeEngine, "load", placing)
    monkeypatch.setattr(client, "start", lambda: started.append(1) or start())
    assert world.run(power_limit=300, **ONE)["power_limit_w"][0] == 300
    assert {board for _, board, watts in nvml.changes() if watts < 700} == {0}
    assert len(started) == guards and {board for _, board, _ in nvml.changes()} == tried


def test_a_gpu_that_another_command_holds_is_refused(driver_here, never_loads, monkeypatch):
    driver_here(settable=1)
    monkeypatch.setattr("energy_backends.control.control.RESTORING_S", 0)
    with closing(find_control()([nvml.uuid(0)], print)) as first:
        first.set_limit(first.gpus[0], 300)
        with pytest.raises(EnergyError, match="Another `energy` command controls"):
            find_control()([nvml.uuid(0)], print)
        assert nvml.setting() == (300, 0) and find_control().left_behind() == []
    assert nvml.setting() == (700, 0)


def test_an_amd_card_is_limited_through_hwmon(sysfs, clock, monkeypatch):
    from fakes.sysfs import microwatts

    caps = {"power1_cap": 300_000_000, "power1_cap_min": 100_000_000}
    sensors = sysfs.hwmon("amdgpu", power1_input=microwatts(), **caps)
    (sensors / "device/hwmon").mkdir()
    (sensors / "device/hwmon" / sensors.name).symlink_to(sensors)
    start = (
        "import sys, pathlib; from energy_backends.control import guard; "
        f"guard.PCI = pathlib.Path({str(sysfs.root / 'devices')!r}); "
        "guard.main(pathlib.Path(sys.argv[1]))"
    )
    monkeypatch.setattr(client, "COMMAND", [sys.executable, "-c", start])
    target = backend.Target("rocm", pci_addresses=("0000:03:00.0",))
    monkeypatch.setattr(backend, "Target", lambda *_: target)
    options = {"backend": "fake", "meter": "hwmon", "window": 1, **ONE}
    assert energy.run(power_limit="35%", **options)["power_limit_w"][0] == 105
    assert int((sensors / "power1_cap").read_text()) == 300_000_000
    with pytest.raises(EnergyError, match=r"clock of .* cannot be set"):
        energy.run(gpu_clock=1200, **options)
    sysfs.hold(os.getppid(), "0000:03:00.0")
    with pytest.raises(EnergyError, match="Another program uses the GPU"):
        energy.run(power_limit=200, **options)
    command = find_control().command(["0000:03:00.0"], 105, None, lasting=True)
    assert command.startswith("echo 105000000 | sudo tee /sys/bus/pci/devices/0000:03:00.0/")


@pytest.mark.slow
def test_a_study_gets_root_once_and_only_for_the_guard(driver_here, cli, monkeypatch, tmp_path):
    sudo = Path("sudo")
    sudo.write_text('#!/bin/sh\necho "$*" >>sudo.log\nshift\nFAKE_NVML_AS_ROOT=1 exec "$@"\n')
    sudo.chmod(0o755)
    driver_here(settable=1, needs_root=1, watts=10, average=0)
    nvml.place(os.getpid(), 0, kind="G", percent=0)  # so that no made-up process is listed
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("FAKE_BACKEND", json.dumps({"gpu": "datacenter"}))
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    Path("study.toml").write_text(
        'run = { backend = "fake", meter = "nvml", batch = 1, repeats = 1, window = 0.5 }\n'
        '[[setup]]\npower_limit = 300\n[[setup]]\npower_limit = "50%"\n[[setup]]\nlabel = "free"'
    )
    assert sorted(energy.run_study("study.toml", "out")["power_limit_w"]) == [300, 350, 700]
    guard_alone = " ".join(["-n", *client.COMMAND, str(tmp_path)])
    assert Path("sudo.log").read_text().splitlines() == [guard_alone]
    assert json.loads(cli("report", "out", "--format", "json").stdout)["results"]

    # A single run tries without it first.
    options = {"backend": "fake", "meter": "nvml", "window": 0.5, **ONE}
    assert energy.run(power_limit=250, **options)["power_limit_w"][0] == 250
    assert Path("sudo.log").read_text().splitlines() == [guard_alone] * 2
    assert nvml.setting() == (700, 0)
