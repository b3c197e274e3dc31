"""Checkpoints of any size that hold only their headers."""

import json
import math
import struct
from pathlib import Path

_BYTES = {"F32": 4, "I32": 4, "U32": 4, "BF16": 2, "F16": 2, "F8_E4M3": 1, "U8": 1}


def write_headers(folder, config, tensors):
    """`tensors` has each one's type and then its shape."""
    header, end = {}, 0
    for name, (kind, *shape) in tensors.items():
        start, end = end, end + _BYTES[kind] * math.prod(shape)
        header[name] = {"dtype": kind, "shape": shape, "data_offsets": [start, end]}
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "config.json").write_text(json.dumps(config))
    text = json.dumps(header).encode()
    Path(folder, "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text)
    return str(folder)


def _minimax():
    """The shape of MiniMax-M2.5: 62 layers with 256 experts each, in fp8."""
    config = {"model_type": "minimax_m2", "hidden_size": 3072, "num_hidden_layers": 62}
    config |= {"num_local_experts": 256, "num_experts_per_tok": 8}
    config["quantization_config"] = {"quant_method": "fp8"}
    rows = {"q": 6144, "k": 1024, "v": 1024, "o": 6144}
    layer = {f"self_attn.{name}_proj": count for name, count in rows.items()}
    layer |= {f"block_sparse_moe.experts.{n}.w{w}": 1536 for n in range(256) for w in (1, 2, 3)}
    tensors = {
        f"{name}.weight": ("BF16", 200064, 3072) for name in ("model.embed_tokens", "lm_head")
    }
    for number in range(62):
        for name, count in layer.items():
            tensors[f"model.layers.{number}.{name}.weight"] = "F8_E4M3", count, 3072
        tensors[f"model.layers.{number}.self_attn.k_proj.weight_scale_inv"] = "F32", 8, 24
    return config, tensors


MINIMAX = _minimax()
