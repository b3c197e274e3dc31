"""Choosing a sweep's code path, and refusing the settings that have none."""

from dataclasses import replace

import torch

from energy.errors import UsageError
from energy.settings import Settings
from energy.workloads import workload_of

from . import device as devices
from . import trial
from .attention import flash_agrees
from .model import Model, ModelInfo, attention_windows
from .packed import ELSEWHERE, check_fair_kernel
from .path import CodePath
from .quantised import GROUP

MODEL_TYPES = ("llama", "mistral", "qwen2", "qwen3")
_TUNABLE = f"unquantised {', '.join(MODEL_TYPES)} models"


def path_name(settings: Settings, info: ModelInfo, device: torch.device) -> str:
    """Plain, tuned or compiled. This much is known before the weights are loaded."""
    asked = CodePath.stored(settings.mode).name
    if settings.quantize:
        check_fair_kernel(settings, device)
        _check_quantisable(info)
    if not workload_of(settings.workload).has_prompt:
        if asked == "compiled":
            raise UsageError(f"{settings.workload} has no `--mode compiled`.", "Leave --mode out.")
    elif not _is_tunable(info):
        if asked in ("tuned", "compiled"):
            raise UsageError(
                f"`--mode {asked}` runs only {_TUNABLE}, not {info.name}.", "Use `--mode plain`."
            )
        return "plain"
    return "tuned" if asked == "auto" else asked


def choose_path(name: str, settings: Settings, model: Model, length: int) -> CodePath:
    workload, gpu = workload_of(settings.workload), devices.is_gpu(model.device)
    path = CodePath(name, graph=gpu and name != "plain")
    if name == "plain" or not workload.has_prompt:
        return path
    if settings.resumed:
        return replace(CodePath.stored(settings.mode), graph=path.graph)
    path = replace(path, causal=not workload.decode_only)
    if name == "compiled":
        return path
    if gpu:
        products = "tinygemm" if settings.quantize else ""
        return replace(path, products=products, flash=_has_flash(model, length))
    if model.dtype != torch.float32:
        return replace(path, products="onednn" if trial.works("onednn", model.dtype) else "")
    if not settings.quantize:
        products = trial.chosen_products(model, settings)
    elif settings.quantize == 4 and trial.works("native", torch.float32):
        products = "native4"
    else:
        products = f"int{settings.quantize}"
    return replace(path, products=products, planned=workload.generates)


def _has_flash(model: Model, length: int) -> bool:
    if model.dtype == torch.float32 or not devices.has_ampere_kernels(model.device):
        return False
    config, dim = model.config, model.model.layers[0].self_attn.head_dim
    shape = config.num_attention_heads, config.num_key_value_heads, length, dim
    windows = set(attention_windows(config, length))
    return all(flash_agrees(model.model.norm.weight, *shape, window) for window in windows)


def _is_tunable(info: ModelInfo) -> bool:
    config = info.config
    return (
        config.model_type in MODEL_TYPES
        and config.hidden_act == "silu"
        and config.rope_parameters.get("rope_type") != "longrope"  # changes with the length
        and not info.quantisation
        and not (info.trusted and hasattr(config, "auto_map"))
    )


def _check_quantisable(info: ModelInfo) -> None:
    config = info.config
    if info.quantisation:
        raise UsageError(
            f"{info.name} is already quantised.",
            "Leave out `--quantize`, or name the unquantised model.",
        )
    if not _is_tunable(info):
        raise UsageError(f"The torch engine quantises only {_TUNABLE}.", ELSEWHERE)
    heads = config.num_attention_heads
    attended = heads * (getattr(config, "head_dim", None) or config.hidden_size // heads)
    if any(width % GROUP for width in (config.hidden_size, config.intermediate_size, attended)):
        raise UsageError(
            f"{info.name} cannot be quantised: its layer sizes are not multiples of {GROUP}.",
            ELSEWHERE,
        )
