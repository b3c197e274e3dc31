"""Decode for a model that cannot be rewound: each segment gets slots that were prefilled for it.

Restoring a saved state would put its copy inside the window, and decoding on would give the faster
batch sizes the longer contexts.
"""

import math
from dataclasses import replace

from energy.backend import Pace, Visit, Window
from energy.errors import EnergyError
from energy.settings import Settings
from energy.sweep.steady import steady_window

from ..process import LaunchedServer
from .lockstep import PrefilledAgain, SlotLockStep

MARGIN = 1.25  # a segment may turn out quicker than it was timed


def groups_needed(seconds: float, segment_s: float) -> int:
    """One for each segment of a window, and one for the work around it."""
    return 1 + max(math.ceil(MARGIN * seconds / max(segment_s, 1e-6)), 1)


class SpareSlots(SlotLockStep):
    """The slots form groups of a batch each. The first decodes on, before and after the window."""

    def __init__(
        self, server: LaunchedServer, settings: Settings, slots: int, length: int, segment_s: float
    ) -> None:
        """`length` is the most tokens in a sequence, and `segment_s` is for batch 1."""
        super().__init__(server, settings)
        self._slots, self._length, self._segment_s = slots, length, segment_s
        self._groups: list[range] = []
        self._lead: list[list[int]] = []  # the first group's sequences so far

    def try_out(self) -> None:
        try:
            self._rehearse(1)
        except PrefilledAgain:
            raise EnergyError(
                f"This {self.server.name} computes a prompt again if it is shorter than the "
                "model's sliding window, and the answer outgrows the window's cache.",
                "Lower --new-tokens, raise --prompt-tokens past the window, or add "
                "`--engine-option swa-full=true`, which attends over a larger cache.",
            ) from None

    def pace(self, batch: int) -> Pace:
        pace = super().pace(batch)
        self._filled -= {*range(batch)}
        return replace(pace, prefills_per_visit=self._group_count(batch, self.settings.window))

    def _group_count(self, batch: int, seconds: float) -> int:
        return min(groups_needed(seconds, self._segment_s), self._slots // batch)

    def prepare(self, batch: int, visit: Visit) -> None:
        if not visit.warming:
            self._rehearse(batch)
        count = 1 if visit.warming else self._group_count(batch, visit.seconds)
        self._groups = [range(n * batch, (n + 1) * batch) for n in range(count)]
        self._fill(range(count * batch))

    def hold(self, batch: int, visit: Visit) -> Window:
        first, *spare = self._groups
        self._lead, inside = [self.prompt(slot) for slot in first], False

        def edge() -> float:
            nonlocal inside
            inside = not inside
            return visit.edge()

        def run(steps: int) -> None:
            if inside:
                self._segment(spare.pop(0), steps)
            else:
                self._decode_on(first, steps)

        return steady_window(replace(visit, edge=edge), run, self.new_tokens, batch, len(spare))

    def _segment(self, slots: range, new_tokens: int) -> None:
        self._filled.difference_update(slots)
        super()._segment(slots, new_tokens)

    def _decode_on(self, slots: range, steps: int) -> None:
        if len(self._lead[0]) + steps > self._length:
            self.confirm(len(slots), self.counted())
            self._fill(slots)
            self.count_from_now()
            self._lead = [self.prompt(slot) for slot in slots]
        self._filled.difference_update(slots)
        answers = self._decode(slots, self._lead, steps, return_tokens=True)
        self._lead = [old + new["tokens"] for old, new in zip(self._lead, answers, strict=True)]

    def _prefill(self, slot: int) -> None:
        """All but the last token, which is a segment's first input."""
        self._complete(self.prompt(slot)[:-1], 1, id_slot=slot, cache_prompt=False)
