"""The compiled products, against torch's own on the same weights."""

import shutil
from types import SimpleNamespace

import pytest
import torch

from energy.errors import EnergyError
from energy_backends.engines.torch import native
from energy_backends.engines.torch.plan import shared_buffers
from energy_backends.engines.torch.quantised import Quantised

pytestmark = [
    pytest.mark.posix("way for our kernels to share torch's threads"),
    pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc"),
]


@pytest.fixture
def rebuilt():
    native._library.cache_clear()
    yield
    native._library.cache_clear()


@pytest.mark.parametrize("target", ["-march=native", ""])  # the second has vectors of four
def test_every_batch_and_shape_gives_torchs_product(monkeypatch, rebuilt, target):
    monkeypatch.setattr(native, "_COMPILE", native._COMPILE.replace("-march=native", target))
    torch.manual_seed(0)
    for outputs, inputs, bits in [(64, 37, 32), (70, 128, 32), (64, 192, 4), (70, 64, 4)]:
        weight = torch.randn(outputs, inputs)
        linear = native.NativeLinear(SimpleNamespace(weight=weight, bias=None))
        if bits == 4:
            layer = Quantised(weight, 4, weight.device, weight.dtype)
            layer.bias, weight = None, layer(torch.arange(outputs))
            linear = native.NativeInt4Linear(layer)
        for batch in (*range(1, 10), 300):
            x, y = torch.randn(batch, inputs), torch.ones(batch, outputs)
            for call in linear.planned(x, y, torch.Tensor.add_, shared_buffers()):
                call()
            torch.testing.assert_close(linear(x), x @ weight.T, atol=2e-4, rtol=0)
            torch.testing.assert_close(y, 1 + x @ weight.T, atol=2e-4, rtol=0)


def test_without_gcc_a_new_run_takes_torchs_kernels_and_a_resumed_one_stops(
    start, monkeypatch, rebuilt
):
    monkeypatch.setenv("PATH", "")
    assert "native" not in start("random:tiny").description.mode
    with pytest.raises(EnergyError, match="Install gcc"):
        start("random:tiny", mode="tuned+native+planned", resumed=True)
