"""Natural text for each sequence. Random tokens would call on fewer of a mixture's experts."""

import hashlib
from functools import cache
from importlib.resources import files
from random import Random

# Each asks for a long answer, since some servers let a model stop when it likes.
CLOSINGS = (
    "Answer in full detail.",
    "Please write at length.",
    "Leave nothing out.",
    "Take at least a thousand words.",
    "A long answer is welcome.",
    "Be as thorough as you can.",
    "Do not keep it short.",
    "Make it long and vivid.",
    "Give me the long version.",
    "I have time for several pages.",
    "Go slowly, and go deep.",
    "Use plenty of examples.",
    "The more detail, the better.",
    "Fill three pages or more.",
    "Treat it exhaustively.",
    "Spare no detail, please.",
)


@cache
def requests() -> tuple[str, ...]:
    """Each gives some background, and ends with what it asks for."""
    text = files(__package__).joinpath("requests.txt").read_text(encoding="utf-8")
    return tuple(text.splitlines())


def prompt_set() -> str:
    """What a run records of its prompts. It changes with their text."""
    digest = hashlib.sha256("\n".join([*requests(), *CLOSINGS]).encode()).hexdigest()
    return f"chat-{digest[:8]}"


class Texts:
    """Neighbouring sequences ask about different things, and 2,048 all end differently."""

    def __init__(self, seed: int) -> None:
        self._seed, random = seed, Random(seed)
        self._requests = random.sample(requests(), len(requests()))
        self._closings = random.sample(CLOSINGS, len(CLOSINGS))

    def words(self, sequence: int, count: int) -> list[str]:
        """The last words of an endless text, so that even a short prompt ends with its request."""
        turn, place = divmod(sequence, len(self._requests))
        closing = self._closings[(turn + place) % len(self._closings)]
        backwards = f"{self._requests[place]} {closing}".split()[::-1]
        random = Random(f"{self._seed} {sequence}")
        while len(backwards) < count:
            for earlier in random.sample(self._requests, len(self._requests)):
                if len(backwards) < count and earlier != self._requests[place]:
                    backwards += earlier.split()[::-1]
        return backwards[:count][::-1]
