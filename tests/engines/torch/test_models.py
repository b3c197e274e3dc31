"""Models with experts, recurrent layers or a vision tower, and their prompts."""

from pathlib import Path

import pytest
import torch
import transformers

import energy
from energy.errors import EnergyError
from energy.specs.models import model_size
from energy_backends.engines.prompts.text import CLOSINGS, prompt_set, requests
from fakes.gguf_model import write_tiny_folder

EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 1}
LINEAR = {"linear_key_head_dim": 16, "linear_value_head_dim": 16, "head_dim": 16}
LINEAR |= {"linear_num_key_heads": 2, "linear_num_value_heads": 2}
QUICK = {"batch": 1, "repeats": 1, "window": 0.01, "meter": "none", "new_tokens": 2}


@pytest.mark.parametrize(
    ("kind", "changes", "skipped"),
    [
        ("granitemoe", EXPERTS, 2 * 3 * (3 * 64 * 96)),
        ("minimax_m2", EXPERTS | {"head_dim": 16}, 2 * 3 * (3 * 64 * 96)),
        ("phi3", {}, 0),
        ("qwen3_5_text", LINEAR | {"layer_types": ["linear_attention", "full_attention"]}, 0),
    ],
)
def test_the_headers_give_what_the_loaded_model_has(checkpoint, start, kind, changes, skipped):
    source = checkpoint(kind, **changes)
    columns, size = start(source).description.columns, model_size(source)
    assert round(1e9 * (columns["params_b"] - columns["active_params_b"])) == skipped
    assert size.params - size.active_params == skipped
    assert size.params == pytest.approx(1e9 * columns["params_b"], abs=8)  # a router's buffers
    assert 4 * size.kv_values_per_token == columns["kv_bytes_per_token"]


@pytest.mark.parametrize(
    ("kind", "text", "vision"),
    [("mistral3", "mistral", "pixtral"), ("gemma3", "gemma3_text", "siglip_vision_model")],
)
def test_a_vision_tower_is_loaded_but_not_counted(checkpoint, start, kind, text, vision):
    alone = checkpoint(text, head_dim=16, tie_word_embeddings=True)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "head_dim": 16}
    sizes |= {"num_attention_heads": 2, "image_size": 32, "patch_size": 8}
    config = transformers.AutoConfig.for_model(
        kind,
        text_config=transformers.AutoConfig.from_pretrained(alone),
        vision_config=transformers.AutoConfig.for_model(vision, **sizes),
        mm_tokens_per_image=4,
    )
    transformers.AutoModelForImageTextToText.from_config(config).save_pretrained("seeing")
    engine, expected = start("seeing"), start(alone, mode="plain").description.columns
    for name in ("params_b", "active_params_b", "weight_bytes", "kv_bytes_per_token"):
        assert engine.description.columns[name] == expected[name]
    assert model_size("seeing").params == round(1e9 * expected["params_b"])
    with engine.holding(2) as loop:
        loop.run(7)


@pytest.fixture
def speaking():
    return str(write_tiny_folder(Path("speaking"), " ".join([*requests(), *CLOSINGS]).split()))


def test_a_trained_model_reads_text_and_the_run_says_which(start, speaking):
    engine = start(speaking, prompt_tokens=24)
    assert engine.description.facts["prompt_set"] == prompt_set()
    ids = engine.loop.work._text.prompts(range(3), torch.device("cpu"))
    texts = transformers.AutoTokenizer.from_pretrained(speaking).batch_decode(ids)
    assert ids.shape == (3, 24) and all(text.split("\n")[0].endswith(CLOSINGS) for text in texts)


@pytest.mark.parametrize(("kind", "changes"), [("llama", {}), ("mixtral", EXPERTS)])
def test_without_a_tokenizer_only_experts_are_flagged(checkpoint, start, caplog, kind, changes):
    description = start(checkpoint(kind, **changes)).description
    assert description.facts["prompt_set"] == "random" and "no tokenizer" in caplog.text
    assert ("random_prompts" in description.flags) == bool(changes)


def test_runs_on_random_tokens_and_on_text_are_neither_joined_nor_pooled(speaking, cli):
    energy.run("cpu", model=speaking, out="text", **QUICK)
    Path(speaking, "tokenizer.json").unlink()
    with pytest.raises(EnergyError, match=r"begun with the prompts 'chat-\w+', but here.*random"):
        energy.run(resume="text", model=speaking, repeats=2)
    energy.run("cpu", model=speaking, out="random", **QUICK)
    table = cli("table", "text", "random", "--value", "tokens_per_s")
    rows = [line.split()[0] for line in table.stdout.splitlines() if line]
    assert {prompt_set(), "random"} <= set(rows)
