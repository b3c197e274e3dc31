"""The lock-step workloads on a server: windows of whole segments, confirmed by its own counters.

A segment is one request that holds the whole batch. For decode, the same request again is the
rewind: the server has all of each prompt but its last token, which is the segment's first input.
The other workloads compute every prompt token.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from functools import cache

from energy.backend import Pace, Visit, Window
from energy.errors import EnergyError
from energy.settings import Settings
from energy.sweep.steady import steady_window
from energy.workloads import SERVE, workload_of

from ..prompts.tokens import NaturalTokens
from .process import LaunchedServer

# The counters. Prompt tokens are those that were computed, as against found in a cache.
PROMPT_TOKENS, NEW_TOKENS, STEPS = "prompt tokens", "new tokens", "steps"
USE_SERVE = f"Use `--workload {SERVE.name}`, which needs neither lock-step nor a rewind."


class LockStep(ABC):
    def __init__(self, server: LaunchedServer, settings: Settings, rewindable_tokens: int) -> None:
        """`rewindable_tokens` is the length that a prompt must have for decode."""
        self.server, self.settings = server, settings
        self.workload = workload = workload_of(settings.workload)
        self.new_tokens = settings.new_tokens if workload.generates else 1
        self.prompt_tokens = rewindable_tokens if workload.decode_only else settings.prompt_tokens
        self.computed_tokens = 1 if workload.decode_only else self.prompt_tokens  # of each prompt
        prompts = NaturalTokens(self.encode, settings.seed)
        self.prompt_set = prompts.name
        self.prompt = cache(lambda sequence: prompts.ids(sequence, self.prompt_tokens))
        self.expected: Counter[str] = Counter()

    @abstractmethod
    def encode(self, text: str) -> list[int]: ...

    @abstractmethod
    def read_counters(self) -> dict[str, float]: ...

    @abstractmethod
    def try_out(self) -> None:
        """Find a model that cannot be rewound, before anything is measured."""

    @abstractmethod
    def pace(self, batch: int) -> Pace: ...

    @abstractmethod
    def prepare(self, batch: int, visit: Visit) -> None:
        """The work that comes before the counting, such as prefill."""

    @abstractmethod
    def hold(self, batch: int, visit: Visit) -> Window:
        """Run the visit's segments, and `expect` each."""

    def window(self, visit: Visit) -> Window:
        """The counters cover the whole visit, so what holds for them holds for its window."""
        batch = visit.batch or 1
        self.prepare(batch, visit)
        self.count_from_now()
        window = self.hold(batch, visit)
        self.confirm(batch, self.counted())
        return window

    def whole_segments(self, batch: int, visit: Visit, run: Callable[[], None]) -> Window:
        """A visit that runs only whole segments, outside its window too. `run` waits for one."""
        each = self.new_tokens if self.workload.generates else self.prompt_tokens
        return steady_window(visit, lambda _: run(), 1, batch * each)

    def expect(self, batch: int, steps: int) -> None:
        self.expected[PROMPT_TOKENS] += batch * self.computed_tokens
        self.expected[NEW_TOKENS] += batch * steps
        self.expected[STEPS] += steps

    def count_from_now(self) -> None:
        self.before, self.expected = self.read_counters(), Counter()

    def counted(self) -> dict[str, float]:
        return {name: total - self.before[name] for name, total in self.read_counters().items()}

    def rounding(self, total: float) -> int:
        """How far off a counter may be that has reached this total."""
        return 0

    def confirm(self, batch: int, counted: dict[str, float]) -> None:
        for name, expected in self.expected.items():
            excess = counted[name] - expected
            if name == STEPS and not self.workload.decode_only:
                excess = min(excess, 0)  # long prompts take several steps
            if abs(excess) > self.rounding(self.before[name] + counted[name]):
                raise EnergyError(
                    f"{self.server.name} counted {counted[name]:,.0f} {name} at batch {batch}, "
                    f"but there should be {expected:,}.",
                    f"Check each --engine-option. {USE_SERVE}",
                )
