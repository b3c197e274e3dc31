"""The one code path of a sweep. Its name is stored, so that a resumed run takes the same one."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial

import torch

from energy.errors import EnergyError, TunedPathFailed

from .cpu import BlockedLinear, GatheredLinear, OneDnnLinear
from .kernels import Linear, Norm, ShortNorm
from .native import NativeInt4Linear, NativeLinear
from .packed import ELSEWHERE, CpuInt4Linear, CpuInt8Linear, CudaInt4Linear

_FLOAT32: dict[str, Callable[..., Linear]] = {
    "native": NativeLinear,
    "gather": GatheredLinear,
    "blocked48": partial(BlockedLinear, width=48),
    "blocked16": partial(BlockedLinear, width=16),
}
_QUANTISED: dict[str, Callable[..., Linear]] = {
    "native4": NativeInt4Linear,
    "int4": CpuInt4Linear,
    "int8": CpuInt8Linear,
    "tinygemm": CudaInt4Linear,
}
PRODUCTS = {"": Linear, "onednn": OneDnnLinear, **_FLOAT32, **_QUANTISED}
_SWITCHES = ("planned", "graph", "flash", "causal")


@dataclass(frozen=True)
class CodePath:
    name: str  # plain, tuned or compiled
    products: str = ""  # a key of PRODUCTS
    planned: bool = False  # a decode step is a `Plan`
    graph: bool = False  # a step is the replay of a CUDA graph
    flash: bool = False
    causal: bool = False  # windows hold prefills, and those need no mask

    @classmethod
    def stored(cls, mode: str) -> "CodePath":
        name, *parts = mode.split("+")
        products = next((part for part in parts if part in PRODUCTS), "")
        return cls(name, products, *(switch in parts for switch in _SWITCHES))

    @property
    def mode(self) -> str:
        switches = [switch for switch in _SWITCHES if getattr(self, switch)]
        return "+".join(filter(None, [self.name, self.products, *switches]))

    @property
    def linear(self) -> Callable[..., Linear]:
        return PRODUCTS[self.products]

    @property
    def norm(self) -> type[Norm]:
        return ShortNorm if self.products in _FLOAT32 else Norm

    def autograd_off(self) -> AbstractContextManager[object]:
        """Inference mode makes eager calls cheaper. A graph gains nothing, and compiling recurs."""
        return torch.inference_mode() if self.products and not self.graph else torch.no_grad()

    def failure(self, cause: str) -> EnergyError:
        """The error that starts the sweep again on the next simpler path of the same precision."""
        if self.flash:
            masked = replace(self, flash=False).mode
            return TunedPathFailed(
                cause, "Leave --mode out, to do without flash attention.", masked
            )
        if self.products in _QUANTISED:
            return EnergyError(cause, ELSEWHERE)
        if self.name == "plain":
            return EnergyError(cause, "Check the device with `energy doctor`.")
        return TunedPathFailed(cause, "Use `--mode plain`.")
