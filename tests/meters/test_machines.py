"""Machines against ways in, all by default: the meter of the device that works, or a refusal.

Every device draws a power of its own, so the reading tells which one was metered.
"""

import json
import os
import sys
from pathlib import Path
from time import perf_counter, sleep
from types import SimpleNamespace

import pytest
from pytest import approx

import energy
from energy.power.integrate import mean_power
from energy.power.sensor import sensors_by_boundary
from energy.specs.shapes import random_config
from energy.sweep import job
from energy.sweep.runner import Runner
from energy_backends import placement
from energy_backends.engines import probe
from energy_backends.meters.apple.macmon import MacmonMeter
from energy_backends.meters.linux import cards, rapl
from fakes import gpu_llama, nvml
from fakes.mac import DRAM_SHARE, IDLE_W, SRAM_W
from fakes.sysfs import microjoules, microwatts

pytestmark = pytest.mark.slow

CARD, APU = "0000:03:00.0", "0000:74:00.0"
# The meter, the boundary and the watts; or words of the refusal.
FIRST, SECOND = ("nvml", "gpu", 60), ("nvml", "gpu", 120)
ON_CARD, JETSON, RAPL = ("hwmon", "gpu", 200), ("hwmon", "module", 25), ("rapl", "chip", 40)
BATTERY, ESTIMATE = ("battery", "system", 30), ("estimate", "chip", None)
MAC = "macmon", "module", IDLE_W * (1 + DRAM_SHARE) + SRAM_W
NONE = "`--meter estimate`"
WAYS = ("torch", "mlx", "llama.cpp", "vllm", "--url", "measure", "--url, hidden", "measure, CPU")
_ = None  # this engine does not run on this machine, or has no stand-in for it
TABLE = {
    "one NVIDIA": (FIRST, _, FIRST, FIRST, FIRST, FIRST, FIRST, RAPL),
    "two NVIDIA": (FIRST, _, SECOND, SECOND, SECOND, SECOND, "with `--gpus`", RAPL),
    "NVIDIA, no RAPL": (_, _, _, _, _, FIRST, _, NONE),
    "Radeon": (ON_CARD, _, ON_CARD, ON_CARD, ON_CARD, ON_CARD, ON_CARD, RAPL),
    "Arc": (RAPL, _, ON_CARD, RAPL, ON_CARD, ON_CARD, ON_CARD, RAPL),
    "APU with a card": (ON_CARD, _, ON_CARD, ON_CARD, ON_CARD, ON_CARD, ON_CARD, RAPL),
    "desktop Ryzen": (RAPL, _, RAPL, RAPL, RAPL, RAPL, RAPL, RAPL),
    "Jetson": (JETSON, _, JETSON, _, JETSON, JETSON, JETSON, JETSON),
    "laptop": (BATTERY, BATTERY, BATTERY, BATTERY, BATTERY, BATTERY, BATTERY, BATTERY),
    "Mac": (MAC, MAC, MAC, _, MAC, MAC, MAC, MAC),
    "no sensor": (ESTIMATE, NONE, ESTIMATE, ESTIMATE, NONE, ESTIMATE, NONE, ESTIMATE),
}
CELLS = [(m, way, one) for m in TABLE for way, one in zip(WAYS, TABLE[m], strict=True) if one]


class Machine(SimpleNamespace):
    """`kind` is the backend of its GPU, `gpus` llama.cpp's names, `address` the working one's."""

    def place(self, pid):
        if self.name.endswith(("NVIDIA", "RAPL")):
            nvml.place(pid, len(self.gpus) - 1)
        elif self.kind in ("rocm", "intel"):
            self.sysfs.hold(pid, self.address)


@pytest.fixture
def build(request, sysfs, monkeypatch):
    def call(name):
        here = Machine(name=name, sysfs=sysfs, kind="cpu", gpus=[], address=CARD)
        monkeypatch.setattr(rapl, "ROOT", sysfs.root / "powercap")
        monkeypatch.setattr(probe, "BUFFER_BYTES", 1 << 20)
        if name not in ("NVIDIA, no RAPL", "Jetson", "laptop", "Mac", "no sensor"):
            sysfs.write("powercap/intel-rapl:0", name="package-0", energy_uj=microjoules(4))
        if "NVIDIA" in name:
            number = 2 if "two" in name else 1
            request.getfixturevalue("driver_here")(gpus=number)
            nvml.place(os.getppid(), 0, kind="G", percent=1)  # a desktop
            here.kind, here.address = "cuda", f"0000:0{number}:00.0"
            here.gpus = [f"CUDA{n}: NVIDIA" for n in range(number)]
        if name in ("APU with a card", "desktop Ryzen"):
            sysfs.hwmon("amdgpu", APU, in1_label="vddnb", power1_input=12_000)
            here.kind, here.gpus, here.address = "rocm", ["Vulkan0: AMD Radeon Graphics"], APU
        if name in ("Radeon", "APU with a card"):
            sysfs.hwmon("amdgpu", CARD, power1_average=microwatts(20))
            here.kind, here.address = "rocm", CARD
            here.gpus.append(f"Vulkan{len(here.gpus)}: AMD Radeon RX 7900 XTX")
        if name == "Arc":
            sysfs.hwmon("xe", CARD, energy1_input=microjoules(20))
            here.kind, here.gpus = "intel", ["Vulkan0: Intel(R) Arc(tm) B580 Graphics"]
        if name == "Jetson":
            sysfs.ina3221("1-0040", VDD_IN=2.5, VDD_SOC=1)
            here.kind, here.gpus = "cuda", ["CUDA0: Orin"]
        if name == "laptop":
            sysfs.battery(power_now=microwatts(3, period_s=0.3))
        if name == "Mac":
            path = os.environ["PATH"]
            folder = request.getfixturevalue("mac").folder
            monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{path}")
            monkeypatch.setattr(MacmonMeter, "average_s", 0.0)
            monkeypatch.setattr(placement, "is_apple_silicon", lambda: True)
            here.kind, here.gpus = "apple", ["MTL0: Apple M5"]
        return here

    return call


def torch_options(here, request, monkeypatch):
    import torch

    from energy_backends.engines.torch import device
    from fakes import gpu

    if here.kind in ("cuda", "rocm"):
        gpu.install(monkeypatch, (7, 0))
        monkeypatch.setattr(torch.version, "hip" if here.kind == "rocm" else "cuda", "7.0")
    if here.kind == "rocm":
        card = SimpleNamespace(
            pci_domain_id=0, pci_bus_id=int(here.address[5:7], 16), pci_device_id=0
        )
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    if "NVIDIA" in here.name:
        nvml.place(os.getpid(), 0)
    assert device.is_gpu(torch.device("cpu")) == (here.kind in ("cuda", "rocm"))
    return {"engine": "torch", "model": "random:tiny", "mode": "plain", "dtype": "float32"}


def mlx_options(here, request, monkeypatch):
    pytest.importorskip("mlx_lm")
    return {"engine": "mlx", "model": "random:tiny"}


def llama_options(here, request, monkeypatch):
    devices = [f"{gpu} (8000 MiB, 7000 MiB free)" for gpu in here.gpus]
    name = "CUDA0" if here.kind == "cuda" else here.gpus[-1].partition(":")[0] if devices else "CPU"
    log = [f"using device {name} (A GPU) ({here.address})", f"{name} model buffer size = 0.41 MiB"]
    real, model = (request.getfixturevalue(n) for n in ("llama_server", "tiny_gguf"))
    program, env = gpu_llama.install(Path.cwd(), real, devices=devices, log=log)
    monkeypatch.setenv("GPU_LLAMA", env["GPU_LLAMA"])
    if "NVIDIA" in here.name:
        here.place(os.getpid())
    second = {"gpus": "1"} if "two" in here.name else {}
    return {"model": model, "engine_path": program, "engine_option": ["threads=1"], **second}


def vllm_options(here, request, monkeypatch):
    program = Path("vllm").resolve()
    program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S -m fakes.vllm_server "$@"\n')
    program.chmod(0o755)
    Path("model").mkdir()
    Path("model/config.json").write_text(json.dumps(random_config("random:qwen2.5-1.5b")))
    kind = here.kind if here.kind in ("cuda", "rocm") else "cpu"
    monkeypatch.setenv("FAKE_VLLM", json.dumps({"platform": kind, "version": f"0.35.0+{kind}"}))
    monkeypatch.setenv("FAKE_VLLM_STARTED", "started.json")
    if kind == "rocm":  # its process is not known beforehand
        held = cards.slots_held_by
        here.place(1)
        monkeypatch.setattr(cards, "slots_held_by", lambda pids: held([1]))
    second = {"gpus": "1"} if "two" in here.name else {}
    return {"engine": "vllm", "engine_path": program, "model": "model", **second}


def url_options(here, request, monkeypatch):
    here.place(os.getpid())
    return {"url": request.getfixturevalue("mock")().url}


def hidden_url_options(here, request, monkeypatch):
    """As behind Docker's proxy, with another job on the first of two GPUs."""
    monkeypatch.setattr("energy_backends.address.Address.server_pids", lambda _: ())
    if "two" in here.name:
        nvml.place(os.getppid(), 0)
    return url_options(here, request, monkeypatch)


OPTIONS = dict(
    zip(WAYS, (torch_options, mlx_options, llama_options, vllm_options, url_options), strict=False)
) | {"--url, hidden": hidden_url_options}


def started(monkeypatch, options):
    """What a run would lead with. It ends where its first window would begin."""
    found = []

    def read(runner):
        recorder, start_s = runner._recorder, perf_counter()
        recorder.wait_for(start_s + 0.5)
        boundary, sensor = next(iter(sensors_by_boundary(recorder.sensors()).items()))
        power = mean_power(sensor, boundary, recorder.spans(start_s, start_s + 0.5), 0.5)
        found.extend([sensor.meter, boundary, power.watts])

    monkeypatch.setattr(Runner, "run", read)
    monkeypatch.setattr(job, "call_in_child", lambda call, *arguments, **_: call(*arguments))
    energy.run(batch=1, prompt_tokens=16, new_tokens=4, **options)
    return found


def measured(here, on_gpu):
    with energy.measure() as reading:
        if on_gpu:
            here.place(os.getpid())
        sleep(1.5)
    return reading.meter, reading.boundary, reading.power_w


@pytest.mark.parametrize(("name", "way", "expected"), CELLS)
def test_the_meter_follows_the_work(build, request, monkeypatch, name, way, expected):
    here = build(name)

    def attempt():
        if way.startswith("measure"):
            return measured(here, on_gpu=way == "measure")
        return started(monkeypatch, OPTIONS[way](here, request, monkeypatch))

    if isinstance(expected, str):
        with pytest.raises(energy.EnergyError) as refusal:
            attempt()
        assert expected in refusal.value.remedy
        return
    meter, boundary, watts = attempt()
    assert (meter, boundary) == expected[:2]
    assert expected[2] is None or watts == approx(expected[2], rel=0.03)
    if (name, way) == ("two NVIDIA", "llama.cpp"):
        assert gpu_llama.recorded(Path.cwd(), "start")[0]["visible"] == nvml.uuid(1)


def test_a_router_in_front_of_a_gpu_s_server_is_not_taken_for_work_on_the_cpu(
    build, mock, monkeypatch
):
    build("one NVIDIA").place(os.getppid())
    url = mock().url
    monkeypatch.setattr("energy.machine.Family.cpu_s", lambda _: 0.0)
    with pytest.raises(energy.EnergyError, match="passes requests on"):
        started(monkeypatch, {"url": url})
    assert started(monkeypatch, {"url": url, "gpus": "0"})[:2] == ["nvml", "gpu"]


@pytest.mark.parametrize("listed", [True, False])
def test_where_ids_are_hidden_measure_asks_which_of_two_gpus(build, monkeypatch, listed):
    build("two NVIDIA")
    monkeypatch.setattr("energy_backends.nvidia._HOST_PID_NAMESPACE", "another")
    monkeypatch.setenv("FAKE_NVML_LISTS", str(int(listed)))
    ran = []
    with pytest.raises(energy.EnergyError, match="--gpus"), energy.measure():
        ran.append(nvml.draw(200))
        sleep(1)
    assert bool(ran) == listed  # without lists, that is known beforehand
