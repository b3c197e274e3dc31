"""The project's prompts as text, since some servers refuse token ids, cut to the server's count."""

import asyncio

from ..prompts.text import Texts
from .dialect import Dialect, tagged
from .traffic import Traffic

LEAST, MOST = 16, 1024  # texts in use; a larger batch tells its sequences apart by their tags
TRIES = 6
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
        """The text that comes nearest. A template and the tag set a least length."""
        words, fillers = self._words, 0
        spares: dict[str, int] = {}
        for _ in range(TRIES):
            text = " ".join(_FILLERS[:fillers] + self._texts.words(sequence, words))
            if text in spares:
                break
            counted = (await traffic.ask(self._dialect, tagged(text), 1)).prompt_tokens
            spares[text] = spare = self._wanted - counted
            if not spare:
                break
            if 0 < spare <= len(_FILLERS) - fillers:
                fillers += spare
            else:
                change = round(spare * words / max(counted, 1)) or (1 if spare > 0 else -1)
                words, fillers = max(words + change, 1), 0
        self._words = words
        return min(spares, key=lambda text: abs(spares[text]))
