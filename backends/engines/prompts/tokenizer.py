"""Prompts for an engine in this process, from the tokenizer that comes with a model."""

import logging
from functools import partial
from textwrap import shorten

from transformers import AutoTokenizer

from energy.backend import Facts
from energy.settings import Settings
from energy.specs.shapes import random_config

from ..hub import locate
from .tokens import NaturalTokens, RandomTokens, TokenPrompts


def prompts_for(settings: Settings, vocabulary: int) -> TokenPrompts:
    name = settings.model or ""
    if random_config(name):
        return RandomTokens(vocabulary, settings.seed)
    try:
        (source, revision), trusted = locate(name), settings.trust_remote_code
        tokenizer = AutoTokenizer.from_pretrained(
            source, revision=revision, trust_remote_code=trusted
        )
        prompts = NaturalTokens(partial(tokenizer.encode, verbose=False), settings.seed)
        if max(prompts.own_tokens) >= vocabulary:
            raise ValueError("it has tokens that the model lacks")
        return prompts
    except Exception as error:  # each kind of tokenizer fails in its own way
        logging.getLogger("energy").warning(
            "The prompts are random tokens, because the model has no tokenizer that works: %s",
            shorten(str(error), 160),
        )
        return RandomTokens(vocabulary, settings.seed)


def flags_for(settings: Settings, prompts: TokenPrompts, columns: Facts) -> set[str]:
    """What is random in a run. The prompts decide the work only where they choose experts."""
    if random_config(settings.model or ""):
        return {"random_weights"}
    dense = columns["active_params_b"] == columns["params_b"]
    return {"random_prompts"} if isinstance(prompts, RandomTokens) and not dense else set()
