"""A checkpoint's tensors, from the headers of its safetensors files. No weight is read."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from energy.specs.hub_errors import fetching
from energy.specs.parameters import Weight, config_number, is_for_text
from energy.specs.revisions import split_revision

Config = Mapping[str, Any]

# What a quantiser stores beside the weights.
_BOOKKEEPING = re.compile(
    r"[._](scales?|scale_inv|scale_2|q?zeros|zero_point|g_idx|weight_shape|biases|absmax|quant_map"
    r"|inv_freq)$|\.quant_state\.|\.attn\.(masked_)?bias$"
)
_WORD_BITS = {"U8": 8, "I32": 32, "U32": 32}  # the types into which narrower weights are packed
_ATTENTION = re.compile(
    r"(.*)\.(k_proj|v_proj|kv_a_proj_with_mqa|qkv_proj|query_key_value|c_attn)\."
)
_RECURRENT = re.compile(r"(.*)\.(A_log|\w*conv1d)\b")


def read_headers(folder: Path, hub_name: str | None) -> dict[str, Any]:
    """From the folder or, if that lacks them, from the hub. Empty if there are none to be had."""
    import huggingface_hub as hub  # slow to import, and most commands never ask
    from huggingface_hub import errors

    found = None
    absent = (FileNotFoundError, errors.NotASafetensorsRepoError)
    with fetching(hub_name or folder.name):
        with suppress(*absent):
            found = hub.get_local_safetensors_metadata(folder)
        if not found and hub_name:
            name, revision = split_revision(hub_name)
            unreachable = errors.OfflineModeIsEnabled, errors.HTTPError  # type: ignore[attr-defined]
            with suppress(*absent, *unreachable):
                found = hub.get_safetensors_metadata(name, revision=revision)
    files = found.files_metadata.values() if found else ()
    return {name: tensor for file in files for name, tensor in file.tensors.items()}


def text_tensors(tensors: Mapping[str, Any], config: Config) -> dict[str, Any]:
    """Some checkpoints store a tied embedding twice, but it is loaded once."""
    tied = (config.get("text_config") or {}).get("tie_word_embeddings")
    tied = config.get("tie_word_embeddings", tied)
    return {
        name: tensor
        for name, tensor in tensors.items()
        if is_for_text(name, config) and not (tied and re.search(r"\blm_head\.", name))
    }


def weights_of(tensors: Mapping[str, Any], config: Config, bits: float | None) -> list[Weight]:
    """`bits` is the width of a quantised weight."""
    weights = []
    for name, tensor in tensors.items():
        if _BOOKKEEPING.search(name):
            continue
        params = math.prod(tensor.shape)
        if word_bits := _WORD_BITS.get(tensor.dtype):
            own = (config.get("quantization") or {}).get(name.rpartition(".")[0])  # MLX's
            width = own["bits"] if isinstance(own, dict) else bits
            if not width or width > 8:
                raise ValueError(f"it does not say how {name} is packed")
            params = round(params * word_bits / width)
        weights.append(Weight(name, tensor.shape, params))
    return weights


def kv_values_per_token(weights: Iterable[Weight], config: Config) -> float | None:
    """The outputs of every attention layer's keys and values. None if none is recognised."""
    hidden = config_number(config, "hidden_size", "n_embd", "d_model")
    heads = config_number(config, "num_attention_heads", "n_head") or 1
    kv_heads = config_number(config, "num_key_value_heads", "num_kv_heads") or heads
    outputs: dict[str, dict[str, float]] = defaultdict(dict)
    recurrent = set()
    for name, shape, params in weights:
        if hidden and len(shape) > 1 and (found := _ATTENTION.match(name)):
            outputs[found[1]][found[2]] = params / hidden
        elif found := _RECURRENT.match(name):
            recurrent.add(found[1])

    def cached(layer: dict[str, float]) -> float:
        if keys := layer.get("k_proj"):
            return keys + layer.get("v_proj", keys)
        fused = sum(layer.values()) * 2 * kv_heads / (heads + 2 * kv_heads)
        return layer.get("kv_a_proj_with_mqa", fused)

    layers = [layer for module, layer in outputs.items() if module not in recurrent]
    return sum(map(cached, layers)) if layers or recurrent else None
