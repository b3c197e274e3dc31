"""The device's real memory bandwidth and matrix speed, in a second or two."""

from collections.abc import Callable
from functools import partial

import torch

from .. import probe
from .cpu import on_huge_pages
from .device import free_bytes, synchronise
from .trial import linear_of, works


def bandwidth_gb_s(device: torch.device) -> tuple[float, float]:
    """When copying (bytes read plus bytes written), and when only reading, as decode does."""
    size = probe.buffer_bytes(free_bytes(device)) // 8
    if device.type == "cpu":  # as the weights are
        both = on_huge_pages(8 * size).view(torch.float32)
    else:
        both = torch.empty(2 * size, device=device)
    source, target = both.chunk(2)
    torch.arange(size, out=source)  # not constants, which a GPU may compress
    copying = _peak_rate(device, lambda: target.copy_(source), both.nbytes)
    reads = partial(torch.dot, source, target), both.sum  # BLAS is slow on some processors
    reading = max(_peak_rate(device, read, both.nbytes, share=1 / 2) for read in reads)
    return copying / 1e9, reading / 1e9


def tflops(device: torch.device, dtype: torch.dtype) -> float:
    """Dense matrix speed, with matrices doubled until they are large or slow."""
    size, best = 256, 0.0
    onednn = device.type == "cpu" and works("onednn", dtype)  # MKL leaves AMD's AVX-512 unused
    while True:
        a = torch.randn(size, size, device=device, generator=torch.Generator(device)).to(dtype)
        flops = 2 * size**3
        rate = _peak_rate(device, partial(torch.mm, a, a.T), flops, share=1 / 3)
        if onednn:
            product = linear_of("onednn", a)
            rate = max(rate, _peak_rate(device, partial(product, a), flops, share=1 / 3))
        best = max(best, rate / 1e12)
        size *= 2
        if size > 8192 or flops / rate > 0.01 or 16 * size**2 > free_bytes(device):
            return best


def _peak_rate(
    device: torch.device, operation: Callable[[], object], amount: int, share: float = 1
) -> float:
    def run(times: int) -> None:
        for _ in range(times):
            operation()
        synchronise(device)

    synchronise(device)
    return probe.peak_rate(run, amount, share * probe.SECONDS, 8 if device.type == "cuda" else 1)
