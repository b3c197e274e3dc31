"""The counters that servers publish, and what they say in the words of a watch's samples."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

Labels = Mapping[str, str]

MODEL_LABEL = "model_name"
# Series that differ in these labels count different work. Any others are copies, such as those of
# the ranks of a tensor-parallel model, or of two jobs that scrape one server.
ADDING_LABELS = ("engine", "dp_rank", "mode", "cache_source", "is_streaming", MODEL_LABEL)


@dataclass(frozen=True)
class Counters:
    engine: str
    # By role, the metrics that may have it, the best first. `NAME/MODES` has a pattern for `mode`.
    metrics: Mapping[str, tuple[str, ...]]
    books_late: bool = False  # it counts an answer only at its end
    rounding: float = 0.0
    prompts_lack_cached: bool = False
    born_at_first_use: bool = False  # a counter that is not there yet is zero

    def name(self, role: str) -> str:
        return self.metrics[role][-1]

    def values(self, found: Mapping[str, Any]) -> dict[str, Any]:
        """From the totals by role, which may be arrays."""
        values = dict(found)
        busy, accepted = values.pop("busy_slots", None), values.pop("accepted_tokens", 0)
        if busy is not None and "steps" in values:
            values["sequence_steps"] = busy * values["steps"]
        elif not self.books_late:
            values["sequence_steps"] = values["output_tokens"] - accepted
        if self.prompts_lack_cached and "cached_tokens" in values:
            values["prompt_tokens"] = values["prompt_tokens"] + values["cached_tokens"]
        return values


KNOWN = (
    Counters(
        "vllm",
        {
            "output_tokens": ("vllm:generation_tokens_total",),
            "prompt_tokens": ("vllm:prompt_tokens_total",),
            "cached_tokens": ("vllm:prompt_tokens_cached_total", "vllm:prefix_cache_hits_total"),
            "accepted_tokens": ("vllm:spec_decode_num_accepted_tokens_total",),
            "steps": ("vllm:iteration_tokens_total_count",),
            "running": ("vllm:num_requests_running",),
            "kv_usage": ("vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc"),
        },
    ),
    Counters(
        "llama.cpp",
        {
            "output_tokens": ("llamacpp:tokens_predicted_total",),
            "prompt_tokens": ("llamacpp:prompt_tokens_total",),
            "cached_tokens": ("llamacpp:prompt_tokens_cached_total",),
            "steps": ("llamacpp:n_decode_total",),
            "busy_slots": ("llamacpp:n_busy_slots_per_decode",),
            "running": ("llamacpp:requests_processing",),
        },
        books_late=True,
        rounding=1e-5,  # it prints six digits
        prompts_lack_cached=True,
    ),
    Counters(
        "sglang",
        {
            "output_tokens": ("sglang:generation_tokens_total",),
            "prompt_tokens": (
                "sglang:realtime_tokens_total/prefill_.*",
                "sglang:prompt_tokens_total",
            ),
            "cached_tokens": (
                "sglang:realtime_tokens_total/prefill_cache",
                "sglang:cached_tokens_total",
            ),
            "steps": ("sglang:cuda_graph_passes_total/decode_.*",),
            "sequence_steps": ("sglang:realtime_tokens_total/decode",),
            "running": ("sglang:num_running_reqs",),
            "kv_usage": ("sglang:token_usage",),
        },
        books_late=True,
        born_at_first_use=True,
    ),
)
NAMES = {m.partition("/")[0] for c in KNOWN for metrics in c.metrics.values() for m in metrics}


def total(role: str, metric: str, series: list[tuple[Labels, Any]]) -> Any:
    """Of one server's series of this metric, whose values may be arrays. None without any."""
    modes = metric.partition("/")[2]
    parts = {
        tuple(map(labels.get, ADDING_LABELS)): value
        for labels, value in reversed(series)
        if not modes or re.fullmatch(modes, labels.get("mode", ""))
    }
    if not parts:
        return None
    return sum(parts.values()) / (len(parts) if role == "kv_usage" else 1)
