"""Saying what is about to be downloaded from the Hugging Face hub, and how large it is."""

import logging
from collections.abc import Sequence
from fnmatch import fnmatchcase

from energy.specs.revisions import split_revision
from energy.words import figure

TIMEOUT_S = 10


def announce_download(model: str, *choices: Sequence[str]) -> None:
    """Each choice is a set of file patterns, and the first that the repository has is counted.

    Nothing is said of files in the cache, nor if the hub does not answer: the download says why.
    """
    import huggingface_hub as hub  # slow to import, and most commands never ask

    name, revision = split_revision(model)
    try:
        info = hub.model_info(name, revision=revision, files_metadata=True, timeout=TIMEOUT_S)
    except Exception:
        return
    sizes = {file.rfilename: file.size for file in info.siblings or ()}
    found = ([f for f in sizes if any(fnmatchcase(f, p) for p in choice)] for choice in choices)
    wanted: list[str] = next(filter(None, found), [])
    missing = [sizes[f] for f in wanted if not hub.try_to_load_from_cache(name, f, None, info.sha)]
    if missing:
        total = sum(filter(None, missing))
        size = f"{figure(total / 1e9)} GB" if total >= 1e9 else f"{figure(total / 1e6)} MB"
        logging.getLogger("energy").warning(
            "Downloading %s (%s) from Hugging Face to %s.",
            model,
            "size unknown" if None in missing else size,
            hub.constants.HF_HUB_CACHE,
        )
