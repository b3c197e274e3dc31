"""Prompts as token ids of an exact length. A sequence has the same one at every batch size."""

import re
from collections.abc import Callable
from itertools import takewhile
from random import Random
from typing import Protocol

import numpy as np

from energy.backend import RANDOM_PROMPTS

from .text import Texts, prompt_set, requests

Encode = Callable[[str], list[int]]  # with the special tokens that the model expects
# Left to begin by themselves, all answers would take their first steps on the same line breaks.
ANSWER_OPENINGS = (
    *("Well,", "First,", "Here", "Let", "To", "When", "There", "Sure,"),
    *("In", "This", "Start", "Imagine", "It", "A", "Every", "Think"),
)


class TokenPrompts(Protocol):
    name: str  # for the fact `prompt_set`

    def ids(self, sequence: int, length: int) -> list[int]: ...


class NaturalTokens:
    """The end of a text, after a word of the sequence's own, so that no two share a prefix."""

    def __init__(self, encode: Encode, seed: int) -> None:
        self.name, self._encode, self._texts = prompt_set(), encode, Texts(seed)
        self._special = set(encode(""))
        self._opening = list(takewhile(self._special.__contains__, encode("A")))
        words = sorted(set(re.findall(r"\b[A-Za-z]+\b", " ".join(requests()))))
        self.own_tokens = sorted(set(encode(" ".join(words))) - self._special)
        if len(self.own_tokens) < 16:
            raise ValueError("it makes next to no tokens of English text")
        Random(seed).shuffle(self.own_tokens)

    def ids(self, sequence: int, length: int) -> list[int]:
        own: list[int] = []
        rest = sequence
        while not own or rest:
            rest, digit = divmod(rest, len(self.own_tokens))
            own.append(self.own_tokens[digit])
        # What tells it apart must come before the last token, which may not be prefilled.
        start = [*self._opening, *own] if length > len(self._opening) + len(own) else own[:length]
        request = " ".join(self._texts.words(sequence, length))
        text = self._encode(f"{request}\n\n{ANSWER_OPENINGS[sequence % len(ANSWER_OPENINGS)]}")
        text = [token for token in text if token not in self._special]
        return start + text[len(text) - (length - len(start)) :]


class RandomTokens:
    """For random weights, to which text means nothing."""

    name = RANDOM_PROMPTS

    def __init__(self, vocabulary: int, seed: int) -> None:
        self._vocabulary, self._seed = vocabulary, seed

    def ids(self, sequence: int, length: int) -> list[int]:
        random = np.random.default_rng([self._seed, sequence])
        ids: list[int] = random.integers(self._vocabulary, size=length).tolist()
        return ids
