"""The project's prompts as text, since some servers refuse token ids, cut to the server's count."""

import asyncio
from itertools import cycle, islice

from ..prompts.text import Texts
from .dialect import Dialect, tagged
from .request import TooLong
from .traffic import Traffic

LEAST, MOST = 16, 1024  # texts in use; a larger batch tells its sequences apart by their tags
TRIES = 16
AT_ONCE = 8  # requests that count tokens, if the window will have as many
_FILLERS = ["well", "and", "so"]  # one token each, for where the next word has too many


class FittedPrompts:
    """Each is drawn with a new tag in front, so that no prefix cache has seen it."""

    def __init__(self, dialect: Dialect, wanted_tokens: int, seed: int) -> None:
        self._dialect, self._wanted, self._texts = dialect, wanted_tokens, Texts(seed)
        self._fitted: list[str] = []
        self._words = max(wanted_tokens // 8, 1)  # a first try that is surely within the context
        self._drawn = 0

    def draw(self) -> str:
        self._drawn += 1
        return tagged(self._fitted[self._drawn % len(self._fitted)])

    async def begin(self, traffic: Traffic) -> None:
        self._fitted.append(await self._fit(traffic, 0))

    async def stock(self, traffic: Traffic, batch: int) -> None:
        """Have a text for each sequence."""
        wanted = min(max(batch, LEAST), MOST)
        while (have := len(self._fitted)) < wanted:
            numbers = range(have, min(have + min(batch, AT_ONCE), wanted))
            self._fitted += await asyncio.gather(*(self._fit(traffic, n) for n in numbers))

    async def _fit(self, traffic: Traffic, sequence: int) -> str:
        """The most words that fit, after fillers. A template and the tag set a least length."""
        fits, too_many, spare = 0, self._wanted + 1, 0
        words = self._words
        for _ in range(TRIES):
            try:
                counted = await self._count(traffic, self._texts.words(sequence, words))
            except TooLong:
                too_many = words  # a try may overshoot a context that the wanted length fits
            else:
                if counted > self._wanted:
                    too_many = words
                else:
                    fits, spare = words, self._wanted - counted
                step = round((self._wanted - counted) * words / max(counted, 1))
                words += step or (1 if counted < self._wanted else -1)
            if too_many == fits + 1 or (fits and spare <= len(_FILLERS)):
                break
            if not fits < words < too_many:
                words = (fits + too_many) // 2
        self._words = max(fits, 1)
        text = [*islice(cycle(_FILLERS), spare), *self._texts.words(sequence, self._words)]
        return " ".join(text)

    async def _count(self, traffic: Traffic, words: list[str]) -> int:
        return (await traffic.ask(self._dialect, tagged(" ".join(words)), 1)).prompt_tokens
