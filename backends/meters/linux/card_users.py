"""Which of AMD's and Intel's cards the work has used, and whether others have too."""

from collections.abc import Mapping, Sequence
from time import perf_counter

from energy import machine
from energy.backend import Target
from energy.metering.recorder import POLL_S

from ..rest import is_working
from . import cards
from .cards import Card, slots_held_by

STRANGER_BYTES = 512 << 20  # a new window of a desktop holds less
OTHER_MODEL_BYTES = 2 << 30  # and its compositor or browser less than this


class CardUsers:
    """Reading every process's files would load the CPU, so only the work and newcomers are read."""

    def __init__(self, target: Target, metered: Sequence[Card]) -> None:
        self._cards = metered
        self._follows = target.is_to_be_followed
        self._family, self._work = machine.Family(target.pids), machine.working_pids(target)
        self._known = _pids()
        self.used: set[str] = set()  # slots, as are these two
        self._shared: set[str] = set()
        self._unrested = {
            card.slots[0] for card in metered if not (self._follows or target.watched)
        }
        self._due_s = 0.0

    def watch(self, watts: Mapping[str, float], at_once: bool = False) -> None:
        """`watts` are the last readings, by rail."""
        if not self._cards or (perf_counter() < self._due_s and not at_once):
            return
        self._due_s = perf_counter() + POLL_S / 2
        for card in (card for card in self._cards if card.slots[0] in self._unrested):
            drawn_w = watts.get(next(iter(card.rails)))
            if not is_working(card.state(), drawn_w, card.limit_w):
                self._unrested.remove(card.slots[0])
        if not self._work:  # it cannot be told from a stranger
            return
        if (newcomers := _pids() - self._known - self._work) or self._follows:
            self._work |= self._family.pids()
        if self._follows:
            self.used |= slots_held_by(self._work) or set()
        self._shared |= slots_held_by(newcomers - self._work, STRANGER_BYTES) or set()

    def has_others(self) -> bool:
        """Now, and by every process that can be read, so only before the work begins."""
        others = _pids() - self._work - self._family.pids() if self._work else set()
        held = slots_held_by(others, OTHER_MODEL_BYTES) or set()
        return bool(self._unrested) or any(held.intersection(c.slots) for c in self._cards)

    def flags(self) -> set[str]:
        """For the time since the last call."""
        shared, self._shared = self._shared, set()
        metered = {slot for card in self._cards for slot in card.slots}
        ours = metered & self.used if self._follows else metered
        return {"other_program"} if shared & ours or self._unrested else set()


def _pids() -> set[int]:
    return {int(path.name) for path in cards.PROCESSES.glob("[0-9]*")}
