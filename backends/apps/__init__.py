"""The models that Ollama and LM Studio have on this machine. Nothing of theirs is changed."""

from functools import lru_cache
from time import monotonic

from energy.backend import AppModel

from . import lm_studio, ollama

FRESH_S = 5  # a study asks for each of its runs, and a notebook may outlive a download


def models() -> list[AppModel]:
    return _models(monotonic() // FRESH_S)


@lru_cache(maxsize=1)
def _models(_period: float) -> list[AppModel]:
    return [*ollama.models(), *lm_studio.models()]
