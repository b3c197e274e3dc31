"""What vLLM says of itself in its log, and the columns that follow from it."""

import json
import math
import re
import textwrap
from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import try_to_load_from_cache
from pydantic import BaseModel

from energy.backend import Facts
from energy.errors import EnergyError
from energy.specs.models import model_size, precision_bits

from .inside.energy_gate import MARK

_PRECISIONS = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}
# What vLLM puts before the line, and then the exception, with any next line of its message.
_ERROR = r"^(.*?[\])] |)((?:\w+\.)*\w*(?:Error|Exception): .+(?:\n.*Value error, .+)?)"
_STAGES = {
    "Starting to load model": "loading the weights",
    "Model loading took": "compiling, and sizing the KV cache",
    "Capturing CUDA graphs": "capturing CUDA graphs",
    f"{MARK} report": "starting the server",
}


class Report(BaseModel):
    """Printed by the gate, from the settings that vLLM ended up with."""

    version: str
    platform: str
    workers: int
    dtype: str
    kv_dtype: str
    quantization: str | None
    quantization_config: dict[str, Any]
    revision: str | None
    context: int
    block_size: int
    match_tokens: int | None  # `--prefix-match-unit`
    cache_groups: int
    kv_bytes_per_token: float | None  # on one worker
    most_sequences: int
    most_step_tokens: int
    graph_sizes: list[int]

    def rewindable(self, prompt_tokens: int) -> int:
        """The cache holds whole blocks, and the one token past them is a segment's first step."""
        unit = self.match_tokens or self.block_size
        return math.ceil((prompt_tokens - 1) / unit) * unit + 1

    @property
    def compute_precision(self) -> str:
        return _PRECISIONS.get(self.dtype, self.dtype)

    @property
    def precision(self) -> str:
        if not self.quantization:
            return self.compute_precision
        config = self.quantization_config
        schemes = [group.get("weights") or {} for group in config.get("config_groups", {}).values()]
        formats = {
            f"{'fp' if scheme.get('type') == 'float' else 'int'}{scheme['num_bits']}"
            for scheme in schemes
            if "num_bits" in scheme
        }
        if len(formats) == 1:
            return formats.pop()
        if bits := config.get("bits"):
            return f"{config.get('quant_method', self.quantization)}-{bits}bit"
        return self.quantization


def printed(log: str, kind: str) -> list[Any]:
    return [json.loads(text) for text in re.findall(rf"{MARK} {kind} (.*[\]}}])\r?\n", log)]


def read_report(log: str) -> Report:
    with suppress(ValueError, IndexError):
        return Report(**printed(log, "report")[0])
    raise EnergyError(
        "vLLM did not load this tool's scheduler plug-in, so its settings are not known.",
        "If --engine-path is a wrapper, it must pass on PYTHONPATH and vLLM's output.",
    )


def snapshot(report: Report, model: str) -> Path | None:
    """The folder that a hub model was loaded from. Its name is the commit."""
    if Path(model).is_dir():
        return None
    config = try_to_load_from_cache(model, "config.json", revision=report.revision)
    return Path(config).parent if isinstance(config, str) else None


def sizes(report: Report, model: str, log: str) -> Facts:
    """Empty where neither the checkpoint nor vLLM gives the figure."""
    found: Facts = {}
    # On a CPU this is the growth of the whole process.
    loaded = re.search(r"Model loading took ([\d.]+) GiB", log)
    if loaded and report.platform != "cpu":
        found["weight_bytes"] = round(float(loaded[1]) * 2**30 * report.workers)
    with suppress(EnergyError):
        size = model_size(model)
        active_b = size.active_params and size.active_params / 1e9
        found |= {"params_b": size.params / 1e9, "active_params_b": active_b}
        if not report.quantization and (bits := precision_bits(report.dtype)):
            found["weight_bytes"] = round(size.params * bits / 8)
        elif report.quantization_config and size.stored_bytes:  # and not quantised as it loaded
            found["weight_bytes"] = size.stored_bytes
        bits = precision_bits(report.dtype if report.kv_dtype == "auto" else report.kv_dtype)
        if bits and size.kv_values_per_token is not None:
            found["kv_bytes_per_token"] = round(size.kv_values_per_token * bits / 8)
    if report.kv_bytes_per_token is not None:
        found["kv_bytes_per_token"] = round(report.kv_bytes_per_token * report.workers)
    return found


def stage(log: str) -> str:
    last = max(_STAGES, key=log.rfind)
    return _STAGES[last] if last in log else ""


def root_cause(log: str) -> str | None:
    """A worker's error comes first. Each process above it then adds a traceback of its own."""
    refusal = re.search(r"^vllm[\w ]*: error: (.+)", log, re.MULTILINE)
    if refusal:
        return refusal[1][:400]
    errors = list(re.finditer(_ERROR, log, re.MULTILINE))
    logged = next((found for found in errors if "ERROR" in found[1]), None)
    cause = logged or next(reversed(errors), None)
    return textwrap.shorten(cause[2].rpartition("Value error, ")[2], 400) if cause else None
