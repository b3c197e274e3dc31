"""Well-known model shapes, for `--model random:NAME`. The sizes are those of their config.json."""

from typing import Any

from energy.errors import UsageError

PREFIX = "random:"
_KEYS = (
    *("model_type", "hidden_size", "intermediate_size", "num_hidden_layers"),
    *("num_attention_heads", "num_key_value_heads", "vocab_size", "max_position_embeddings"),
    *("rope_theta", "tie_word_embeddings"),
)
_SHAPES = {
    # Untied, because a tiny tied model repeats one token, which would hide faults.
    "tiny": ("llama", 64, 128, 2, 4, 2, 512, 2048, 1e4, False),
    "smollm2-135m": ("llama", 576, 1536, 30, 9, 3, 49152, 8192, 1e5, True),
    "qwen2.5-0.5b": ("qwen2", 896, 4864, 24, 14, 2, 151936, 32768, 1e6, True),
    "qwen2.5-1.5b": ("qwen2", 1536, 8960, 28, 12, 2, 151936, 32768, 1e6, True),
    "qwen2.5-7b": ("qwen2", 3584, 18944, 28, 28, 4, 152064, 32768, 1e6, False),
    "llama-3.1-8b": ("llama", 4096, 14336, 32, 32, 8, 128256, 131072, 5e5, False),
    "llama-3.1-70b": ("llama", 8192, 28672, 80, 64, 8, 128256, 131072, 5e5, False),
}


def random_config(model: str) -> dict[str, Any] | None:
    """The config.json of a `random:` model; None for any other model."""
    if not model.startswith(PREFIX):
        return None
    shape = _SHAPES.get(model.removeprefix(PREFIX).lower())
    if shape is None:
        names = ", ".join(PREFIX + name for name in _SHAPES)
        raise UsageError(
            f"There is no model with random weights called {model}.", f"Choose from {names}."
        )
    return dict(zip(_KEYS, shape, strict=True)) | {"rms_norm_eps": 1e-5}
