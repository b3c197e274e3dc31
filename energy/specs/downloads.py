"""Saying what is about to be downloaded from the Hugging Face hub, and how large it is."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

from energy.specs.revisions import split_revision
from energy.words import size

TIMEOUT_S = 10


def announce_download(model: str, *choices: Sequence[str]) -> None:
    """Each choice is a set of file patterns, and the first that the repository has is counted."""
    import huggingface_hub as hub  # slow to import, and most commands never ask

    (name, revision), total = split_revision(model), 0
    with suppress(Exception):  # the download itself says what is wrong, or the cache serves
        info = hub.model_info(name, revision=revision, timeout=TIMEOUT_S)
        files = [file.rfilename for file in info.siblings or ()]
        found = ([f for f in files if any(fnmatchcase(f, p) for p in one)] for one in choices)
        for file in next(filter(None, found)):
            if not hub.try_to_load_from_cache(name, file, revision=info.sha):
                url = hub.hf_hub_url(name, file, revision=info.sha)
                total += hub.get_hf_file_metadata(url, timeout=TIMEOUT_S).size or 0
        if total:
            logging.getLogger("energy").warning(
                f"Downloading {model} ({size(total)}) from Hugging Face "
                f"to {hub.constants.HF_HUB_CACHE}."
            )
