import pytest
import torch
import transformers

from energy.settings import Settings
from energy_backends.engines import probe
from energy_backends.engines.torch import trial
from energy_backends.engines.torch.engine import TorchEngine
from energy_backends.engines.torch.quantised import Quantised
from fakes.torch_models import as_saved

SMALL = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 200,
    "max_position_embeddings": 128,
    "tie_word_embeddings": False,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}


@pytest.fixture(autouse=True)
def _quick_timings(monkeypatch, tmp_path):
    monkeypatch.setattr(trial, "user_cache_path", lambda *_, **__: tmp_path / "cache")
    monkeypatch.setattr(trial, "ROUNDS", 1)
    monkeypatch.setattr(probe, "BUFFER_BYTES", 1 << 20)
    monkeypatch.setattr(probe, "SECONDS", 0.001)


@pytest.fixture
def checkpoint(tmp_path):
    """Saves a small model whose every weight, norms and biases included, matters to its logits."""

    def save(model_type, **changes):
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(model_type, **SMALL | changes)
        model = transformers.AutoModelForCausalLM.from_config(config)
        for weight in model.parameters():
            weight.data += torch.randn_like(weight) * 0.1
        model.save_pretrained(tmp_path / model_type)
        return str(tmp_path / model_type)

    return save


@pytest.fixture
def start():
    engines = []

    def load(model, backend="cpu", **settings):
        settings = {"prompt_tokens": 6, "new_tokens": 7} | settings
        engines.append(engine := TorchEngine(Settings(backend, model=model, **settings)))
        engine.description = engine.load()
        return engine

    yield load
    for engine in engines:
        engine.close()


@pytest.fixture
def dequantised():
    """An ordinary float32 model whose matrices hold the rounded values."""

    def load(source, bits):
        model = as_saved(source)
        for weight in model.parameters():
            if weight.dim() == 2:
                rounded = Quantised(weight.data, bits, weight.device, weight.dtype)
                weight.data = rounded(torch.arange(len(weight)))
        return model

    return load
