from contextlib import ExitStack, closing
from time import perf_counter

import pytest

from energy.backend import Visit
from energy.settings.options import parse_options
from energy.sweep.choice import resolve
from energy_backends.engines import probe
from fakes import gpu_llama


@pytest.fixture(autouse=True)
def _quick_probe(monkeypatch):
    monkeypatch.setattr(probe, "BUFFER_BYTES", 1 << 20)


@pytest.fixture
def engine(llama_server, tiny_gguf):
    """Makes an engine from the options of `energy.run`, and closes it after the test."""

    def make(engine_option=(), **options):
        small = {"model": tiny_gguf, "batch": "1..4", "prompt_tokens": 6, "new_tokens": 5}
        options["engine_option"] = ["threads=1", *engine_option]
        backend, settings = resolve(parse_options(small | options))
        return stack.enter_context(closing(backend.engine(settings)))

    with ExitStack() as stack:
        yield make


@pytest.fixture
def visit():
    return lambda batch, edge=perf_counter: Visit(batch, None, 0.01, 0.0, edge, lambda _: True)


@pytest.fixture
def gpu_build(llama_server, tmp_path, monkeypatch):
    """A build that claims one NVIDIA GPU, unless told otherwise. Gives its program."""

    def install(**behaviour):
        one_gpu = {
            "devices": ["CUDA0: NVIDIA Simulated (8000 MiB, 7000 MiB free)"],
            "log": [
                "using device CUDA0 (NVIDIA Simulated) (0000:01:00.0) - 7000 MiB free",
                "load_tensors: offloaded 3/3 layers to GPU",
                "load_tensors:   CPU_Mapped model buffer size =     0.06 MiB",
                "load_tensors:        CUDA0 model buffer size =     0.35 MiB",
            ],
        }
        program, env = gpu_llama.install(tmp_path, llama_server, **one_gpu | behaviour)
        monkeypatch.setenv("GPU_LLAMA", env["GPU_LLAMA"])
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        return program

    return install
