"""The results of benchmark programs that write no plain table, under our column names."""

import math
import re
from typing import Any

from energy.readers.files import File
from energy.readers.json_tables import Record, read_records
from energy.workloads import DECODE, SERVE

BATCHED_BENCH = {"engine": "llama.cpp", "workload": DECODE.name}

_BATCHED_KEYS = {
    "pl": "batch",
    "speed_tg": "tokens_per_s",
    "pp": "prompt_tokens",
    "tg": "new_tokens",
}
_VLLM_KEYS = {"model_id": "model", "label": "label", "output_throughput": "tokens_per_s"}
_VLLM_KEYS |= {"mean_ttft_ms": "ttft_ms", "mean_tpot_ms": "ms_per_token", "failed": "errors"}
_VLLM_KEYS |= {"mean_e2el_ms": "latency_s [ms]", "p99_e2el_ms": "latency_p99_s [ms]"}
_VLLM_KEYS |= {"completed": "requests", "dataset_name": "dataset variant"}
_VLLM_LINES = {
    "Successful requests": "completed",
    "Failed requests": "failed",
    "Maximum request concurrency": "max_concurrency",
    "Request rate configured (RPS)": "request_rate",
    "Total input tokens": "total_input_tokens",
    "Total generated tokens": "total_output_tokens",
    "Output token throughput (tok/s)": "output_throughput",
    "Mean TTFT (ms)": "mean_ttft_ms",
    "Mean TPOT (ms)": "mean_tpot_ms",
    "Mean E2EL (ms)": "mean_e2el_ms",
    "P99 E2EL (ms)": "p99_e2el_ms",
}
_VLLM_RESULT = re.compile(r"^=+ Serving Benchmark Result =+", re.MULTILINE)
# What it writes beside the user's --metadata, which may be a setting.
_VLLM_OWN = re.compile(r"_ms$|throughput|goodput|^(total|max|num|request)_|^(date|duration|rtfx)$")


def program_records(file: File) -> list[Record] | None:
    """The output of `llama-batched-bench` as JSON lines, or of `vllm bench serve`."""
    if re.search(r'^\{.*"pl":.*"speed_tg":', file.head, re.MULTILINE):
        return list(map(_batched_bench, read_records(file)))
    if '"output_throughput"' in file.head and '"request_rate"' in file.head:
        return list(map(_vllm, read_records(file)))
    if _VLLM_RESULT.search(file.head):
        _, *results = _VLLM_RESULT.split("".join(file.pieces()))
        lines = (re.findall(r"(?m)^([^:\n]+): +(\S+)", result) for result in results)
        return [_vllm({_VLLM_LINES[k]: v for k, v in one if k in _VLLM_LINES}) for one in lines]
    return None


def _batched_bench(record: Record) -> Record:
    measured = re.compile("t|t_.*|speed|speed_pp|n_kv")
    kept = {key: value for key, value in record.items() if not measured.fullmatch(key)}
    return {_BATCHED_KEYS.get(key, key): value for key, value in kept.items()} | BATCHED_BENCH


def _vllm(record: Record) -> Record:
    """Its `backend` is the dialect that the client spoke, and says nothing of the engine."""
    row = {
        _VLLM_KEYS.get(key, f"{key} setting"): value
        for key, value in record.items()
        if key in _VLLM_KEYS or not _VLLM_OWN.search(key)
    }
    rate, limit = _number(record.get("request_rate")), record.get("max_concurrency")
    # Under an arrival rate, the limit on concurrency is no batch size.
    row |= {"rate_per_s": rate, "concurrency limit": limit} if rate else {"batch": limit}
    for kind in ("input", "output"):
        tokens, requests = (_number(record.get(k)) for k in (f"total_{kind}_tokens", "completed"))
        if tokens and requests:
            row[f"{kind} length class"] = 2 ** round(math.log2(tokens / requests))
    return row | {"workload": SERVE.name}


def _number(value: Any) -> float | None:
    try:
        return number if 0 < (number := float(value)) < 1e15 else None
    except (TypeError, ValueError, OverflowError):
        return None
