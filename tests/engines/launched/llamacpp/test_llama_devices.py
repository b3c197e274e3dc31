"""Which device holds the weights. The GPU lines follow the formats in llama.cpp's source."""

from dataclasses import replace

import pytest

from energy.errors import EnergyError, UsageError
from energy.settings import Settings
from energy.specs.gguf import open_gguf
from energy_backends.engines.launched.llamacpp import build
from energy_backends.engines.launched.llamacpp.build import Gpu, choose_gpus, detect, stage
from energy_backends.engines.launched.llamacpp.log import MIB, placement_in
from fakes import gpu_llama

CUDA = [Gpu(f"CUDA{number}", "NVIDIA H100", 0) for number in range(2)]
METAL = [Gpu("MTL0", "Apple M5 Pro", 0)]


def log(layers="29/29", cache="CUDA0", **buffers):
    lines = [f"load_tensors: offloaded {layers} layers to GPU"]
    lines += [f"load_tensors: {n:>12} model buffer size = {v:8.2f} MiB" for n, v in buffers.items()]
    return "\n".join([*lines, f"llama_kv_cache: {cache:>10} KV buffer size =    56.00 MiB"])


WHOLE = log(CPU_Mapped=125, CUDA0=875)


@pytest.fixture
def model(tiny_gguf):
    return replace(open_gguf(str(tiny_gguf)), weight_bytes=1000 * MIB, lookup_bytes=125 * MIB)


@pytest.mark.parametrize(
    ("text", "asked", "used", "partial"),
    [
        (log(CPU_Mapped=125, CUDA0=875), CUDA, 1, False),
        (log(CUDA_Host=125, CUDA0=400, CUDA1=475), CUDA, 2, False),
        (log(CPU_Mapped=125, CUDA0=800), CUDA, 1, False),  # layers that decode does not load
        (log(cache="MTL0", CPU_Mapped=400, MTL0_Mapped=1000), METAL, 1, False),
        (log("28/29", CPU_Mapped=135, CUDA0=865), CUDA, 1, True),
        (log(CPU_Mapped=125, CPU_REPACK=600, CUDA0=275), CUDA, 1, True),
        (log(cache="CPU", CPU_Mapped=125, CUDA0=875), CUDA, 1, True),
        (WHOLE + "\nllama_memory_recurrent:  CPU RS buffer size =  50.25 MiB", CUDA, 1, True),
        (WHOLE + "\nsched_reserve: graph splits = 2", CUDA, 1, False),
        (WHOLE + "\nsched_reserve: graph splits = 18", CUDA, 1, True),
        (WHOLE + "\nsched_reserve: graph splits = 30 (with bs=512), 2 (with bs=1)", CUDA, 1, False),
        (
            WHOLE + "\nsched_reserve: graph (pp bs=8): nodes = 9 / 9, splits = 2 / 18,",
            CUDA,
            1,
            True,
        ),
        (log(CPU_Mapped=400, **{"Meta(CUDA0,CUDA1)": 438}), CUDA, 2, False),
        (log(CPU_Mapped=725, **{"Meta()": 138}), CUDA, 2, True),
        (log("0/29", cache="CPU", CPU_Mapped=125, AMX=875), [], 0, False),
    ],
)
def test_the_log_tells_the_devices_and_a_partial_offload(model, text, asked, used, partial):
    placement = placement_in(text, asked, model)
    assert (placement.gpus, placement.partial) == (asked[:used], partial)


@pytest.mark.parametrize(
    ("text", "asked"), [(log("0/29", CPU_Mapped=1000), CUDA), (log(CUDA0=875), []), ("", [])]
)
def test_weights_on_another_device_or_an_unknown_one_are_refused(model, text, asked):
    with pytest.raises(EnergyError, match="put the weights"):
        placement_in(text, asked, model)


def test_loading_shows_its_percent():
    assert stage("loading model tensors\n" + "." * 37) == "reading the weights, 37%"


def test_a_backend_takes_its_first_gpu_or_those_named():
    gpus = [Gpu("Vulkan0", "Intel(R) Graphics", 0), Gpu("Vulkan1", "AMD Radeon 8060S", 0), *CUDA]
    assert choose_gpus(gpus, "rocm", None) == [gpus[1]]
    assert choose_gpus(gpus, "cuda", None) == choose_gpus(gpus, "cuda", "cuda") == CUDA[:1]
    assert choose_gpus(gpus, "cuda", "cuda:1, 0") == CUDA[::-1]
    assert choose_gpus(gpus, "cpu", None) == choose_gpus(gpus, "cpu", "cpu") == []
    for backend, device in (("cuda", "Vulkan0"), ("cuda", "cpu"), ("cpu", "0"), ("cuda", "cuda:2")):
        with pytest.raises(UsageError):
            choose_gpus(gpus, backend, device)


@pytest.mark.parametrize(
    ("integrated", "card", "backend"),
    [
        ("Intel(R) UHD Graphics 630 (CFL GT2)", "Tesla P40", "cuda"),
        ("AMD Radeon Graphics (RADV RENOIR)", "Quadro P2000", "cuda"),
        ("AMD Radeon(TM) 780M", "AMD Radeon RX 7900 XTX (RADV NAVI31)", "rocm"),
        ("AMD Ryzen 7 PRO 5750G (RADV RENOIR)", "AMD Radeon AI PRO R9700", "rocm"),
        ("AMD Radeon RX Vega 11 Graphics", "AMD Radeon Graphics (RADV GFX1201)", "rocm"),
        ("AMD Radeon 8060S Graphics", "Intel(R) Arc(tm) B580 Graphics", "intel"),
        ("Intel(R) Arc(tm) 140V GPU", "Intel(R) Arc(tm) A770 Graphics (DG2)", "intel"),
    ],
)
def test_on_vulkan_a_card_comes_before_an_integrated_gpu(monkeypatch, integrated, card, backend):
    gpus = [Gpu("Vulkan0", integrated, 0), Gpu("Vulkan1", card, 0)]
    monkeypatch.setattr(build.Program, "find", lambda *_: None)
    monkeypatch.setattr(build, "gpus_of", lambda _: gpus)
    assert detect(Settings()) == backend
    assert choose_gpus(gpus, backend, None) == gpus[1:]


@pytest.mark.parametrize("backend", ["cuda", "apple"])
def test_a_cpu_only_build_is_refused_on_a_gpu_backend(engine, gpu_build, backend):
    program = gpu_build(devices=["BLAS: Accelerate (0 MiB, 0 MiB free)"])
    with pytest.raises(EnergyError, match=r"sees only the CPU.*--backend cpu"):
        engine(engine_path=program, backend=backend)


def test_auto_follows_the_engine_to_the_one_gpu_that_it_is_shown(engine, gpu_build, tmp_path):
    program = gpu_build(devices=[f"CUDA{n}: NVIDIA {n} (8000 MiB, 7000 MiB free)" for n in "01"])
    llama = engine(["cpu-moe=true"], engine_path=program, device="cuda:1")
    description = llama.load()
    assert (llama.target.kind, llama.target.pci_addresses) == ("cuda", ("0000:01:00.0",))
    assert (description.columns["device"], description.columns["n_devices"]) == ("NVIDIA 1", 1)
    assert description.columns["engine"] == "llama.cpp/cuda"
    assert description.flags == {"partial_offload"}
    assert gpu_llama.recorded(tmp_path, "start")[0]["visible"] == "1"
