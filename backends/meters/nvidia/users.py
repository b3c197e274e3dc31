"""Is the work on the metered boards, and alone there? No flag is raised on a guess."""

import math
import os
from collections.abc import Sequence
from time import perf_counter, time

import psutil

from energy import machine
from energy.backend import Target
from energy.metering.recorder import POLL_S

from ...nvidia import Clients, computing_on, in_container, pynvml
from ..rest import is_working
from .board import Board

RESTING_PCT = 5  # a desktop at rest holds every GPU open, but uses less of it than this
PLAYING_PCT = 25  # a graphics process that uses less is a background, such as a browser


class _Tally:
    """One board's compute processes since the last restart."""

    def __init__(self, board: Board, clients: Clients) -> None:
        self.board, self.has_list = board, board.uuid in clients.compute
        self._now = clients.compute.get(board.uuid, set())
        self.at_start, self.when_loaded = len(self._now), 0
        self.resting: set[int] = set()  # those that are known to hold the board without using it
        self.rested = False  # the board has been seen doing no hard work
        self.restart()

    def restart(self) -> None:
        self.listed, self.throughout, self.crowd = set(self._now), set(self._now), len(self._now)

    def note(self, pids: set[int], ours: set[int]) -> None:
        self._now, self.crowd = pids, max(self.crowd, len(pids))
        self.listed |= pids
        self.throughout &= pids
        if not self.rested or self.throughout - ours - self.resting:
            state = self.board.state()
            self.rested |= not is_working(state, self.board.watts, self.board.limit_w)
            if state.utilisation_pct is not None and state.utilisation_pct < RESTING_PCT:
                self.resting |= self.throughout


class Users:
    """The lists are read five times a second, since a process may come and go within a window."""

    def __init__(self, target: Target, boards: Sequence[Board]) -> None:
        self._target = target
        self._follows = target.is_to_be_followed
        self._family = machine.Family(target.pids)
        self._work = machine.working_pids(target)  # all that have been part of it
        self._clients = Clients.now()
        self._own_ids = bool(self._work) and self._clients.have_our_ids(self._work)
        self._tallies = {board.uuid: _Tally(board, self._clients) for board in boards}
        self._used = set(self._clients.boards_of(self._work))
        self._helpers: set[int] = set()  # our own processes, from before the work began
        self._since_s, self._due_s = time(), 0.0

    def watch(self) -> None:
        if perf_counter() < self._due_s:
            return
        self._due_s = perf_counter() + POLL_S / 2
        listed = {u: computing_on(t.board.handle) for u, t in self._tallies.items() if t.has_list}
        if any(pids != self._clients.compute.get(uuid) for uuid, pids in listed.items()):
            self._look()
        for uuid, tally in self._tallies.items():
            tally.note(listed.get(uuid) or set(), self._ours())

    def look_for_graphics(self) -> None:
        """Under Vulkan, the work of `measure` may be on no compute list."""
        if self._follows and not self._used:
            self._look()

    def boards_used(self) -> set[str] | None:
        """So far. None if the work may be on a board where it cannot be seen."""
        self._look()
        seen = self._own_ids and all(tally.has_list for tally in self._tallies.values())
        return self._used if self._used or seen else None

    def flags(self) -> set[str]:
        """For the time since the last call."""
        self._look_now()
        flags = self._placement()
        if self._target.kind in ("cuda", "any"):
            used = self._used & self._tallies.keys() if self._follows else set()
            flags.update(*(self._sharing(self._tallies[uuid]) for uuid in used or self._tallies))
        for tally in self._tallies.values():
            tally.restart()
        self._since_s = time()
        return flags

    def has_others(self) -> bool:
        """Even one at rest would wake under our limit. A desktop's own programs do not count."""
        self._look_now()
        for uuid, tally in self._tallies.items():
            listed = self._clients.compute.get(uuid, set()) - self._work - {os.getpid()}
            listed -= self._clients.graphics.get(uuid, set())
            if in_container() and not self._own_ids and not all(map(psutil.pid_exists, listed)):
                crowded = len(listed) > len(self._work)  # these may be the work's ids on the host
            else:
                crowded = bool(listed)
            if not tally.rested or (crowded and not self._target.presumed):
                return True
        return False

    def _look_now(self) -> None:
        self._due_s = 0.0
        self.watch()
        self._look()

    def _look(self) -> None:
        self._clients = Clients.now()
        if self._work:
            self._work |= self._family.pids()
            self._own_ids = self._clients.have_our_ids(self._work) or (
                self._follows and bool(self._used)  # what `measure` ran may have ended
            )
            self._used |= set(self._clients.boards_of(self._work))

    def _ours(self) -> set[int]:
        return self._work | {os.getpid()} if self._own_ids else set()

    def _placement(self) -> set[str]:
        clients, metered = self._clients, self._tallies.keys()
        if not all(tally.has_list for tally in self._tallies.values()):
            return set()
        if self._target.presumed and not self._follows:  # any process may be the work's
            unused = not any(clients.compute.get(u) or clients.graphics.get(u) for u in metered)
            return {"wrong_device"} if unused and not in_container() else set()
        used = self._used if self._follows else set(clients.boards_of(self._work))
        absent = self._own_ids and self._target.kind != "any"
        if (used or absent) and not used & metered:
            return {"wrong_device"}
        return {"unmetered_gpus"} if used - metered else set()

    def _sharing(self, tally: _Tally) -> set[str]:
        if not tally.has_list:
            flags = {"sharing_unknown"}
        elif self._own_ids and (tally.board.uuid in self._used or not self._target.presumed):
            flags = self._by_ids(tally, self._use_pct(tally.board))
        else:
            flags = self._by_number(tally, self._use_pct(tally.board) or {})
        return (
            flags
            if tally.rested or self._follows or self._target.watched
            else flags | {"other_program"}
        )

    def _by_ids(self, tally: _Tally, use_pct: dict[int, int] | None) -> set[str]:
        ours = self._ours()
        strangers, busy = tally.listed - ours, _using(use_pct or {}, RESTING_PCT)
        if busy & ours:  # the driver tells who works, and so who does not
            tally.resting |= (strangers & tally.throughout) - busy
        playing = _using(use_pct or {}, PLAYING_PCT) - ours
        if playing or strangers & busy or strangers - tally.resting:
            return {"other_program"}
        drawing = self._clients.graphics.get(tally.board.uuid, set()) - ours
        if strangers or (drawing if use_pct is None else drawing & busy):
            return {"shared_device"}
        return {"sharing_unknown"} if in_container() else set()

    def _by_number(self, tally: _Tally, use_pct: dict[int, int]) -> set[str]:
        """For where the work's processes are hidden, or the ids are those of another machine."""
        if tally.crowd <= (most := self._most_processes(tally)):
            return set() if tally.crowd == 1 and self._target.gpu_uuids else {"sharing_unknown"}
        busy = _using(use_pct, RESTING_PCT) & tally.listed
        working = len(busy) > most or tally.listed - tally.resting
        return {"other_program" if working else "shared_device"}

    def _most_processes(self, tally: _Tally) -> float:
        """That can be on the board without a newcomer. A run's are all there once it has loaded."""
        if self._target.watched:
            return math.inf  # a server may start more of them at any time
        if self._follows and self._own_ids:
            return math.inf  # the work is not there itself, so it may have asked any of them
        if self._follows:
            self._helpers = self._helpers or set(self._work)
            return tally.at_start + max(len(self._work - self._helpers), 1)
        tally.when_loaded = tally.when_loaded or tally.crowd
        seen = self._work and not self._target.presumed
        return min(tally.when_loaded, len(self._work)) if seen else tally.when_loaded

    def _use_pct(self, board: Board) -> dict[int, int] | None:
        """Of each process that has worked since the last call; None if the driver does not tell."""
        try:
            samples = pynvml.nvmlDeviceGetProcessUtilization(board.handle, int(self._since_s * 1e6))
        except pynvml.NVMLError as error:
            return {} if error.value == pynvml.NVML_ERROR_NOT_FOUND else None
        return {sample.pid: sample.smUtil for sample in sorted(samples, key=lambda s: s.smUtil)}


def _using(use_pct: dict[int, int], least_pct: int) -> set[int]:
    return {pid for pid, pct in use_pct.items() if pct >= least_pct}
