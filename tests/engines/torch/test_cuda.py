"""The CUDA branches: on the simulated GPU, on fake CUDA tensors, and on a real GPU if any."""

import ctypes
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import transformers
from torch._subclasses.fake_tensor import FakeTensorMode

import energy
from energy.errors import EnergyError, TooLarge, TunedPathFailed, UsageError
from energy.settings import Settings
from energy_backends import nvidia
from energy_backends.engines.prompts.tokens import RandomTokens
from energy_backends.engines.torch import device, quantised, transformer, tuned
from energy_backends.engines.torch.engine import TorchEngine
from energy_backends.engines.torch.path import CodePath
from fakes import cuda_graph, gpu
from fakes.torch_models import TUNED, as_saved, worst_distance, worst_error

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
MIG_FULL = 'NVML_SUCCESS == r INTERNAL ASSERT FAILED at "CUDACachingAllocator.cpp":1016'


@pytest.fixture(params=["simulated", pytest.param("real", marks=[pytest.mark.cuda, needs_gpu])])
def any_gpu(request, monkeypatch):
    if request.param == "simulated":
        gpu.install(monkeypatch)


@pytest.fixture
def simulated(monkeypatch):
    gpu.install(monkeypatch)


def lacks_ampere_kernels():
    return bool(torch.version.hip) or torch.cuda.get_device_capability(0) < (8, 0)


def engine_column(engine):
    return engine.description.columns["engine"]


@pytest.mark.parametrize("kind", TUNED)
@pytest.mark.slow
def test_logits_match_in_the_precision_of_a_sweep(any_gpu, checkpoint, start, kind):
    source = checkpoint(TUNED[kind][0], **TUNED[kind][1])
    engine = start(source, "cuda")
    flash = "" if lacks_ampere_kernels() else "+flash"
    assert engine_column(engine) == f"torch/tuned+graph{flash}"
    assert worst_distance(engine, as_saved(source)) < 0.08


def test_requests_replay_their_prefill_too(any_gpu, checkpoint, start, monkeypatch):
    monkeypatch.setattr(tuned, "PREFILL_TOKENS", 4)  # so that passes continue from the cache
    source = checkpoint("mistral", sliding_window=8)
    engine = start(source, "cuda", workload="request", prompt_tokens=11)
    assert worst_distance(engine, as_saved(source)) < 0.08
    monkeypatch.setattr(transformer.Transformer, "prefill", lambda *_: pytest.fail("not replayed"))
    with torch.no_grad():
        engine.loop.run(7)
    assert int(engine.loop.work.steps) == 7


def test_4_bit_logits_match_the_dequantised_model(any_gpu, checkpoint, start, dequantised):
    if lacks_ampere_kernels():
        pytest.skip("this GPU has no 4-bit kernel")
    source = checkpoint("qwen2", intermediate_size=128)
    engine = start(source, "cuda", quantize=4)
    assert engine_column(engine) == "torch/tuned+tinygemm+graph+flash"
    assert worst_distance(engine, dequantised(source, 4)) < 0.08


@pytest.mark.cuda
@needs_gpu
@pytest.mark.parametrize("kind", TUNED)
def test_float32_logits_match_under_a_real_graph(checkpoint, start, kind):
    source = checkpoint(TUNED[kind][0], **TUNED[kind][1])
    assert worst_error(start(source, "cuda", dtype="float32"), source, (1, 2, 8, 2)) < 1e-4


@pytest.mark.cuda
@needs_gpu
def test_logits_match_at_a_context_of_4096(checkpoint, start):
    source = checkpoint("llama", max_position_embeddings=8192)
    assert worst_distance(start(source, "cuda", prompt_tokens=4096), as_saved(source)) < 0.08


@pytest.mark.cuda
@needs_gpu
@pytest.mark.parametrize("mode", ["tuned", "plain"])
def test_a_real_gpu_draws_more_under_load_than_at_rest(mode):
    results = energy.run(
        "cuda", model="random:qwen2.5-0.5b", batch=[1, 8], mode=mode, window=2, repeats=1
    )
    assert (results["power_w"] > results["idle_w"]).all()
    assert results["j_per_token"][1] < results["j_per_token"][0]
    assert not results["flags"].str.contains("frozen|gap|wrong_device|fallback").any()


def not_built(*_, **__):
    raise RuntimeError("USE_FLASH_ATTENTION was not enabled for build.")


def past_the_filled_slots(*arguments, seqused_k, right=gpu.flash, **options):
    return right(*arguments, seqused_k=seqused_k + 1, **options)


@pytest.mark.parametrize("fault", [not_built, past_the_filled_slots])
def test_masked_attention_serves_where_flash_fails_its_check(simulated, start, monkeypatch, fault):
    monkeypatch.setattr(gpu, "flash", fault)
    engine = start("random:tiny", "cuda")
    assert engine_column(engine) == "torch/tuned+graph"
    with engine.holding(2) as loop:
        loop.run(7)


def test_a_gpu_before_ampere_takes_masked_attention_in_float16(start, monkeypatch):
    gpu.install(monkeypatch, capability=(7, 5))
    columns = start("random:tiny", "cuda").description.columns
    assert (columns["engine"], columns["precision"]) == ("torch/tuned+graph", "fp16")
    with pytest.raises(UsageError, match=r"Ampere.*--engine vllm"):
        start("random:tiny", "cuda", quantize=4)


@pytest.mark.parametrize("options", [{"quantize": 8}, {"quantize": 4, "workload": "request"}])
def test_a_gpu_refuses_what_it_has_no_fair_kernel_for(simulated, options):
    with pytest.raises(UsageError, match=r"no efficient.*--engine llama\.cpp.*--engine vllm"):
        TorchEngine(Settings("cuda", model="random:tiny", **options))


@pytest.mark.parametrize(("quantize", "last"), [(None, "plain"), (4, None)])
def test_failures_step_down_to_masked_and_never_to_another_precision(
    simulated, start, monkeypatch, quantize, last
):
    monkeypatch.setattr(cuda_graph.FakeGraph, "replay", not_built)
    first = start("random:tiny", "cuda", quantize=quantize)
    with pytest.raises(TunedPathFailed) as failed, first.holding(1):
        pass
    second = start(
        "random:tiny", "cuda", quantize=quantize, mode=failed.value.next_mode, resumed=True
    )
    assert engine_column(second) == engine_column(first).removesuffix("+flash")
    with pytest.raises(EnergyError) as failed, second.holding(1):
        pass
    assert getattr(failed.value, "next_mode", None) == last


@pytest.mark.parametrize("workload", ["decode", "prefill"])
def test_a_run_begun_before_flash_resumes_without_it(simulated, start, workload):
    engine = start("random:tiny", "cuda", workload=workload, mode="tuned", resumed=True)
    assert engine_column(engine) == "torch/tuned+graph"


def test_a_full_mig_slice_ends_the_climb_even_inside_a_capture(simulated, start, monkeypatch):
    @contextmanager
    def full(*_, **__):
        try:
            raise RuntimeError(MIG_FULL)
        finally:
            raise RuntimeError("operation failed due to a previous error during capture")
        yield

    engine = start("random:tiny", "cuda")
    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "graph", full)
        with pytest.raises(TooLarge), engine.holding(4):
            pass
    with engine.holding(2) as loop:
        loop.run(7)


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        ("CUDA error: CUDA-capable device(s) is/are busy or unavailable", "Another program"),
        ("CUDA error: out of memory", "Another program"),
        ("CUDA error: uncorrectable ECC error encountered", "Check the GPU"),
        ("CUDA error: no kernel image is available for execution on the device", "Install a build"),
    ],
)
def test_only_a_build_without_kernels_is_told_to_reinstall(monkeypatch, error, remedy):
    def fail(*_, **__):
        raise RuntimeError(error)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", fail)
    with pytest.raises(EnergyError) as failed:
        device.check_cuda()
    assert failed.value.remedy.startswith(remedy)


def test_rocm_and_cuda_do_not_stand_in_for_each_other(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(nvidia, "has_gpu", lambda: False)
    with pytest.raises(EnergyError, match="not built for AMD GPUs"):
        device.check_rocm()
    monkeypatch.setattr(torch.version, "hip", "7.0")
    with pytest.raises(EnergyError, match="--backend rocm"):
        device.check_cuda()
    card = SimpleNamespace(pci_domain_id=0, pci_bus_id=195, pci_device_id=0)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    assert device.target("rocm", torch.device("cuda")).pci_addresses == ("0000:c3:00.0",)


@pytest.fixture
def fake_cuda():
    """Tensors that claim to be on a GPU, with torch's own rules for shapes, types and devices."""
    if torch.version.cuda:
        with FakeTensorMode():
            yield
        return
    library = Path(torch.__file__).with_name("lib") / "libc10.so"
    if not library.exists():
        pytest.skip("needs Linux, or a CUDA build of torch")
    symbol = "_ZN3c104impl26device_guard_impl_registryE"
    guards = (ctypes.c_void_p * 15).in_dll(ctypes.CDLL(str(library)), symbol)
    cuda, meta, before = 1, 14, guards[1]
    with FakeTensorMode():
        guards[cuda] = guards[meta]  # a CPU build has no guard for CUDA devices
        yield
    guards[cuda] = before


@pytest.mark.parametrize("mode", ["graph+causal", "graph+flash", "tinygemm+graph+flash"])
def test_a_request_uses_no_tensor_off_the_gpu(fake_cuda, mode):
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 1, "vocab_size": 200}
    config = transformers.Qwen3Config(num_attention_heads=4, num_key_value_heads=2, **sizes)
    path, cuda = CodePath.stored(f"tuned+{mode}"), torch.device("cuda", 0)
    with torch.no_grad():
        with cuda:
            model = transformers.Qwen3ForCausalLM._from_config(config, dtype=torch.bfloat16)
        if path.products:
            quantised.quantise(model, 4, cuda, torch.bfloat16)
        text = tuned.Text(6, 7, 0, 200, RandomTokens(200, 0), 1, 0, 1)
        work = tuned.TunedRequest(transformer.Transformer(model, text.length, path), text)
        work.prepare(2)
        with cuda_graph.OnlyOnGpu():
            work.rewind()
            logits = work.step()
            with pytest.raises(RuntimeError, match="CPU tensor"):
                torch.ones(1)
    assert (logits.shape, logits.device, logits.dtype) == ((2, 200), cuda, torch.bfloat16)
