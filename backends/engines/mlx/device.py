"""The processor that MLX uses: its name, its memory, and how fast it really is."""

from collections.abc import Callable
from functools import cache
from typing import Any

import mlx.core as mx
import psutil

from energy import machine
from energy.errors import EnergyError

from ..probe import peak_rate


def on_metal() -> bool:
    return bool(mx.metal.is_available() and mx.default_device() == mx.gpu)


def check() -> None:
    if psutil.MACOS and not on_metal():
        raise EnergyError(
            "MLX cannot reach this Mac's GPU.", "Run outside any sandbox or virtual machine."
        )
    if mx.default_device() == mx.gpu and not on_metal():
        raise EnergyError(
            "This MLX is built for NVIDIA GPUs.", "Use `--backend cuda`, or install `mlx[cpu]`."
        )


def name() -> str:
    return str(mx.device_info()["device_name"]) if on_metal() else machine.cpu_name()


def wire_memory() -> int | None:
    """Let Metal keep the model resident, as mlx-lm does. Gives the limit to put back."""
    return int(mx.set_wired_limit(_working_set_bytes())) if on_metal() else None


def free_bytes() -> int:
    """What MLX can still take without swapping. On Metal, taking more can abort the process."""
    mx.clear_cache()
    if not on_metal():
        return machine.free_memory_bytes()
    # Our memory is wired, so other programs give way to it, unless theirs is wired too.
    memory = psutil.virtual_memory()
    unwired = memory.total - getattr(memory, "wired", 0)
    return int(min(_working_set_bytes() - mx.get_active_memory(), unwired))


@cache
def probe(dtype: Any) -> tuple[float, float]:
    """Memory bandwidth in GB/s, and dense matrix speed in TFLOP/s."""
    # Far more bytes than any cache holds; and a GPU takes a moment to raise its clock.
    size, side, seconds = (1 << 29, 4096, 0.7) if on_metal() else (1 << 26, 256, 0.05)
    rows = max(min(size, free_bytes() // 8) // (4 * 4096), 1)
    table = mx.arange(rows * 4096, dtype=mx.float32).reshape(rows, 4096)
    square = mx.random.normal((side, side), key=mx.random.key(0)).astype(dtype)
    vector = table[0] + 1
    mx.eval(table, vector, square)

    def rate(operation: Callable[[], Any], amount: int) -> float:
        def run(times: int) -> None:
            mx.eval([operation() for _ in range(times)])

        return peak_rate(run, amount, seconds, 4 if on_metal() else 1, tries=2)

    bytes_per_s = max(
        rate(lambda: table @ vector, table.nbytes),
        rate(lambda: table.sum(axis=1), table.nbytes),
        rate(lambda: table + 1, 2 * table.nbytes),
    )
    return bytes_per_s / 1e9, rate(lambda: square @ square.T, 2 * side**3) / 1e12


def _working_set_bytes() -> int:
    return int(mx.device_info()["max_recommended_working_set_size"])
