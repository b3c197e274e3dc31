"""The prompts of every engine: natural, of the exact length, and each sequence's own."""

import re
from itertools import pairwise
from os.path import commonprefix

import pytest

from energy.settings import Settings
from energy_backends.engines.prompts.text import CLOSINGS, Texts, _kinds, requests
from energy_backends.engines.prompts.tokens import NaturalTokens

START, END = 0, 1
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Words:
    """A tokenizer with a token for each word, which it puts between two special ones."""

    def __init__(self):
        self.ids = {"<s>": START, "</s>": END}

    def encode(self, text):
        return [START, *(self.ids.setdefault(w, len(self.ids)) for w in text.split()), END]

    def decode(self, ids):
        words = list(self.ids)
        return " ".join(words[one] for one in ids)


@pytest.mark.parametrize("length", [1, 2, 3, 32, 700])
def test_1024_prompts_have_the_length_and_part_at_their_first_word(length):
    prompts = NaturalTokens(Words().encode, seed=0)
    rows = [prompts.ids(sequence, length) for sequence in range(1024)]
    assert {len(row) for row in rows} == {length}
    opening = [START] if length > 2 else []
    assert len({row[len(opening)] for row in rows}) == 1024
    assert all(row[: len(opening)] == opening and END not in row for row in rows)


def test_prompts_differ_past_the_number_of_words():
    prompts = NaturalTokens(lambda text: list(text.encode()), seed=0)  # 52 letters
    assert len({tuple(prompts.ids(sequence, 4)) for sequence in range(3000)}) == 3000


def test_a_prompt_is_the_end_of_a_request_and_then_asks_for_a_long_answer():
    words = Words()
    prompts = NaturalTokens(words.encode, seed=3)
    texts = [words.decode(prompts.ids(sequence, 20)[2:]) for sequence in range(1024)]
    texts, openings = zip(*(text.rsplit(" ", 1) for text in texts), strict=True)
    assert len(set(texts)) == 1024  # and not only by their first words
    assert len(set(openings[:8])) == 8  # of the answers
    asked = [re.sub("|".join(map(re.escape, CLOSINGS)), "", text).strip() for text in texts]
    ends = [next(r for r in requests() if r.endswith(text)) for text in asked[:128]]
    assert len(set(ends)) == 128


def test_a_batch_of_8_has_a_request_of_every_kind():
    texts = [" ".join(Texts(seed=4).words(sequence, 20)) for sequence in range(8)]
    for kind in _kinds():
        assert sum(" ".join(one.split()[-8:]) in text for one in kind for text in texts) == 1


def test_the_seed_alone_decides():
    first, again, other = ([Texts(seed).words(n, 200) for n in range(8)] for seed in (1, 1, 2))
    assert first == again and not any(words in first for words in other)


@pytest.mark.slow
def test_a_hub_models_prompts_come_from_its_own_tokenizer():
    from transformers import AutoTokenizer

    from energy_backends.engines.prompts.tokenizer import prompts_for

    prompts = prompts_for(Settings(model=SMOL), 49152)
    rows = [prompts.ids(sequence, 64) for sequence in range(1024)]
    assert {len(row) for row in rows} == {64} and len({row[0] for row in rows}) == 1024
    assert AutoTokenizer.from_pretrained(SMOL).decode(rows[0]).split("\n")[0].endswith(CLOSINGS)


def test_a_server_gets_texts_of_the_exact_length_with_no_word_in_a_cache(simulate):
    def counts(prompt, reasoning, rest):
        return {"prompt_tokens": prompt, "completion_tokens": rest}

    simulate({"counts": counts}, 40, prompt_tokens=30)
    sent = [body["prompt"].split() for body in simulate.server.bodies if body["max_tokens"] > 1]
    assert len(sent) > 80 and {len(words) + 1 for words in sent} == {30}
    assert not any(commonprefix(pair) for pair in pairwise(sorted(sent)))  # noqa: RUF071
    assert len({" ".join(words[1:]) for words in sent[1:41]}) == 40
    assert all(" ".join(words).endswith(CLOSINGS) for words in sent)
