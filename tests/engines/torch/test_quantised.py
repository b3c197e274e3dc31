import shutil

import pytest
import torch

from energy.errors import EnergyError, TunedPathFailed, UsageError
from energy.settings import Settings
from energy_backends.engines.torch import model, packed, trial
from energy_backends.engines.torch.engine import TorchEngine
from energy_backends.engines.torch.quantised import Quantised
from fakes.torch_models import TUNED, as_saved, worst_distance

pytestmark = [
    pytest.mark.posix("fair quantised kernel"),
    pytest.mark.skipif(
        torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="no fair kernel"
    ),
]
TINY_MATRICES = 2 * 512 * 64 + 2 * (64 * 192 + 3 * 64 * 128)
TINY_ROWS = 2 * 512 + 2 * (64 + 32 + 32 + 64 + 128 + 128 + 64)


@pytest.mark.parametrize(("bits", "levels"), [(4, 15), (8, 254)])
def test_each_weight_moves_by_half_a_step_at_most(bits, levels):
    weight = torch.rand(50, 128, generator=torch.Generator().manual_seed(0)) * 2 - 1
    weight[7] = 0
    rounded = Quantised(weight, bits, torch.device("cpu"), torch.float32)(torch.arange(50))
    assert 0.4 < (rounded - weight).abs().max() / (2 / levels) < 0.55
    assert rounded[7].abs().max() < 1e-8


@pytest.fixture
def without_gcc(monkeypatch):
    monkeypatch.setattr(trial, "works", lambda *_: False)


@pytest.mark.parametrize("products", ["native4", "int4", "int8"])
@pytest.mark.parametrize("kind", ["llama-scaled", "llama-biased", "qwen3"])
def test_logits_match_the_dequantised_model(
    request, checkpoint, start, dequantised, kind, products
):
    bits = int(products[-1])
    if products != "native4":
        request.getfixturevalue("without_gcc")
    elif not shutil.which("gcc"):
        pytest.skip("needs gcc")
    source = checkpoint(TUNED[kind][0], intermediate_size=128, **TUNED[kind][1])
    engine = start(source, quantize=bits)
    assert engine.description.columns["engine"] == f"torch/tuned+{products}+planned"
    assert worst_distance(engine, dequantised(source, bits)) < 0.03
    if bits == 4:
        assert worst_distance(engine, as_saved(source)) > 0.1


@pytest.mark.parametrize(
    ("bits", "matrices"), [(4, TINY_MATRICES * 4.5 / 8), (8, TINY_MATRICES + 2 * TINY_ROWS)]
)
def test_the_columns_describe_the_packed_model(start, without_gcc, bits, matrices):
    engine = start("random:tiny", quantize=bits)
    columns, net = engine.description.columns, engine.loop.work._net
    assert (columns["precision"], columns["weight_bytes"]) == (f"{bits}bit", matrices + 5 * 64 * 4)
    held = sum(x.weight.nbytes + x.scales.nbytes for x in net.linears())
    assert held + net.embed.codes.nbytes + net.embed.scales.nbytes == matrices


def test_a_tied_table_counts_once(checkpoint, start):
    def weight_bytes(tied):
        source = checkpoint("llama", intermediate_size=128, tie_word_embeddings=tied)
        return start(source, quantize=4).description.columns["weight_bytes"]

    assert weight_bytes(False) - weight_bytes(True) == 200 * 64 * 4.5 / 8


def test_memory_is_asked_for_the_packed_model(start, monkeypatch):
    monkeypatch.setattr(model, "free_bytes", lambda _: 10**9)
    with pytest.raises(EnergyError, match=r"needs 7\.7 GB"):  # 4.5, and 3.2 to pack the largest
        start("random:llama-3.1-8b", quantize=4)


def test_wrong_packing_ends_the_run_in_place_of_changing_its_precision(
    start, monkeypatch, without_gcc
):
    nibbles = packed.nibbles
    monkeypatch.setattr(packed, "nibbles", lambda codes: nibbles(codes << 4 | codes >> 4))
    engine = start("random:tiny", quantize=4)
    with pytest.raises(EnergyError, match="logits differ") as failed, engine.holding(1):
        pass
    assert not isinstance(failed.value, TunedPathFailed)


@pytest.mark.parametrize(
    ("model_type", "options", "reason"),
    [
        ("llama", {"mode": "plain"}, "only with `--mode tuned`"),
        ("llama", {"dtype": "float16"}, "Leave --dtype out"),
        ("llama", {}, "not multiples of 64.*llama.cpp"),
        ("gpt2", {}, "quantises only.*llama.cpp"),
    ],
)
def test_what_cannot_be_quantised_is_refused_before_loading(
    checkpoint, model_type, options, reason
):
    with pytest.raises(UsageError, match=reason):
        TorchEngine(Settings("cpu", model=checkpoint(model_type), quantize=4, **options))


def test_a_cpu_without_vector_kernels_is_refused(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "DEFAULT")
    with pytest.raises(UsageError, match=r"no efficient 8-bit kernel.*llama\.cpp"):
        TorchEngine(Settings("cpu", model="random:tiny", quantize=8))
