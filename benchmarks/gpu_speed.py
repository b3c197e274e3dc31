"""The CUDA engine against the GPU's own limits: `python gpu_speed.py [random:SHAPE | --choose]`.

`--choose` only names the largest shape that suits this GPU. Without a GPU it counts the operations
and bytes of one step, and measures no speed.
"""

import sys
from collections import Counter
from contextlib import closing
from dataclasses import replace
from functools import partial
from time import perf_counter

import torch
import transformers
from decode_speed import TOKENS, engine_speed, generate_speed
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from energy.errors import EnergyError
from energy.settings import Settings
from energy.specs.models import model_size
from energy_backends.engines.torch import device, probe
from energy_backends.engines.torch import model as models
from energy_backends.engines.torch.engine import TorchEngine
from energy_backends.engines.torch.path import CodePath
from energy_backends.engines.torch.plain import ForwardPass
from energy_backends.engines.torch.transformer import Transformer
from energy_backends.engines.torch.tuned import TunedDecode
from energy_backends.engines.torch.work import Text

SHAPES = ("random:llama-3.1-8b", "random:qwen2.5-1.5b", "random:qwen2.5-0.5b")
LONG_CONTEXT = 4096
LONGEST_STEP_S = 0.025  # an L4 would take 0.065 s for the 8B shape


def shape_for(free_bytes: float, bandwidth_gb_s: float) -> str:
    def suits(shape: str) -> bool:
        size = model_size(shape)
        weights, caches = 2 * size.params, 2 * size.kv_values_per_token * 8 * LONG_CONTEXT
        fits = weights + caches + 2e9 < free_bytes
        return fits and weights / bandwidth_gb_s / 1e9 <= LONGEST_STEP_S

    return next(filter(suits, SHAPES), SHAPES[-1])


class Tally(TorchDispatchMode):
    """Counts the operations that do work, and the bytes of their inputs and outputs.

    Attention and the norm count as one operation each, as a GPU has a kernel for each.
    """

    def __init__(self) -> None:
        super().__init__()
        self.operations: Counter[str] = Counter()
        self.bytes = 0
        self._fused = False

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        name = op.overloadpacket.__name__
        if not (self._fused or op.is_view or name == "_unsafe_view"):
            # These touch only the rows that they pick, or only take their input's type.
            touched = dict.fromkeys(("embedding", "index_select", "new_zeros"), ())
            touched["index_copy_"] = args[-1], args[-1]
            outputs = [] if name == "index_copy_" else result
            self._add(name, touched.get(name, args), outputs)
        return result

    def fused(self, function):
        def call(*args, **kwargs):
            self._fused = True
            result = function(*args, **kwargs)
            self._fused = False
            self._add(function.__name__, args, result)
            return result

        return call

    def _add(self, name, *values) -> None:
        self.operations[name] += 1
        self.bytes += sum(v.nbytes for v in tree_leaves(values) if isinstance(v, torch.Tensor))


def outline(settings: Settings) -> transformers.PreTrainedModel:
    with torch.device("meta"):
        config = models.read_model_info(settings).config
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def bytes_read(settings: Settings) -> int:
    """The weights that a step reads: all but the rows of an untied embedding table."""
    model = outline(settings)
    skipped = 0 if model.config.tie_word_embeddings else model.get_input_embeddings().weight.nbytes
    return models.weight_bytes(model) - skipped


def count(step, name: str, weights: int) -> None:
    tally = Tally()
    originals = F.scaled_dot_product_attention, F.rms_norm
    F.scaled_dot_product_attention, F.rms_norm = map(tally.fused, originals)
    with tally:
        step()
    F.scaled_dot_product_attention, F.rms_norm = originals
    print(
        f"{name}: {tally.operations.total()} operations, {tally.bytes / weights:.4f}× the weights"
    )


@torch.no_grad()
def count_steps(settings: Settings) -> None:
    print(f"Counted, not measured: one step of {settings.model} in bf16")
    weights, call = bytes_read(settings), ForwardPass(outline(settings))
    text = Text.of(call.model, settings, 0, 0)
    work = TunedDecode(Transformer(outline(settings), text.length, CodePath("tuned")), text)
    for batch in (1, 8):
        work.prepare(batch)
        count(work.step, f"  tuned, batch {batch}", weights)
        _, cache = call(text.prompts(range(batch), call.model.device))
        count(partial(call, work.tokens, cache), f"  transformers, batch {batch}", weights)


def time_steps(settings: Settings) -> tuple[float, float]:
    began_s = perf_counter()
    with closing(TorchEngine(settings)) as engine:
        description = engine.load()
        for batch in range(1, 9):
            with engine.holding(batch):
                pass
        set_up_s = perf_counter() - began_s
        one, eight = (engine_speed(engine, batch, segments=5) for batch in (1, 8))
    columns, copy_gb_s = description.columns, float(description.facts["copy_gb_s"])
    packed = columns["weight_bytes"] / models.weight_bytes(outline(settings))
    cache = columns["kv_bytes_per_token"] * (settings.prompt_tokens + TOKENS / 2)
    read_gb_s = one * (bytes_read(settings) * packed + cache) / 1e9
    print(
        f"Measured on {columns['device']}: {columns['engine']}, {columns['precision']}, "
        f"{settings.prompt_tokens} prompt tokens"
    )
    print(f"  batch 1 reads {read_gb_s:.0f} GB/s; a copy moves {copy_gb_s:.0f} GB/s")
    target = "" if settings.quantize else " (target: 80% or more)"
    print(f"  share of the copy bandwidth: {read_gb_s / copy_gb_s:.0%}{target}")
    target = " (target: 1.15 at most)" if target and settings.prompt_tokens == TOKENS else ""
    print(f"  step time, batch 8 / batch 1: {8 * one / eight:.3f}{target}")
    print(f"  loading, and setting up batch 1 to 8: {set_up_s:.0f} s (target: under 90)")
    return one, eight


def measure(settings: Settings, gpu: torch.device) -> None:
    speeds = time_steps(settings)
    info = models.read_model_info(settings)
    longest = min(LONG_CONTEXT, info.config.max_position_embeddings // 4)
    time_steps(replace(settings, prompt_tokens=longest))
    if device.has_ampere_kernels(gpu):
        time_steps(replace(settings, quantize=4))
    model = models.load_model(info, gpu, device.choose_dtype(gpu, "auto"), settings)
    for batch, ours in zip((1, 8), speeds, strict=True):
        theirs = max(generate_speed(model, batch) for _ in range(3))
        print(f"Batch {batch}: {ours:.0f} tokens/s; `generate` gives {theirs:.0f}")


def main(shape: str | None = None) -> None:
    transformers.logging.set_verbosity_error()
    try:
        gpu = device.choose("cuda", None)
    except EnergyError as error:
        if shape == "--choose":
            sys.exit(f"error: {error}")
        count_steps(Settings("cuda", model=shape or SHAPES[0]))
        print(f"{error.cause} Bandwidth share, batch 8 step time and set-up time are unmeasured.")
        return
    suited = shape_for(device.free_bytes(gpu), max(probe.bandwidth_gb_s(gpu)))
    if shape == "--choose":
        print(suited)
    else:
        measure(Settings("cuda", model=shape or suited), gpu)


if __name__ == "__main__":
    main(*sys.argv[1:2])
