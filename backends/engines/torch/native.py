"""The products of native.c, compiled for this CPU as a run starts. They need gcc."""

import ctypes
import subprocess
from functools import cache, partial
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor

from energy.errors import EnergyError, first_line

from .kernels import Buffers, Call, PaddedLinear, Store, joined
from .quantised import GROUP

# Its OpenMP calls find the runtime that torch has loaded, so the two share their threads.
_COMPILE = "gcc -O2 -march=native -ffp-contract=fast -fopenmp -shared -fPIC -xc - -o"


@cache
def _library() -> ctypes.CDLL:
    source = files(__package__).joinpath("native.c").read_bytes()
    with TemporaryDirectory(prefix="energy-", ignore_cleanup_errors=True) as folder:
        path = str(Path(folder, "native.so"))
        try:
            subprocess.run([*_COMPILE.split(), path], input=source, capture_output=True, check=True)
            return ctypes.CDLL(path)
        except (OSError, subprocess.CalledProcessError) as error:
            raise EnergyError(
                f"The C kernels that this run began with do not compile here: {first_line(error)}.",
                "Install gcc, or start a new run, which will use torch's own kernels.",
            ) from error


class NativeLinear(PaddedLinear):
    bits = 32

    def __init__(self, *layers: Any) -> None:
        self.width = ctypes.c_int64.in_dll(_library(), "width").value
        super().__init__(*layers)

    def _laid_out(self, layers: tuple[Any, ...]) -> Tensor:
        return self._in_blocks(super()._laid_out(layers))

    def _in_blocks(self, rows: Tensor) -> Tensor:
        return self._padded(rows).view(-1, self.width, rows.shape[1]).mT.contiguous()

    def _padded_product(self, x: Tensor) -> Tensor:
        y = x.new_empty(len(x), len(self.weight) * self.width)
        self._call(x.contiguous(), y, False, lambda _, size: x.new_empty(size))()
        return y

    def _planned_product(self, x: Tensor, y: Tensor, store: Store, buffers: Buffers) -> list[Call]:
        return [self._call(x, y, store is Tensor.add_, buffers)]

    def _call(self, x: Tensor, y: Tensor, adds: bool, buffers: Buffers) -> Call:
        shape = len(x), self.inputs, len(self.weight) * self.width
        assert (x.shape, y.shape) == (shape[:2], shape[::2]) and x.dtype == y.dtype == torch.float32
        assert x.is_contiguous() and y.is_contiguous()
        scratch = buffers("scratch", x.numel() + x.numel() // GROUP if self.bits == 4 else 0)
        tensors = self.weight, x, y, scratch
        pointers = (tensor.data_ptr() for tensor in tensors)
        product = (ctypes.c_int64 * 10)(*pointers, *shape, self.bits, adds, torch.get_num_threads())
        call = partial(_library().multiply, product)
        vars(call)["tensors"] = tensors  # they must live as long as their addresses are used
        return call


class NativeInt4Linear(NativeLinear):
    bits = 4

    def _laid_out(self, layers: tuple[Any, ...]) -> Tensor:
        codes, scales = joined([x.codes for x in layers]), joined([x.scales for x in layers])
        words = (codes << 4 | codes >> 4).view(torch.int32).unflatten(1, (-1, GROUP // 8))
        return self._in_blocks(torch.cat([scales.view(torch.int32), words], -1).flatten(1))
