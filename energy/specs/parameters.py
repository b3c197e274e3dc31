"""Which of a model's tensors text passes through, and how much of them one token uses."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

_EXPERTS = ("num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts")
_CHOSEN = (
    *("num_experts_per_tok", "num_experts_per_token", "top_k_experts"),
    *("moe_topk", "moe_top_k", "moe_k", "experts_per_token", "n_activated_experts"),
    *("num_selected_experts", "moe_num_active_primary_experts"),
)
# Encoders of images and sound, and the layers that draft tokens for speculative decoding.
_BESIDE_THE_TEXT = re.compile(
    r"(^|\.)((embed_)?(vision|visual|audio|image|speech)(_\w+)?|\w*projector\w*|connector"
    r"|patch_merger|mlp1|mtp(_\w+)?)\.|^(v|a|mm)\."
)
_LAYER = re.compile(r"(?:^|\.)(?:layers|blk)\.(\d+)\.")
_IN_EXPERTS = re.compile(r"\.(experts|switch_mlp)\.|_exps\b")
_LOOKED_UP = re.compile(r"embed_tokens_per_layer|per_layer_token_embd")  # a token reads one row


class Weight(NamedTuple):
    name: str
    shape: Sequence[int]
    params: int  # more than its shape holds, if it is packed


def config_number(config: Mapping[str, Any], *names: str) -> int | None:
    """The first of these counts that the config has. A multimodal one nests them."""
    parts = (config.get("text_config") or {}, config, config.get("ffn_config") or {})
    values = (part.get(name) for part in parts for name in names)
    values = (max(value, default=0) if isinstance(value, list) else value for value in values)
    return next((value for value in values if isinstance(value, int) and value > 0), None)


def expert_count(config: Mapping[str, Any]) -> int:
    """The experts among which a layer chooses; 0 in a dense model."""
    return config_number(config, *_EXPERTS) or 0


def is_for_text(name: str, config: Mapping[str, Any]) -> bool:
    """Layers past the config's number are there for speculative decoding."""
    layer, layers = _LAYER.search(name), config_number(config, "num_hidden_layers")
    return not _BESIDE_THE_TEXT.search(name) and not (layer and layers and int(layer[1]) >= layers)


def count_params(config: Mapping[str, Any], weights: Iterable[Weight]) -> tuple[int, int | None]:
    """The language model's parameters, and those of them that a token uses, if that can be told."""
    weights = [weight for weight in weights if is_for_text(weight.name, config)]
    total, experts = sum(weight.params for weight in weights), expert_count(config)
    in_experts = sum(
        params
        for name, shape, params in weights
        if _IN_EXPERTS.search(name) or (len(shape) > 2 and shape[0] == experts > 1 < shape[1])
    )
    looked_up = sum(weight.params for weight in weights if _LOOKED_UP.search(weight.name))
    return total, active_params(config, total - looked_up, in_experts)


def active_params(config: Mapping[str, Any], total: int, in_experts: int) -> int | None:
    """`total`, less the experts that a token skips. None where their share cannot be told."""
    experts, chosen = expert_count(config), config_number(config, *_CHOSEN)
    if experts and chosen and in_experts:
        return total - in_experts * (experts - chosen) // experts
    return None if experts > 1 or (in_experts and not experts) else total
