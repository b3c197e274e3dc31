"""`--model NAME@REVISION`, from a cache in which main is another model."""

import json
from pathlib import Path

import pytest
import torch

import energy
from energy.settings import Settings
from energy.store.folder import read_manifest
from energy_backends.engines.torch import model

OLD, MAIN = "a" * 40, "b" * 40
QUICK = {"window": 0.01, "new_tokens": 2, "prompt_tokens": 4, "batch": 1, "meter": "none"}
CODE = """
from transformers import LlamaConfig, LlamaForCausalLM

class Config(LlamaConfig):
    model_type = "own"

class Model(LlamaForCausalLM):
    config_class, commit = Config, "{}"
"""


@pytest.mark.slow
def test_a_run_is_repeated_with_the_revision_that_it_recorded(checkpoint, in_hub_cache):
    in_hub_cache(checkpoint("llama", num_hidden_layers=1), OLD, "refs/pr/1")
    in_hub_cache(checkpoint("llama", num_hidden_layers=2), MAIN, "main")
    runs = {"main": "org/model", "first": "org/model@refs/pr/1", "again": f"org/model@{OLD}"}
    rows = {
        out: energy.run("cpu", model=name, mode="plain", repeats=1, out=out, **QUICK).iloc[0]
        for out, name in runs.items()
    }
    assert [read_manifest(Path(out)).facts["model_revision"] for out in runs] == [MAIN, OLD, OLD]
    assert rows["main"].weight_bytes > rows["first"].weight_bytes == rows["again"].weight_bytes
    assert {row.model for row in rows.values()} == {"org/model"}
    assert rows["main"].setup != rows["first"].setup == rows["again"].setup
    assert list(energy.run(resume="first", repeats=2)["repeats"]) == [2]


@pytest.mark.slow
def test_a_models_own_code_is_that_of_its_revision(checkpoint, in_hub_cache, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(Path.cwd()))
    monkeypatch.syspath_prepend(Path.cwd())
    own = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    for commit, ref in ((OLD, "v1"), (MAIN, "main")):
        config = Path(checkpoint("llama"), "config.json")
        changes = {"model_type": "own", "auto_map": own}
        config.write_text(json.dumps(json.loads(config.read_text()) | changes))
        config.with_name("own.py").write_text(CODE.format(commit))
        in_hub_cache(config.parent, commit, ref)
    settings = Settings(model="org/model@v1", trust_remote_code=True, prompt_tokens=4, new_tokens=4)
    info = model.read_model_info(settings)
    loaded = model.load_model(info, torch.device("cpu"), torch.float32, settings)
    assert loaded.commit == OLD
