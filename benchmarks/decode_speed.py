"""The tuned CPU engine beside llama.cpp's `llama-batched-bench`, in float32 and in 4 bits.

SmolLM2-135M on 2 threads, 32 prompt and 32 new tokens, prefill excluded everywhere. The engines
take turns at each batch size, and a ratio is the median over the turns. Put llama.cpp's default
Release build for this CPU on PATH: any other is an easy peer. `--generate` adds transformers' loop.
"""

import argparse
import json
import shutil
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from time import perf_counter

import torch
import transformers
from gguf_export import MODEL, smollm2

from energy.settings import Settings
from energy_backends.engines.torch.engine import TorchEngine

BATCHES = (1, 2, 4, 8)
TOKENS = 32
THREADS = 2
TARGETS = {
    "F32": "1.1, and 0.85 at batch 1",
    "Q4_0": "1.0, and 0.85 at batch 1",
    "generate": "1.5",
}


def engine_speed(engine: TorchEngine, batch: int, segments: int = 1) -> float:
    with engine.holding(batch) as loop:
        loop.run(2)
        began_s = perf_counter()
        for _ in range(segments):
            loop.run(TOKENS)
        return batch * TOKENS * segments / (perf_counter() - began_s)


class _Stamps(transformers.generation.BaseStreamer):
    """`generate` hands over the prompt, then each token; the first of those ends the prefill."""

    def __init__(self) -> None:
        self.times_s: list[float] = []

    def put(self, value: object) -> None:
        self.times_s.append(perf_counter())

    def end(self) -> None:
        pass


def generate_speed(model: transformers.PreTrainedModel, batch: int) -> float:
    prompts = torch.randint(model.config.vocab_size, (batch, TOKENS), device=model.device)
    stamps = _Stamps()
    model.generate(
        prompts,
        attention_mask=torch.ones_like(prompts),
        do_sample=False,
        eos_token_id=None,
        pad_token_id=0,
        max_new_tokens=TOKENS + 1,
        streamer=stamps,
    )
    assert len(stamps.times_s) == TOKENS + 2
    return batch * TOKENS / (stamps.times_s[-1] - stamps.times_s[1])


def llama_speed(weights: Path, flash: str, batch: int) -> float:
    options = f"-t {THREADS} -tb {THREADS} -c {256 * batch} -npp {TOKENS} -ntg {TOKENS}"
    options += f" -npl {batch} -fa {flash} --output-format jsonl"
    command = ["llama-batched-bench", "-m", str(weights), *options.split()]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return next(json.loads(line)["speed_tg"] for line in output.splitlines() if line[:1] == "{")


def llama_at_its_best(weights: Path) -> Callable[[int], float]:
    """With the better of its two attention kernels."""
    kernels = [partial(llama_speed, weights, flash) for flash in ("on", "off")]
    return max(kernels, key=lambda speed: speed(BATCHES[0]) * speed(BATCHES[-1]))


def compare(quant: str, bits: int | None, turns: int, generate: bool) -> None:
    with closing(TorchEngine(Settings("cpu", model=MODEL, quantize=bits))) as engine:
        columns, weights = engine.load().columns, smollm2(quant)
        runners = {"ours": partial(engine_speed, engine), quant: llama_at_its_best(weights)}
        if generate:
            model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
            runners["generate"] = partial(generate_speed, model)
        speeds = defaultdict(list)
        for batch in BATCHES * turns:
            for name, speed in runners.items():
                speeds[name, batch].append(speed(batch))

    sizes = (
        f"{columns['weight_bytes'] / 1e6:.0f} MB; {quant}: {weights.stat().st_size / 1e6:.0f} MB"
    )
    print(f"{columns['engine']}, torch {torch.__version__}, {sizes}. Tokens/s at batch {BATCHES}:")
    for name in runners:
        print(f"  {name:10}", *(f"{median(speeds[name, batch]):7.1f}" for batch in BATCHES))
    for name in list(runners)[1:]:
        pairs = (zip(speeds["ours", b], speeds[name, b], strict=True) for b in BATCHES)
        ratios = [median(ours / theirs for ours, theirs in turns) for turns in pairs]
        print(
            f"  ours / {name}: {', '.join(f'{ratio:.2f}' for ratio in ratios)}; "
            f"geometric mean {geometric_mean(ratios):.2f} (target: {TARGETS[name]})"
        )
    read_gb_s = median(speeds["ours", 1]) * columns["weight_bytes"] / 1e9
    share = read_gb_s / columns["bandwidth_gb_s"]
    print(
        f"  batch 1 reads {read_gb_s:.1f} GB/s: {share:.0%} of the measured bandwidth", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--generate", action="store_true")
    options = parser.parse_args()
    if not shutil.which("llama-batched-bench"):
        sys.exit("llama-batched-bench is not on PATH. It comes with llama.cpp.")
    torch.set_num_threads(THREADS)
    transformers.logging.set_verbosity_error()
    compare("F32", None, options.turns, options.generate)
    compare("Q4_0", 4, options.turns, generate=False)


if __name__ == "__main__":
    main()
