"""Which float32 product is fastest on this CPU, by a second's trial on the model's own weights."""

import hashlib
from collections import defaultdict
from contextlib import suppress
from functools import partial
from statistics import geometric_mean
from time import perf_counter
from types import SimpleNamespace

import torch
from filelock import SoftFileLease
from platformdirs import user_cache_path
from torch import Tensor, nn

from energy import machine
from energy.errors import EnergyError
from energy.settings import Settings
from energy.workloads import workload_of

from .cpu import move_to_huge_pages
from .kernels import Call, Linear
from .model import Model
from .path import PRODUCTS
from .plan import shared_buffers

CANDIDATES = ("native", "gather", "blocked48", "blocked16", "onednn")
MARGIN = 1.05  # a later candidate must win by this, so that noise seldom decides
SAMPLE_BYTES = 128 << 20  # for each candidate; taking turns, they push each other out of the cache
MOST_ROWS = 64  # beyond this, time grows with the rows
SMALL, LARGE = (1, 2, 4, 8), (1, 4, 16, MOST_ROWS)  # the batch sizes tried, by the sweep's largest
ROUNDS, SECONDS = 7, 1.5


def works(products: str, dtype: torch.dtype) -> bool:
    """Some operators are private to torch, and depend on the build and the CPU: try them."""
    x = torch.arange(128, dtype=dtype).view(2, 64)
    try:
        linear = linear_of(products, torch.eye(64, dtype=dtype))
        return linear(x).equal(x) and linear.added_to(x.clone(), x).equal(2 * x)
    except (AttributeError, RuntimeError, EnergyError):
        return False


def chosen_products(model: Model, settings: Settings) -> str:
    """The first trial's winner is kept, since near ties would send replicates down two paths."""
    names = [name for name in CANDIDATES if works(name, torch.float32)]
    shapes = [tuple(weight.shape) for weight in model.parameters()]
    software = torch.__version__, torch.backends.cpu.get_cpu_capability(), torch.get_num_threads()
    work = settings.workload, _batches(settings)
    key = hashlib.sha256(repr((machine.cpu_name(), software, names, shapes, work)).encode())
    with suppress(OSError):  # without a cache, each run has a trial of its own
        kept = user_cache_path("energy-per-token", appauthor=False) / key.hexdigest()[:16]
        kept.parent.mkdir(parents=True, exist_ok=True)
        with SoftFileLease(kept.with_suffix(".lease")):  # replicates may start on several nodes
            if (name := machine.read_value(kept)) not in names:
                kept.write_text(name := _fastest(names, model, settings))
            return name
    return _fastest(names, model, settings)


@torch.inference_mode()
def _fastest(names: list[str], model: Model, settings: Settings) -> str:
    """The smallest batch counts as much as all others together: every saving is relative to it."""
    workload, batches, weights = workload_of(settings.workload), _batches(settings), _sample(model)
    passes: dict[tuple[str, int | None], list[Call]] = {}
    for name in names:
        move_to_huge_pages(linears := [linear_of(name, weight) for weight in weights])
        if workload.generates:
            passes |= {(name, batch): _decode_pass(linears, batch) for batch in batches}
        if not workload.decode_only:
            passes[name, None] = [partial(x, torch.randn(MOST_ROWS, x.inputs)) for x in linears]
    seconds = defaultdict(float, _least_seconds(passes))

    def cost(name: str) -> float:
        prompt_s = seconds[name, None] * settings.prompt_tokens / MOST_ROWS
        costs = [b * prompt_s + settings.new_tokens * seconds[name, b] for b in batches]
        return geometric_mean([costs[0], geometric_mean(costs[1:])])

    return next(name for name in names if cost(name) <= MARGIN * min(map(cost, names)))


def _batches(settings: Settings) -> tuple[int, ...]:
    return SMALL if max(settings.batch or LARGE) <= 2 * SMALL[-1] else LARGE


def _sample(model: Model) -> list[Tensor]:
    budget = min(SAMPLE_BYTES, machine.free_memory_bytes() // (2 * len(CANDIDATES)))
    weights: list[Tensor] = []
    for layer in model.model.layers.modules():
        if isinstance(layer, nn.Linear) and sum(weight.nbytes for weight in weights) < budget:
            rows = budget // 4 // layer.weight[0].nbytes // 192 * 192  # whole blocks of any width
            weights.append(layer.weight.data[: max(rows, 192)])
    return weights


def linear_of(products: str, weight: Tensor) -> Linear:
    return PRODUCTS[products](SimpleNamespace(weight=weight, bias=None))


def _decode_pass(linears: list[Linear], batch: int) -> list[Call]:
    calls, buffers = [], shared_buffers()
    for linear in linears:
        x, y = buffers("x", batch, linear.inputs).fill_(1), buffers("y", batch, linear.outputs)
        calls += linear.planned(x, y, Tensor.copy_, buffers)
    return calls


def _least_seconds(
    passes: dict[tuple[str, int | None], list[Call]],
) -> dict[tuple[str, int | None], float]:
    least = dict.fromkeys(sorted(passes, key=lambda key: key[1] or 0), float("inf"))
    end_s = perf_counter() + SECONDS
    for done in range(1, ROUNDS + 1):
        for key in least:
            began_s = perf_counter()
            for call in passes[key]:
                call()
            least[key] = min(least[key], perf_counter() - began_s)
        if done > 1 and perf_counter() > end_s:  # the first round builds kernels
            break
    return least
