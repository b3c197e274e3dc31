"""The nvml meter, through the real pynvml, against a simulated driver."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pandas as pd
import psutil
import pytest

import energy
from energy.backend import Target
from energy.flags import split_flags
from energy.settings import Settings
from energy_backends.meters.nvidia import meter as nvml_meter
from fakes import nvml
from fakes.backend import true_watts

QUIRKS = {
    "plain": ({}, set()),
    "slow-updates": ({"update_s": 0.5}, set()),
    "no-counter": ({"counter": 0}, set()),
    "dead-counter": ({"counter": 2}, {"counter_mismatch"}),
    "lossy-counter": ({"counter": 3}, {"counter_mismatch"}),
    "spurious": ({"spurious_every": 7}, {"dropped_readings"}),
    "no-average": ({"average": 0}, set()),
    "a100": ({"average": 0, "name": "Simulated A100-SXM4-80GB"}, {"instant_only"}),
    "old-driver": ({"fields": 0}, set()),
    "hot-and-shared": (
        {"reasons": 0x40, "processes": 2},
        {"throttled", "shared_device"},
    ),  # it rests
    "unlisted": ({"lists": 0, "battery": 1}, {"sharing_unknown", "on_battery"}),
    "waiting": ({"busy": 55}, {"host_bound"}),
    "mig": ({"mig": 1}, {"mig_slice", "sharing_unknown"}),
    "gb10": ({"name": "Simulated GB10", "limit_w": 0}, {"memory_excluded"}),
}


def python(code, env):
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


SWEEPS = """
import json, multiprocessing, os, pathlib
from energy.settings.options import parse_options
from energy.sweep.job import Job, run_job
from energy.sweep.observer import Observer

def sweep(name):
    os.environ.update(environments[name])
    options = {"backend": "fake", "meter": "nvml", "batch": [40], "window": 2.5, "repeats": 1}
    run_job(Job(parse_options(options), pathlib.Path(name)), Observer())

environments = json.loads(os.environ["ENVIRONMENTS"])
with multiprocessing.get_context("fork").Pool(len(environments), maxtasksperchild=1) as pool:
    print(len(pool.map(sweep, environments, 1)))
"""


@pytest.mark.slow
def test_power_is_true_whatever_the_quirk(driver):
    """The load steps up after the idle window, so a lead-in shorter than the lag would show."""
    environments = {name: driver(f"{name}.load", watts=10, **QUIRKS[name][0]) for name in QUIRKS}
    environments["frozen"] = driver("frozen.load", frozen_w=46)
    python(SWEEPS, driver() | {"ENVIRONMENTS": json.dumps(environments)})
    assert "frozen" in split_flags(*energy.load("frozen")["flags"])
    for name, (quirks, flags) in QUIRKS.items():
        (row,) = energy.load(name).itertuples()
        assert (row.power_w, row.idle_w) == pytest.approx((true_watts(40), 10), rel=0.005), name
        assert split_flags(row.flags) == {"simulated", *flags}, name
        sensor = json.loads(Path(name, "run.json").read_text())["parts"][0]["sensors"][0]
        assert sensor["update_s"] == pytest.approx(quirks.get("update_s", 0.1), abs=0.06), name
    work = pd.read_csv("plain/windows.csv").query("kind == 'work'")
    state = ["temperature_c", "clock_mhz", "memory_clock_mhz", "utilisation_pct"]
    assert work[state].to_numpy().tolist() == [[50, 1000, 2000, 98]]
    rails = {line.split(",")[2] for line in Path("plain/power.csv").read_text().splitlines()[1:]}
    assert rails == {"gpu0.instant", "gpu0.average"}


NEEDED = r"Init|Count|HandleByIndex|HandleByUUID|GetUUID"  # to find a board at all
SOURCE = Path(nvml.__file__).with_suffix(".c").read_text()
OPTIONAL = [name for name in re.findall(r"int (nvml\w+)", SOURCE) if not re.search(NEEDED, name)]


@pytest.mark.slow
@pytest.mark.parametrize("function", OPTIONAL)
def test_a_driver_may_lack_any_optional_function(driver_here, tmp_path, function):
    driver_here(folder=nvml.build(tmp_path, [function]), watts=77)
    nvml.place(os.getpid(), 0)
    nvml.place(os.getppid(), 0, kind="G")
    with closing(nvml_meter.NvmlMeter(Target("cuda"), Settings())) as meter:
        assert meter.poll()[-1].watts == pytest.approx(77, abs=0.1)
        assert meter.conditions().cards == (nvml.uuid(0),) and len(meter.state()) == 1
        assert (meter.counter_j() is None) == ("TotalEnergy" in function)


@pytest.mark.slow
def test_a_driver_with_nothing_but_power_is_measured(driver, cli_process, tmp_path):
    lacking = [name for name in OPTIONAL if name != "nvmlDeviceGetPowerUsage"]
    assert "nvmlDeviceGetMPSComputeRunningProcesses_v3" in lacking
    env = nvml.environment(nvml.build(tmp_path, lacking), tmp_path / "load")
    options = "--backend fake --meter nvml --batch 40 --window 2.1 --repeats 1 --out run"
    assert cli_process("run", *options.split(), env=env).returncode == 0
    assert energy.load("run")["power_w"][0] == pytest.approx(true_watts(40), rel=0.005)
    assert pd.read_csv("run/windows.csv")[["clock_mhz", "utilisation_pct"]].isna().all(axis=None)


def test_an_older_pynvml_may_lack_one_too(driver_here, monkeypatch):
    driver_here()
    monkeypatch.delattr(nvml_meter.pynvml, "nvmlDeviceGetCurrentClocksEventReasons")
    with closing(nvml_meter.NvmlMeter(Target("cuda"), Settings())) as meter:
        assert meter.conditions().facts["gpu0_temperature_c"] == 50


@pytest.mark.slow
def test_the_cpu_backend_runs_on_it_flagged_wrong_device(cli_process, driver):
    options = "--backend cpu --meter nvml --model random:tiny --batch 1,2 --window 2 --repeats 1"
    options += " --warm-up 0"
    env = driver(watts=250)
    rows = json.loads(cli_process("run", *options.split(), "--format", "json", env=env).stdout)
    for row in rows["results"]:
        assert row["power_w"] == pytest.approx(250, rel=0.005) and "wrong_device" in row["flags"]


@pytest.mark.parametrize(
    ("quirks", "message"),
    [
        ({"frozen_w": 588, "limit_w": 35}, "588 W under a limit of 35 W"),
        ({"fields": 0, "no_power": 1}, "does not report its power"),
        ({"init_error": 18}, "reboot"),
    ],
)
def test_a_broken_sensor_is_an_error_before_loading(cli, driver_here, monkeypatch, quirks, message):
    driver_here(**quirks)
    monkeypatch.setattr(nvml_meter, "BROKEN_AFTER", 4)
    done = cli("run", "--backend", "fake", "--meter", "nvml")
    assert done.returncode == 1 and message in done.stderr and "Loading" not in done.stderr


def started(target, **settings):
    with closing(nvml_meter.NvmlMeter(target, Settings(**settings))) as meter:
        return meter.sensor(), meter.conditions()


def test_a_name_that_is_not_utf_8_is_no_obstacle(driver_here):
    driver_here(noisy_name=1)
    assert started(Target("any"))[0].columns["device"] == "NVIDIA GPU"


def test_a_gpu_that_answers_with_an_error_is_named_and_flagged(driver_here):
    driver_here(gpus=3, silent_gpu=1)
    sensor, conditions = started(Target("any"))
    assert sensor.flags == {"unmetered_gpus"} and "GPU 1 answers with an error" in sensor.note
    assert conditions.cards == (nvml.uuid(0), nvml.uuid(2))
    assert started(Target("any"), gpus=("0", "2"))[0].flags == set()


def test_a_launched_engine_names_its_board_by_address_and_the_user_may_overrule(driver_here):
    driver_here(gpus=8)
    target = Target("cuda", pids=(os.getpid(),), pci_addresses=("0000:06:00.0",))
    assert started(target)[1].cards == (nvml.uuid(5),)
    assert started(target, gpus=("5", "6"))[1].cards == (nvml.uuid(5), nvml.uuid(6))


def test_the_right_boards_are_chosen(driver):
    code = """
import json, os
from energy.errors import EnergyError
from energy_backends.nvidia import choose_boards, nvml, pynvml

def chosen(uuids=(), gpus=(), **env):
    os.environ.update(env)
    try:
        return [int(pynvml.nvmlDeviceGetUUID(b)[8:12]) for b in choose_boards(uuids, gpus)]
    except EnergyError as error:
        return error.cause

with nvml():
    print(json.dumps([
        chosen(),
        chosen(CUDA_VISIBLE_DEVICES="2,0"),
        chosen(["abcd0001-0000-0000-0000-000000000000"]),
        chosen(gpus=["1", "GPU-abcd0002"]),
        chosen(CUDA_VISIBLE_DEVICES="GPU-abcd0001,-1,2"),
        chosen(CUDA_VISIBLE_DEVICES="MIG-feed0002-a,MIG-feed0002-b"),
        chosen(CUDA_VISIBLE_DEVICES=""),
        chosen(gpus=["7"]),
        chosen(CUDA_VISIBLE_DEVICES="0", FAKE_NVML_MIXED="1"),
        chosen(CUDA_DEVICE_ORDER="PCI_BUS_ID"),
    ]))
"""
    *found, hidden, absent, unsafe, by_bus = python(code, driver(gpus=3))
    assert [*found, by_bus] == [[0, 1, 2], [2, 0], [1], [1, 2], [1], [2], [0]]
    assert (
        "hides every GPU" in hidden
        and "7 does not name exactly one" in absent
        and "GPUs differ" in unsafe
    )


@pytest.mark.parametrize(
    "event", ["we are killed", pytest.param("the GPU is lost", marks=pytest.mark.slow)]
)
@pytest.mark.slow
def test_the_sampler_ends_with_us_and_we_with_it(driver, event):
    env = driver()
    options = "--backend fake --meter nvml --window 0.1 --out r"
    process = psutil.Popen(
        [sys.executable, "-m", "energy", "run", *options.split()],
        env=os.environ | env,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )
    while "Round 1" not in process.stderr.readline():
        assert process.poll() is None
    (sampler,) = (child for child in process.children() if "python" in child.name())
    time.sleep(0.2)
    process.kill() if event == "we are killed" else nvml.draw(-1, env["FAKE_NVML_LOAD"])
    stderr = process.communicate(timeout=60)[1]
    if event == "the GPU is lost":
        assert process.returncode == 1 and "GPU is lost" in stderr and "Traceback" not in stderr
    psutil.wait_procs([sampler], 3)
    assert not sampler.is_running() or sampler.status() == psutil.STATUS_ZOMBIE


@pytest.mark.slow
def test_bursts_nest_and_lose_no_energy_to_the_lag(driver):
    """Two GPUs, a dead counter, and a script with no `__main__` guard."""
    code = """
import json, time, energy
from fakes.nvml import draw

def burst(watts, seconds):
    start_s = draw(watts)
    time.sleep(seconds)
    return 3 * watts * (draw(60) - start_s)  # the second GPU draws double

with energy.measure("nvml") as outer:
    first = burst(200, 1.2)
    try:
        with energy.measure("nvml") as inner:
            second = burst(300, 2.1)
            raise KeyError
    except KeyError:
        pass
print(json.dumps([first, second, outer.joules, inner.joules, outer.seconds, inner.flags]))
"""
    first, second, outer, inner, seconds, flags = python(
        code, driver(gpus=2, counter=2, processes=3)
    )
    assert (inner, outer) == pytest.approx((second, first + second), rel=0.03)
    assert seconds == pytest.approx(3.3, abs=0.4) and "counter_mismatch" in flags
    assert {"shared_device", "sharing_unknown"} & set(flags)  # the driver lists a stranger


@pytest.mark.slow
def test_doctor_reports_the_sensor_and_the_fix_for_the_rest(cli_process, driver):
    report = json.loads(cli_process("doctor", "--format", "json", env=driver()).stdout)
    meters = {finding["name"]: finding for finding in report["meters"]}
    assert meters["nvml"]["idle_w"] == {"gpu": pytest.approx(60, rel=0.005)}
    assert meters["nvml"]["update_s"] == pytest.approx(0.1, abs=0.06)
    assert all(f["works"] or f["remedy"] for f in report["meters"] + report["backends"])
    assert report["auto"] == "cuda"
