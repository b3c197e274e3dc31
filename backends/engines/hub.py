"""Finding and fetching a model in the hub's format, and refusing a context that is too long."""

import re
from pathlib import Path

from huggingface_hub import snapshot_download

from energy.errors import EnergyError, UsageError
from energy.settings import Settings
from energy.specs.downloads import announce_download
from energy.specs.hub_errors import fetching
from energy.specs.revisions import hub_revision, split_revision
from energy.specs.shapes import random_config

_NAME = re.compile(r"\w[\w.-]*(/[\w.-]+)?")
WEIGHTS = "model*.safetensors"
_OLDER_WEIGHTS = "pytorch_model*.bin"
_CONFIG_AND_TOKENIZER = ("*.json", "*.jinja", "*.model", "*.tiktoken", "merges.txt", "vocab.txt")


def locate(model: str) -> tuple[str, str | None]:
    """The model's folder or its name on the hub, and the revision that is asked for."""
    name, revision = hub_revision(model)
    folder = Path(name).expanduser()
    if name.lower().endswith(".gguf"):
        raise UsageError("Only llama.cpp runs a GGUF file.", "Use `--engine llama.cpp`.")
    if folder.is_dir() and (folder / "config.json").is_file():
        return str(folder), None
    if folder.exists() or not _NAME.fullmatch(name):
        raise EnergyError(
            f"{model} is neither a hub name nor a folder with a config.json.",
            "Give a name on Hugging Face, such as Qwen/Qwen2.5-1.5B-Instruct or NAME@REVISION, "
            "a model's folder, or a GGUF file.",
        )
    return name, revision


def announce(model: str | None) -> None:
    """Say what loading this model will download, if anything."""
    if model and _is_on_hub(model):
        announce_download(model, [WEIGHTS], [_OLDER_WEIGHTS])


def _is_on_hub(model: str) -> bool:
    return not random_config(model) and not Path(locate(model)[0]).is_dir()


def fetch(settings: Settings) -> None:
    """Download what torch, MLX or vLLM needs of a hub model, so that it loads with no network."""
    model = settings.model
    if not model or not _is_on_hub(model):
        return
    announce(model)
    for weights in (WEIGHTS, _OLDER_WEIGHTS):  # many repositories hold both
        if any(download(model, settings.trust_remote_code, weights).glob(weights)):
            return
    raise EnergyError(
        f"{model} has no weights in files named {WEIGHTS} or {_OLDER_WEIGHTS}.",
        "Choose another repository of this model.",
    )


def download(model: str, with_code: bool, *weights: str) -> Path:
    """The cache's folder of a hub model, with its configuration, its tokenizer and these files."""
    name, revision = split_revision(model)
    files = [*weights, *_CONFIG_AND_TOKENIZER, *(["*.py"] if with_code else [])]
    with fetching(model):
        return Path(snapshot_download(name, revision=revision, allow_patterns=files))


def check_context(model: str, limit: int | None, tokens: int) -> None:
    if limit and tokens > limit:
        raise UsageError(
            f"The prompt and new tokens come to {tokens:,}, but {model} takes at most {limit:,}.",
            "Lower --prompt-tokens or --new-tokens.",
        )
