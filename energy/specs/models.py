"""A model's size without loading it: from its checkpoint's headers, or a bare config.json."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from energy.errors import EnergyError, first_line
from energy.specs import checkpoint
from energy.specs.hub_errors import fetching
from energy.specs.parameters import active_params, count_params, expert_count
from energy.specs.revisions import hub_revision
from energy.specs.shapes import random_config

Config = dict[str, Any]

# Without headers, only these are counted: a guess at another family would look just as exact.
_TIED = {"gemma", "gemma2", "gemma3_text", "smollm3"}
FAMILIES = _TIED | {
    *("llama", "mistral", "qwen2", "qwen3", "phi3", "olmo2", "granite"),
    *("mixtral", "qwen2_moe", "qwen3_moe", "olmoe", "gpt_oss", "deepseek_v2", "deepseek_v3"),
}
_BY_HAND = "Give its size with --params (billions) and --bits instead."
_BITS = re.compile(r"(?:float|fp|bf|f|int|i?q|w)(\d{1,2})(?!\d)|(?<![\d.])(\d{1,2})[- ]?bit")


@dataclass(frozen=True)
class ModelSize:
    params: float
    active_params: float | None  # less the experts that a token skips
    bits: float | None  # of a stored weight
    kv_values_per_token: float | None
    stored_bytes: int | None = None  # where a checkpoint's headers tell


def precision_bits(precision: str) -> float | None:
    """The nominal width of a format such as bf16, Q4_0 or 4-bit, without its scale factors."""
    match = _BITS.search(precision.lower())
    return float(match[1] or match[2]) or None if match else None


def model_size(model: str) -> ModelSize:
    """`model` is a hub name, a folder, a config.json or `random:NAME`."""
    shape = random_config(model)
    outer, tensors = (shape, {}) if shape else _read_checkpoint(model)
    try:
        config = outer.get("text_config") or outer
        bits = _stored_bits(config | outer)
        if tensors:
            return _from_headers(checkpoint.text_tensors(tensors, outer), outer, bits)
        if (kind := config.get("model_type")) not in FAMILIES:
            raise EnergyError(
                f"{model} has no safetensors files, and its architecture ({kind}) is unknown.",
                f"Give its name on Hugging Face, or a folder with its weights. Or: {_BY_HAND}",
            )
        return _count(config, bits)
    except (KeyError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
        raise EnergyError(f"Cannot size {model} from its files: {reason}.", _BY_HAND) from error


def _read_checkpoint(model: str) -> tuple[Config, dict[str, Any]]:
    try:
        path = Path(model).expanduser()
        if on_hub := not path.exists():
            path = _download(model)
        if path.is_dir():
            path /= "config.json"
        if path.suffix.lower() != ".json":
            raise EnergyError(f"{model} is not a config.json or a folder with one.", _BY_HAND)
        config: Config = json.loads(path.read_bytes())
    except (OSError, ValueError, RuntimeError) as error:
        raise EnergyError(f"Cannot read {model}: {first_line(error)}.", _BY_HAND) from error
    if path.name != "config.json":  # it need not describe the weights beside it
        return config, {}
    return config, checkpoint.read_headers(path.parent, model if on_hub else None)


def _download(model: str) -> Path:
    from huggingface_hub import hf_hub_download  # slow to import, and most commands never ask

    name, revision = hub_revision(model)
    try:
        with fetching(model):
            return Path(hf_hub_download(name, "config.json", revision=revision))
    except EnergyError as error:
        raise EnergyError(error.cause, f"{error.remedy} {_BY_HAND}") from error


def _stored_bits(config: Config) -> float | None:
    if quantised := config.get("quantization") or config.get("quantization_config"):
        loaded = [bits for bits in (4, 8) if quantised.get(f"load_in_{bits}bit")]
        groups = quantised.get("config_groups", {}).values()
        grouped = [(group.get("weights") or {}).get("num_bits") for group in groups]
        bits = quantised.get("bits") or min(filter(None, loaded + grouped), default=None)
        named = f"{quantised.get('quant_algo')} {quantised.get('quant_method')}"
        return float(bits) if bits else precision_bits(named)
    return precision_bits(str(config.get("dtype") or config.get("torch_dtype") or "bf16"))


def _from_headers(tensors: dict[str, Any], config: Config, bits: float | None) -> ModelSize:
    weights = checkpoint.weights_of(tensors, config, bits)
    total, active = count_params(config, weights)
    stored = sum(tensor.data_offsets[1] - tensor.data_offsets[0] for tensor in tensors.values())
    return ModelSize(total, active, bits, checkpoint.kv_values_per_token(weights, config), stored)


def _count(config: Config, bits: float | None) -> ModelSize:
    """Norms and biases are left out: they are under a thousandth of a model."""
    hidden, layers = int(config["hidden_size"]), int(config["num_hidden_layers"])
    attention, cached = _attention(config, hidden)
    tied = config.get("tie_word_embeddings", config["model_type"] in _TIED)
    shared = int(config["vocab_size"]) * hidden * (1 if tied else 2) + layers * attention
    always, in_experts = (hidden * width for width in _feed_forward(config, layers))
    total = shared + always + in_experts
    if (active := active_params(config, total, in_experts)) is None:
        raise KeyError("num_experts_per_tok")
    if min(hidden, layers, attention, cached, active) <= 0 or active > total:
        raise ValueError("its sizes are impossible")
    return ModelSize(float(total), float(active), bits, float(layers * cached))


def _attention(config: Config, hidden: int) -> tuple[int, int]:
    """One layer's parameters, and the values that it caches for each token."""
    heads = int(config["num_attention_heads"])
    if rank := config.get("kv_lora_rank"):  # DeepSeek's latent attention
        rope, rest, value = (int(config[f"{n}_head_dim"]) for n in ("qk_rope", "qk_nope", "v"))
        width, low = heads * (rope + rest), config.get("q_lora_rank")
        queries = low * (hidden + width) if low else hidden * width
        keys = hidden * (rank + rope) + rank * heads * (rest + value)
        return queries + keys + heads * value * hidden, rank + rope
    size = int(config.get("head_dim") or hidden // heads)
    kv_heads = int(config.get("num_key_value_heads") or heads)
    return 2 * hidden * size * (heads + kv_heads), 2 * size * kv_heads


def _feed_forward(config: Config, layers: int) -> tuple[int, int]:
    """All layers' parameters ÷ the hidden size: those that every token uses, and the experts'."""
    dense = 3 * int(config["intermediate_size"])
    if not (experts := expert_count(config)):
        return layers * dense, 0
    expert = 3 * int(config.get("moe_intermediate_size") or config["intermediate_size"])
    always = experts + 3 * int(config.get("shared_expert_intermediate_size") or 0)
    always += expert * int(config.get("n_shared_experts") or 0)
    sparse = layers // int(config.get("decoder_sparse_step") or 1)
    sparse -= int(config.get("first_k_dense_replace") or 0) + len(
        config.get("mlp_only_layers") or ()
    )
    return (layers - sparse) * dense + sparse * always, sparse * experts * expert
