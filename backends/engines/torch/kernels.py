"""Matrix products and norms that work on any device."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

Call = Callable[[], object]
Store = Callable[[Tensor, Tensor], object]  # Tensor.copy_ or Tensor.add_
Buffers = Callable[..., Tensor]  # gives the same tensor for the same name, shape and dtype


class Linear:
    """One or more layers that share an input, as a single product."""

    def __init__(self, *layers: Any) -> None:
        self.outputs, self.inputs = sum(len(x.weight) for x in layers), layers[0].weight.shape[1]
        biases = [layer.bias.data for layer in layers if layer.bias is not None]
        self.bias = joined(biases) if biases else None
        self.weight = self._laid_out(layers)

    def _laid_out(self, layers: tuple[Any, ...]) -> Tensor:
        return joined([layer.weight.data for layer in layers])

    def __call__(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight, self.bias)

    def added_to(self, residual: Tensor, x: Tensor) -> Tensor:
        """`residual + self(x)` in one kernel. May overwrite `residual`."""
        residual = residual.addmm_(x, self.weight.T)
        return residual if self.bias is None else residual.add_(self.bias)

    def planned(self, x: Tensor, y: Tensor, store: Store, buffers: Buffers) -> list[Call]:
        """Calls that do `store(y, self(x))`, with every view that they need made beforehand."""
        return [lambda: store(y, self(x))]


class PaddedLinear(Linear):
    """For kernels that take no bias, and compute outputs only in whole blocks."""

    def _padded_product(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _planned_product(self, x: Tensor, y: Tensor, store: Store, buffers: Buffers) -> list[Call]:
        raise NotImplementedError

    width = 64

    def _padded(self, rows: Tensor) -> Tensor:
        spare = -self.outputs % self.width
        return torch.cat([rows, rows.new_zeros(spare, *rows.shape[1:])]) if spare else rows

    def __call__(self, x: Tensor) -> Tensor:
        y = self._padded_product(x)
        if y.shape[1] > self.outputs:
            y = y[:, : self.outputs].contiguous()
        return y if self.bias is None else y.add_(self.bias)

    def added_to(self, residual: Tensor, x: Tensor) -> Tensor:
        return residual.add_(self(x))

    def planned(self, x: Tensor, y: Tensor, store: Store, buffers: Buffers) -> list[Call]:
        if self.outputs % self.width:
            return super().planned(x, y, store, buffers)
        calls = self._planned_product(x, y, store, buffers)
        return calls if self.bias is None else [*calls, partial(y.add_, self.bias)]


class Norm:
    """RMS norm, which is one kernel on a GPU."""

    def __init__(self, weight: Tensor, eps: float) -> None:
        self.weight, self.eps = weight, eps

    def __call__(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, self.weight.shape, self.weight, self.eps)


class ShortNorm(Norm):
    """The same in four operations, for float32 on a CPU, where `F.rms_norm` takes twice as many."""

    def __init__(self, weight: Tensor, eps: float) -> None:
        super().__init__(weight, eps)
        self._gain = weight * math.sqrt(weight.shape[-1])
        self._floor = weight.new_tensor(math.sqrt(weight.shape[-1] * eps))

    def __call__(self, x: Tensor) -> Tensor:
        length = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
        return torch.div(x, length.hypot_(self._floor)).mul_(self._gain)

    def planned(self, x: Tensor, y: Tensor, buffers: Buffers) -> list[Call]:
        length = buffers("length", *x.shape[:-1], 1)
        return [
            partial(torch.linalg.vector_norm, x, 2, -1, True, out=length),
            partial(length.hypot_, self._floor),
            partial(torch.div, x, length, out=y),
            partial(y.mul_, self._gain),
        ]


def joined(tensors: list[Tensor]) -> Tensor:
    return torch.cat(tensors) if len(tensors) > 1 else tensors[0]
