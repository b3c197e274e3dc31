"""vLLM's own scheduler, behind a gate that starts the sequences of a segment together.

The prompts of one HTTP request reach the scheduler one by one, so the first would run a step or
more ahead, and a segment would cost extra passes over the weights. The gate holds a segment until
all of it has arrived and the one before needs no further step. The next can then be sent ahead of
time, and the device never waits for HTTP. Requests that name no segment pass straight through.
"""

import copy
import json
import sys
from importlib import import_module
from time import perf_counter
from typing import Any

MARK = "energy-per-token"  # begins the lines that are printed for the tool
SEGMENT, SIZE = "energy_segment", "energy_size"  # keys of a request's `vllm_xargs`


class Scheduler:
    """For `--scheduler-cls`. Which class it extends is known only once vLLM has its settings."""

    def __new__(cls, vllm_config: Any, **arguments: Any) -> Any:
        default = copy.copy(vllm_config.scheduler_config)
        default.scheduler_cls = None
        _log("report", _report(vllm_config, arguments))
        return gated(default.get_scheduler_cls())(vllm_config=vllm_config, **arguments)


def gated(scheduler: Any) -> Any:
    class Gated(scheduler):  # type: ignore[misc]
        def __init__(self, **arguments: Any) -> None:
            super().__init__(**arguments)
            self._arriving: dict[int, list[Any]] = {}
            self._whole: list[list[Any]] = []
            self._output_s = self._step_s = 0.0  # the latest step's end, and its length
            self._idle_from_s: float | None = None  # unless the device is given a step by then

        def add_request(self, request: Any) -> None:
            asked = getattr(request.sampling_params, "extra_args", None) or {}
            if SEGMENT not in asked:
                super().add_request(request)
                return
            arrived = self._arriving.setdefault(asked[SEGMENT], [])
            arrived.append(request)
            if len(arrived) == asked[SIZE]:
                self._whole.append(self._arriving.pop(asked[SEGMENT]))
                self._start_next()

        def schedule(self, *arguments: Any, **named: Any) -> Any:
            self._start_next()
            step = super().schedule(*arguments, **named)
            if self._idle_from_s and step.total_num_scheduled_tokens:
                if (now_s := perf_counter()) > self._idle_from_s:
                    _log("idle", [self._idle_from_s, now_s])
                self._idle_from_s = None
            return step

        def update_from_output(self, step: Any, *arguments: Any, **named: Any) -> Any:
            now_s = perf_counter()
            if step.total_num_scheduled_tokens:
                self._output_s, self._step_s = now_s, now_s - self._output_s
            outputs = super().update_from_output(step, *arguments, **named)
            if not self.get_num_unfinished_requests():
                self._idle_from_s = self._output_s
            self._start_next()
            return outputs

        def _start_next(self) -> None:
            if not self._whole:
                return
            if self.get_num_unfinished_requests():
                if not self._may_overlap(len(self._whole[0])):
                    return
                self._idle_from_s = self._output_s + self._step_s  # when the last step should end
            for request in self._whole.pop(0):
                super().add_request(request)

        def _may_overlap(self, size: int) -> bool:
            """The asynchronous scheduler prepares a step while the device runs the one before."""
            return (
                self.get_num_unfinished_requests() == len(self.running)
                and len(self.running) + size <= self.max_num_running_reqs
                and all(map(_is_on_its_last_step, self.running))
                and self.kv_cache_manager.usage < 0.5
            )

    return Gated


def _is_on_its_last_step(request: Any) -> bool:
    return bool(request.num_output_tokens + request.num_output_placeholders >= request.max_tokens)


def _report(config: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    model, platform = config.model_config, import_module("vllm.platforms").current_platform
    groups = getattr(arguments.get("kv_cache_config"), "kv_cache_groups", [])
    return {
        "version": import_module("vllm").__version__,
        "platform": "rocm" if platform.is_rocm() else platform.device_type,
        "workers": config.parallel_config.world_size,
        "dtype": str(model.dtype).removeprefix("torch."),
        "kv_dtype": str(config.cache_config.cache_dtype),
        "quantization": model.quantization,
        "quantization_config": getattr(model.hf_config, "quantization_config", None) or {},
        "revision": model.revision,
        "context": model.max_model_len,
        "block_size": arguments["block_size"],
        "match_tokens": getattr(config.cache_config, "prefix_match_unit", None),
        "cache_groups": len(groups),
        "kv_bytes_per_token": _kv_bytes_per_token(groups),
        "most_sequences": config.scheduler_config.max_num_seqs,
        "most_step_tokens": config.scheduler_config.max_num_batched_tokens,
        "graph_sizes": config.compilation_config.cudagraph_capture_sizes or [],
    }


def _kv_bytes_per_token(groups: list[Any]) -> float | None:
    """On one worker. A recurrent layer's page is a whole sequence's state, so it does not count."""
    try:
        specs = [spec for group in groups for spec in _layer_specs(group)]
        attention = [spec for spec in specs if hasattr(spec, "num_kv_heads")]
        return sum(s.real_page_size_bytes / s.block_size for s in attention) if specs else None
    except AttributeError:  # these classes are vLLM's own affair, and change
        return None


def _layer_specs(group: Any) -> list[Any]:
    holder = getattr(group, "kv_cache_spec", group)
    if hasattr(holder, "kv_cache_specs"):
        return list(holder.kv_cache_specs.values())
    return [holder] * len(group.layer_names)


def _log(kind: str, value: object) -> None:
    """Into vLLM's log, which the tool reads."""
    sys.stdout.write(f"{MARK} {kind} {json.dumps(value, default=str)}\n")
    sys.stdout.flush()
