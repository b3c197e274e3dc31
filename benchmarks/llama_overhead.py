"""What the llama.cpp engine adds to each token of `llama-batched-bench`, which chooses none.

python benchmarks/llama_overhead.py [FOLDER_OF_THE_BUILD]

The models are two random layers under Qwen's vocabulary, so little but that cost is left. The
hybrid decodes in spare slots. `temperature` is the engine with llama.cpp's other greedy sampler.
"""

import os
import sys
import tempfile
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from statistics import median
from unittest.mock import patch

from llama_speed import bench_speed, engine_speed

from energy.settings import Settings
from energy_backends.engines.launched.llamacpp import lockstep
from energy_backends.engines.launched.llamacpp.engine import LlamaEngine
from fakes.gguf_model import write_tiny

VOCABULARY, BATCHES, TURNS, TARGET_MS = 151_936, (1, 8), 15, 0.4


def compare(model: Path) -> None:
    added_ms = defaultdict(list)
    settings = Settings(backend="cpu", model=str(model), batch=BATCHES, window=0.5)
    with closing(LlamaEngine(settings)) as engine:
        version = engine.load().facts["engine_version"]
        for batch in BATCHES * TURNS:
            theirs, seconds = bench_speed(model, batch)
            speeds = {"engine": engine_speed(engine, batch, seconds)}
            with patch.dict(lockstep._GREEDY, samplers=["temperature"], temperature=0):
                speeds["temperature"] = engine_speed(engine, batch, seconds)
            for name, speed in speeds.items():
                added_ms[name, batch].append(1e3 / speed - 1e3 / theirs)
    print(f"{model.stem} on llama.cpp {version}: ms a token at batch {BATCHES}")
    for name in speeds:
        print(f"  {name:12}", *(f"{median(added_ms[name, batch]):6.2f}" for batch in BATCHES))


if __name__ == "__main__":
    os.environ["PATH"] = os.pathsep.join([*sys.argv[1:], os.environ["PATH"]])
    with tempfile.TemporaryDirectory() as folder:
        for kind in ("llama", "qwen35"):
            compare(write_tiny(Path(folder, f"{kind}.gguf"), kind, vocabulary=VOCABULARY))
    print(f"Target for the engine: under {TARGET_MS} ms")
