"""Natural text for each sequence. Random tokens would call on fewer of a mixture's experts."""

import hashlib
from functools import cache
from importlib.resources import files
from itertools import zip_longest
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
def _kinds() -> list[list[str]]:
    """Code, sums, science, other languages, writing, the humanities, advice, and crafts."""
    text = files(__package__).joinpath("requests.txt").read_text(encoding="utf-8")
    return [block.splitlines() for block in text.split("\n\n")]


def requests() -> list[str]:
    """Each gives some background, and ends with what it asks for."""
    return [request for kind in _kinds() for request in kind]


def prompt_set() -> str:
    """What a run records of its prompts. It changes with their text."""
    digest = hashlib.sha256("\n".join([*requests(), *CLOSINGS]).encode()).hexdigest()
    return f"chat-{digest[:8]}"


class Texts:
    """The kinds of request take turns, so that even a small batch is as mixed as a large one.

    2,048 sequences all end differently.
    """

    def __init__(self, seed: int) -> None:
        self._seed, random = seed, Random(seed)
        kinds = [random.sample(kind, len(kind)) for kind in random.sample(_kinds(), len(_kinds()))]
        self._requests = [one for turn in zip_longest(*kinds) for one in turn if one]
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
