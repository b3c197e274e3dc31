"""Cutting each text to a server's own count of tokens."""

import asyncio
import re
from types import SimpleNamespace

import pytest

from energy_backends.engines.server.fitted_prompts import FittedPrompts
from energy_backends.engines.server.request import Failure, TooLong


def tokens(text):
    """As uneven as a small vocabulary: a token for an English word, or else for each byte."""
    return len(re.findall(rb" ?[a-z]{1,6}|.", text.encode()))


class Counter:
    def __init__(self, context=10**9, cuts=False):
        self.context, self.cuts, self.asked = context, cuts, []

    async def ask(self, dialect, prompt, new_tokens):
        self.asked.append(count := tokens(prompt))
        if count > self.context and not self.cuts:
            raise TooLong("Too long.", status=400)
        return SimpleNamespace(prompt_tokens=min(count, self.context))


def drawn(server, wanted, batch):
    prompts = FittedPrompts(None, wanted, seed=0)
    asyncio.run(prompts.stock(server, batch))
    return [prompts.draw() for _ in range(batch)]


@pytest.mark.parametrize("wanted", [32, 64, 500])
def test_every_text_has_the_exact_length_after_a_few_requests(wanted):
    server = Counter()
    assert {tokens(text) for text in drawn(server, wanted, 1024)} == {wanted}
    assert len(server.asked) < 5 * 1024


def test_a_length_that_just_fits_the_context_is_reached():
    server = Counter(context=500)
    assert {tokens(text) for text in drawn(server, 500, 128)} == {500}
    assert max(server.asked) > 500


def test_tries_stay_small_on_a_server_that_cuts_prompts_in_silence():
    server = Counter(context=100, cuts=True)
    drawn(server, 1000, 1)
    assert max(server.asked) < 4 * 1000


def test_any_other_failure_ends_the_fitting():
    async def ask(*_):
        raise Failure("The server answered with status 500.")

    with pytest.raises(Failure, match="500"):
        drawn(SimpleNamespace(ask=ask), 64, 1)
