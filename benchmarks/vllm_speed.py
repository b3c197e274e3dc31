"""The vllm engine's decode speed, against vLLM's own step loop in one process.

ENERGY_VLLM=/path/to/bin/vllm python benchmarks/vllm_speed.py

Both are loaded at once and take turns, so that a change in the machine's speed meets both.
On a CPU, vLLM by default keeps one core for its scheduler, so both get the others, unless
OMP_NUM_THREADS is set.
"""

import json
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from statistics import median, quantiles
from time import perf_counter, sleep

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BATCHES, PROMPT_TOKENS, NEW_TOKENS, ROUNDS, TARGET = (1, 8), 33, 32, 41, 0.95
OPTIONS = {"enforce_eager": True, "block_size": 32, "max_model_len": 512}
MEMORY = {"gpu_memory_utilization": 0.3}  # two copies share a GPU
SPINS_S = 1.2  # vLLM's processes poll for a second after their last step, which would slow the peer


def step_loop() -> None:
    """In vLLM's Python: for each batch size that it reads, print the speed of one segment."""
    from vllm import LLM, SamplingParams

    llm = LLM(MODEL, dtype="bfloat16", max_num_seqs=max(BATCHES), **OPTIONS, **MEMORY)
    engine = llm.llm_engine
    asked = SamplingParams(max_tokens=NEW_TOKENS + 1, temperature=0, ignore_eos=True)
    for line in sys.stdin:
        batch = int(line)
        for number in range(batch):
            ids = list(range(5000 + 100 * number, 5000 + 100 * number + PROMPT_TOKENS - 1))
            engine.add_request(f"{perf_counter()}", {"prompt_token_ids": ids}, asked)
        while not engine.step():  # the prefill is not timed
            pass
        began_s = perf_counter()
        while engine.has_unfinished_requests():
            engine.step()
        print("speed", batch * NEW_TOKENS / (perf_counter() - began_s), flush=True)


def compare(program: str) -> bool:
    from energy.backend import Visit
    from energy.settings import Settings
    from energy.settings.options import parse_options
    from energy_backends.engines.launched.vllm import command
    from energy_backends.engines.launched.vllm.engine import VllmEngine

    options = {"model": MODEL, "dtype": "bfloat16", "engine_path": program, "batch": BATCHES}
    options |= {"prompt_tokens": PROMPT_TOKENS, "new_tokens": NEW_TOKENS}
    options |= {"backend": command.detect(Settings(engine_path=program))}
    settings = Settings(**parse_options(options | {"engine_option": OPTIONS | MEMORY}))
    os.environ.setdefault("OMP_NUM_THREADS", str(max(len(os.sched_getaffinity(0)) - 1, 1)))
    peer = subprocess.Popen(
        [Path(program).with_name("python"), "-P", __file__, "--step-loop"],
        env=command.environment(remote=False) | {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    )

    def theirs(batch: int) -> float:
        sleep(SPINS_S)
        print(batch, file=peer.stdin, flush=True)
        return next(float(line.split()[1]) for line in peer.stdout if line.startswith("speed "))

    def ours(batch: int) -> float:
        window = engine.window(Visit(batch, None, 0.0, 0.0, perf_counter, lambda _: True))
        return window.tokens / (window.end_s - window.start_s)

    met = True
    with peer, closing(VllmEngine(settings)) as engine:
        print(json.dumps(engine.load().columns))
        for batch in BATCHES:
            theirs(batch)
            pairs = [(ours(batch), theirs(batch)) for _ in range(ROUNDS)]
            ratios = [own / other for own, other in pairs]
            own, other = map(median, zip(*pairs, strict=True))
            low, _, high = quantiles(ratios)
            print(
                f"batch {batch}: {own:.1f} tokens/s, step loop {other:.1f}; median ratio "
                f"{median(ratios):.3f}, quartiles {low:.2f} and {high:.2f} "
                f"(target: {TARGET} or more)"
            )
            met = met and median(ratios) >= TARGET
    return met


if __name__ == "__main__":
    if sys.argv[1:] == ["--step-loop"]:
        step_loop()
    elif program := os.environ.get("ENERGY_VLLM"):
        print("All targets met." if compare(program) else "A target was missed.")
    else:
        sys.exit("Set ENERGY_VLLM to the `vllm` program.")
