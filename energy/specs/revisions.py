"""NAME@REVISION: a hub model at a branch, a tag or a commit."""

import os
import re

from energy.errors import UsageError

_PINNED = re.compile(r"([^@]+)@(\w[\w./-]*)(?<!\.gguf)", re.IGNORECASE)


def split_revision(model: str) -> tuple[str, str | None]:
    """A path may hold an @ of its own."""
    pinned = _PINNED.fullmatch(model)
    return (pinned[1], pinned[2]) if pinned and not _is_path(model) else (model, None)


def with_revision(name: str, revision: str | None) -> str:
    return f"{name}@{revision}" if revision else name


def hub_revision(model: str) -> tuple[str, str | None]:
    """As `split_revision`, for a model that is to be read."""
    name, revision = split_revision(model)
    if revision and _is_path(name):
        raise UsageError(
            f"{name} is a file or folder, and only a model on Hugging Face has revisions.",
            f"Leave @{revision} out, or give the model's name there.",
        )
    return name, revision


def _is_path(model: str) -> bool:
    path = os.path.expanduser(model)  # noqa: PTH111 (never raises)
    return model.lower().endswith(".gguf") or os.path.lexists(path)
