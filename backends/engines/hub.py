"""Finding and fetching a model in the hub's format, and refusing a context that is too long."""

import re
from pathlib import Path

from huggingface_hub import snapshot_download

from energy.errors import EnergyError, UsageError
from energy.settings import Settings
from energy.specs.hub_errors import fetching
from energy.specs.shapes import random_config

_NAME = re.compile(r"\w[\w.-]*(/[\w.-]+)?")
WEIGHTS = "model*.safetensors"
_OLDER_WEIGHTS = "pytorch_model*.bin"
_CONFIG_AND_TOKENIZER = ("*.json", "*.jinja", "*.model", "*.tiktoken", "merges.txt", "vocab.txt")


def locate(model: str) -> str:
    """The model's folder, or its name on the hub."""
    folder = Path(model).expanduser()
    if model.lower().endswith(".gguf"):
        raise UsageError("A GGUF file is for llama.cpp.", "Use `--engine llama.cpp`.")
    if folder.is_dir() and (folder / "config.json").is_file():
        return str(folder)
    if folder.exists() or not _NAME.fullmatch(model):
        raise EnergyError(
            f"{model} is neither a hub name nor a folder with a config.json.",
            "Give a name such as Qwen/Qwen2.5-1.5B-Instruct, or the model's folder.",
        )
    return model


def fetch(settings: Settings) -> None:
    """Download what torch, MLX or vLLM needs of a hub model, so that it loads with no network."""
    model = settings.model
    if not model or random_config(model) or Path(locate(model)).is_dir():
        return
    code = ["*.py"] if settings.trust_remote_code else []
    with fetching(model):
        for weights in (WEIGHTS, _OLDER_WEIGHTS):  # many repositories hold both
            files = [weights, *_CONFIG_AND_TOKENIZER, *code]
            if any(Path(snapshot_download(model, allow_patterns=files)).glob(weights)):
                return
    raise EnergyError(f"{model} has no {WEIGHTS} or {_OLDER_WEIGHTS}.", "Choose a copy that has.")


def check_context(model: str, limit: int | None, tokens: int) -> None:
    if limit and tokens > limit:
        raise UsageError(
            f"The prompt and new tokens come to {tokens:,}, but {model} takes at most {limit:,}.",
            "Lower --prompt-tokens or --new-tokens.",
        )
