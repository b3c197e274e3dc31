"""Models for real servers to serve: tiny random ones, and any Llama-type folder as GGUF."""

import json
from pathlib import Path

import gguf
import numpy as np
import safetensors.numpy
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from energy.specs.shapes import random_config

END = "<|endoftext|>"


def write_tiny_folder(folder, words):
    """A transformers folder with random weights, whose tokenizer has a token for each word."""
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=[END],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([f"{word} {word}" for word in words], trainer)
    tokenizer.save(str(folder / "tokenizer.json"))
    about = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": END}
    (folder / "tokenizer_config.json").write_text(json.dumps(about))

    vocabulary = tokenizer.get_vocab_size()
    config = random_config("random:tiny") | {
        "vocab_size": vocabulary,
        "bos_token_id": 0,
        "eos_token_id": 0,
    }
    (folder / "config.json").write_text(json.dumps(config))

    rng = np.random.default_rng(0)
    weights = {
        name: np.ones(shape, "f4") if len(shape) == 1 else rng.normal(0, 0.3, shape).astype("f4")
        for name, shape in _shapes(config).items()
    }
    # Servers hold back or reject bytes that are not UTF-8, so this model only ever says words.
    is_word = np.isin([tokenizer.decode([i]) for i in range(vocabulary)], [f" {w}" for w in words])
    weights["lm_head.weight"][~is_word] = 0
    safetensors.numpy.save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


def write_gguf(folder, path):
    """Convert a Llama-type model with a GPT-2 style tokenizer, such as SmolLM2, to F32 GGUF."""
    folder = Path(folder)
    config = json.loads((folder / "config.json").read_text())
    if config["model_type"] != "llama" or config.get("rope_scaling"):
        raise ValueError("Only plain Llama-type models can be written.")
    heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_rope_dimension_count(config["hidden_size"] // heads)
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    _add_tokenizer(writer, folder, config)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weight in _weights(folder):
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # transformers rotates the two halves of a head; llama.cpp rotates adjacent pairs.
            halves = weight.reshape(heads if "q_proj" in name else kv_heads, 2, -1, weight.shape[1])
            weight = halves.swapaxes(1, 2).reshape(weight.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), weight)
    return _finish(writer, path)


def write_tiny(
    path,
    architecture="llama",
    seed=0,
    fields=(),
    any_byte=False,
    vocabulary=0,
    more=(),
    title="Tiny",
    **writing,
):
    """Two random layers, 64 wide. `fields` are whole numbers, such as `expert_count`.

    `more` gives the shapes of further tensors.
    """
    fields = {"context_length": 2048, "embedding_length": 64, "block_count": 2} | dict(fields)
    shapes = {"attn_norm.weight": (64,)}
    if architecture == "mamba":
        fields |= {"feed_forward_length": 0, "attention.head_count": 0, "ssm.conv_kernel": 4}
        fields |= {"ssm.inner_size": 128, "ssm.state_size": 16, "ssm.time_step_rank": 4}
        shapes |= {"ssm_in.weight": (256, 64), "ssm_out.weight": (64, 128), "ssm_a": (128, 16)}
        shapes |= {"ssm_conv1d.weight": (128, 4), "ssm_conv1d.bias": (128,), "ssm_d": (128,)}
        shapes |= {"ssm_x.weight": (36, 128), "ssm_dt.weight": (128, 4), "ssm_dt.bias": (128,)}
    else:
        fields |= {"feed_forward_length": 128, "attention.head_count": 4}
        fields |= {"attention.head_count_kv": 2}
        count = fields.get("expert_count")
        experts, suffix = ((count,), "_exps") if count else ((), "")
        layer = {"attn_q": (64, 64), "attn_k": (32, 64), "attn_v": (32, 64), "ffn_norm": (64,)}
        layer |= {"attn_output": (64, 64), f"ffn_down{suffix}": (*experts, 64, 128)}
        layer |= {f"ffn_{name}{suffix}": (*experts, 128, 64) for name in ("gate", "up")}
        if count:
            layer["ffn_gate_inp"] = (count, 64)
        if architecture == "gemma2":
            layer |= {"post_attention_norm": (64,), "post_ffw_norm": (64,)}
        shapes |= {f"{name}.weight": shape for name, shape in layer.items()}
    layers = [shapes, shapes]
    if architecture == "qwen35":
        fields |= {"ssm.conv_kernel": 4, "ssm.inner_size": 128, "ssm.state_size": 32}
        fields |= {"ssm.time_step_rank": 4, "ssm.group_count": 2, "full_attention_interval": 2}
        layers = _gated_delta_net_and_attention(shapes)
    shapes = {f"blk.{n}.{name}": shape for n in range(2) for name, shape in layers[n].items()}
    tokens = [END, *sorted(pre_tokenizers.ByteLevel.alphabet()), "ab"]
    tokens += [f"w{number}" for number in range(len(tokens), vocabulary)]
    shapes |= dict(more)
    shapes |= {"token_embd.weight": (len(tokens), 64), "output_norm.weight": (64,)}
    if architecture != "gemma2":
        shapes["output.weight"] = (len(tokens), 64)

    writer = gguf.GGUFWriter(path, architecture, **writing)
    writer.add_name(title)
    writer.add_layer_norm_rms_eps(1e-5)
    for key, value in fields.items():
        writer.add_uint32(f"{architecture}.{key}", value)
    if architecture == "qwen35":
        writer.add_rope_dimension_sections([3, 3, 2, 0])
    _add_vocabulary(writer, tokens, {END}, ["a b"], 0, 0)
    rng = np.random.default_rng(seed)
    for name, shape in shapes.items():
        weight = np.ones(shape, "f4") if "norm" in name else rng.normal(0, 0.3, shape).astype("f4")
        if name == "output.weight" and not any_byte:  # some servers fail text that is not UTF-8
            weight[[not token.isascii() for token in tokens]] = 0
        writer.add_tensor(name, -abs(weight) if name.endswith("ssm_a") else weight)
    return _finish(writer, path)


def _gated_delta_net_and_attention(attention):
    attention = attention | {"post_attention_norm.weight": (64,)}
    del attention["ffn_norm.weight"]
    linear = {name: shape for name, shape in attention.items() if "ffn" in name or "norm" in name}
    linear |= {"attn_qkv.weight": (256, 64), "attn_gate.weight": (128, 64), "ssm_a": (4,)}
    linear |= {"ssm_conv1d.weight": (256, 4), "ssm_dt.bias": (4,), "ssm_norm.weight": (32,)}
    linear |= {"ssm_beta.weight": (4, 64), "ssm_alpha.weight": (4, 64), "ssm_out.weight": (64, 128)}
    gated = {"attn_q.weight": (128, 64), "attn_q_norm.weight": (16,), "attn_k_norm.weight": (16,)}
    return [linear, attention | gated]


def _finish(writer, path):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _shapes(config):
    width, inner = config["hidden_size"], config["intermediate_size"]
    kv_width = width * config["num_key_value_heads"] // config["num_attention_heads"]
    layer = {
        "input_layernorm": (width,),
        "post_attention_layernorm": (width,),
        "self_attn.q_proj": (width, width),
        "self_attn.k_proj": (kv_width, width),
        "self_attn.v_proj": (kv_width, width),
        "self_attn.o_proj": (width, width),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
    }
    return {
        "model.embed_tokens.weight": (config["vocab_size"], width),
        "model.norm.weight": (width,),
        "lm_head.weight": (config["vocab_size"], width),
    } | {
        f"model.layers.{number}.{name}.weight": shape
        for number in range(config["num_hidden_layers"])
        for name, shape in layer.items()
    }


def _weights(folder):
    for file in sorted(folder.glob("*.safetensors")):
        for name, tensor in sorted(safetensors.deserialize(file.read_bytes())):
            if tensor["dtype"] == "BF16":  # the upper half of a float32; numpy has no such type
                values = (np.frombuffer(tensor["data"], "<u2").astype("<u4") << 16).view("<f4")
            else:
                values = np.frombuffer(
                    tensor["data"], {"F32": "<f4", "F16": "<f2"}[tensor["dtype"]]
                )
            yield name, values.astype("f4").reshape(tensor["shape"])


def _add_tokenizer(writer, folder, config):
    stored = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
    special = {token["content"] for token in stored["added_tokens"] if token["special"]}
    tokens = sorted(stored["model"]["vocab"], key=stored["model"]["vocab"].get)
    merges = [m if isinstance(m, str) else " ".join(m) for m in stored["model"]["merges"]]
    _add_vocabulary(writer, tokens, special, merges, config["bos_token_id"], config["eos_token_id"])


def _add_vocabulary(writer, tokens, special, merges, bos, eos):
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges(merges)
    writer.add_bos_token_id(bos)
    writer.add_eos_token_id(eos)
    writer.add_add_bos_token(False)
