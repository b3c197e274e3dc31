"""Sizes from the headers of safetensors files, for families that no list here names."""

import json
import math
import struct
from pathlib import Path

import pytest
from pytest import approx

from energy.errors import EnergyError
from energy.specs.gguf import open_gguf
from energy.specs.models import model_size
from energy.specs.shapes import random_config
from fakes.gguf_model import write_tiny
from fakes.safetensors_headers import MINIMAX, write_headers

SMALL = {"model_type": "unheard_of", "hidden_size": 64, "num_hidden_layers": 2}
K_PROJ = "model.layers.0.self_attn.k_proj"


def test_minimax_has_its_published_230_billion_of_which_10_are_active():
    size = model_size(write_headers("m", *MINIMAX))
    assert size.params == approx(230e9, rel=0.01) and 10e9 < size.active_params < 11.1e9
    assert size.stored_bytes == approx(230e9, rel=0.01)
    assert (size.bits, size.kv_values_per_token) == (8, 62 * 2 * 8 * 128)


@pytest.mark.parametrize(
    ("scheme", "tensors"),
    [
        (
            {"quantization_config": {"quant_method": "awq", "bits": 4}},
            {"qweight": ("I32", 64, 4), "qzeros": ("I32", 1, 4), "scales": ("F16", 1, 32)},
        ),
        (
            {"quantization_config": {"config_groups": {"g": {"weights": {"num_bits": 4}}}}},
            {"weight_packed": ("I32", 32, 8), "weight_scale": ("BF16", 32, 1)},
        ),
        (
            {"quantization_config": {"quant_method": "modelopt", "quant_algo": "NVFP4"}},
            {"weight": ("U8", 32, 32), "weight_scale": ("F8_E4M3", 32, 4)},
        ),
        (
            {"quantization": {"bits": 4, K_PROJ: {"bits": 8}}},
            {"weight": ("U32", 32, 16), "scales": ("F16", 32, 1), "biases": ("F16", 32, 1)},
        ),
    ],
)
def test_packed_weights_count_as_they_would_unpacked(scheme, tensors):
    named = {f"{K_PROJ}.{name}": tensor for name, tensor in tensors.items()}
    assert model_size(write_headers("m", SMALL | scheme, named)).params == 32 * 64


def test_packing_that_the_config_does_not_explain_is_refused():
    with pytest.raises(EnergyError, match=r"how .*qweight is packed.*--params"):
        model_size(write_headers("m", SMALL, {f"{K_PROJ}.qweight": ("I32", 64, 4)}))


def test_only_what_text_passes_through_counts():
    text = ["model.embed_tokens", "model.layers.1.mlp.up_proj"]
    rest = ["vision_tower.layers.0.k_proj", "model.visual.merger", "multi_modal_projector.linear"]
    rest += ["model.audio_tower.x", "mtp.fc", "model.layers.2.eh_proj", "lm_head"]
    tensors = {f"{name}.weight": ("BF16", 10, 64) for name in text + rest}
    size = model_size(write_headers("m", SMALL | {"tie_word_embeddings": True}, tensors))
    assert (size.params, size.active_params, size.stored_bytes) == (1280, 1280, 2560)


def test_a_table_that_is_only_looked_up_is_not_active():
    tensors = {"model.embed_tokens_per_layer.weight": ("BF16", 90, 64), K_PROJ: ("BF16", 10, 64)}
    size = model_size(write_headers("m", SMALL, tensors))
    assert (size.params, size.active_params) == (6400, 640)


def test_a_config_by_another_name_is_not_held_to_the_weights_beside_it():
    write_headers("m", SMALL, {K_PROJ: ("BF16", 10, 64)})
    Path("m/other.json").write_text(json.dumps(random_config("random:llama-3.1-8b")))
    assert model_size("m/other.json").params == approx(8.03e9, rel=0.001)


def test_a_cut_file_is_explained(cli):
    folder = write_headers("m", SMALL, {})
    Path(folder, "model.safetensors").write_bytes(struct.pack("<Q", 500) + b"{")
    done = cli("roofline", "--bandwidth", 100, "--model", folder)
    assert (done.returncode, "truncated" in done.stderr) == (1, True)


def test_a_gguf_files_vision_tower_is_not_counted():
    plain = open_gguf(str(write_tiny("plain.gguf")))
    seeing = open_gguf(str(write_tiny("seeing.gguf", more={"v.blk.0.attn_k.weight": (64, 64)})))
    assert (seeing.params, seeing.weight_bytes) == (plain.params, plain.weight_bytes)


@pytest.mark.slow
def test_headers_are_read_before_anything_else_has_used_the_hub(cli_process):
    done = cli_process("roofline", "--device", "B200", "--model", write_headers("m", *MINIMAX))
    assert done.returncode == 0, done.stderr


def test_the_roofline_reads_the_real_bytes(cli):
    folder = write_headers("m", *MINIMAX)
    found = json.loads(
        cli("roofline", "--bandwidth", 100, "--model", folder, "--format", "json").stdout
    )
    widths = {"BF16": 2, "F32": 4, "F8_E4M3": 1}
    stored = sum(widths[kind] * math.prod(shape) for kind, *shape in MINIMAX[1].values())
    assert found["weight_bytes"] == stored and "weight_bytes" not in found["assumed"]
