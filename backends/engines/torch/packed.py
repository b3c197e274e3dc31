"""Products that read quantised weights as they are. All of torch's are fast only on bfloat16."""

import sys
from functools import partial
from typing import Any

import torch
from torch import Tensor

from energy.errors import NotHere, UsageError
from energy.settings import Settings
from energy.workloads import workload_of

from . import device as devices
from .kernels import Buffers, Call, PaddedLinear, Store, joined
from .quantised import GROUP, nibbles

ELSEWHERE = "Use `--engine llama.cpp` or `--engine vllm` with a quantised model."


class _OnBfloat16(PaddedLinear):
    scales: Tensor

    def _product(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _padded_product(self, x: Tensor) -> Tensor:
        return self._product(x.bfloat16().contiguous()).to(x.dtype)

    def _planned_product(self, x: Tensor, y: Tensor, store: Store, buffers: Buffers) -> list[Call]:
        short = buffers("short", *x.shape, dtype=torch.bfloat16)
        return [partial(short.copy_, x), lambda: store(y, self._product(short))]

    def _codes_and_scales(self, layers: tuple[Any, ...]) -> tuple[Tensor, Tensor]:
        codes, scales = joined([x.codes for x in layers]), joined([x.scales for x in layers])
        return self._padded(codes), self._padded(scales)


class CpuInt8Linear(_OnBfloat16):
    def _laid_out(self, layers: tuple[Any, ...]) -> Tensor:
        codes, scales = self._codes_and_scales(layers)
        self.scales = scales.flatten()
        return codes

    def _product(self, x: Tensor) -> Tensor:
        return torch._weight_int8pack_mm(x, self.weight, self.scales)


class CpuInt4Linear(_OnBfloat16):
    def _laid_out(self, layers: tuple[Any, ...]) -> Tensor:
        codes, scales = self._codes_and_scales(layers)
        self.scales = scales.transpose(0, 1).contiguous()
        return torch._convert_weight_to_int4pack_for_cpu(nibbles(codes).int(), 1)

    def _product(self, x: Tensor) -> Tensor:
        return torch._weight_int4pack_mm_for_cpu(x, self.weight, GROUP, self.scales)


class CudaInt4Linear(_OnBfloat16):
    width = 8

    def _laid_out(self, layers: tuple[Any, ...]) -> Tensor:
        codes, scales = self._codes_and_scales(layers)
        self.scales = scales.transpose(0, 1).contiguous()
        tiles = 4 if self.inputs % 128 else 8  # of 16 inputs each, in one load
        return torch._convert_weight_to_int4pack(codes, tiles)

    def _product(self, x: Tensor) -> Tensor:
        return torch._weight_int4pack_mm(x, self.weight, GROUP, self.scales)


def check_fair_kernel(settings: Settings, device: torch.device) -> None:
    """Refuse `--quantize` where torch's kernel would say more about itself than the hardware."""
    if lacking := _lacking(settings, device):
        raise NotHere(
            f"torch has no efficient {settings.quantize}-bit kernel {lacking}.", ELSEWHERE
        )
    if settings.mode in ("plain", "compiled"):
        raise UsageError("--quantize works only with `--mode tuned`.", "Leave --mode out.")
    if devices.choose_dtype(device, settings.dtype) != devices.choose_dtype(device, "auto"):
        raise UsageError("--quantize sets the type of the activations.", "Leave --dtype out.")


def _lacking(settings: Settings, device: torch.device) -> str | None:
    if not devices.is_gpu(device):
        # Other builds unpack the weights again for each sequence, in a scalar loop on Windows.
        vectorised = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        return None if vectorised and sys.platform != "win32" else "for this CPU or system"
    if settings.quantize != 4:
        return "for a GPU"
    if not devices.has_ampere_kernels(device):
        return "for this GPU: it needs NVIDIA's Ampere or later"
    # It reads the weights again for every 16 tokens.
    return None if workload_of(settings.workload).decode_only else "for prefill on a GPU"
