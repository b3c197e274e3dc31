"""Is the work on the metered boards, and alone there? No flag is raised on a guess."""

import math
import os
from collections.abc import Sequence
from time import perf_counter, time

from energy import machine
from energy.backend import Target
from energy.metering.recorder import POLL_S

from ...nvidia import Clients, computing_on, in_container, pynvml
from ..rest import is_working
from .board import Board

RESTING_PCT = 5  # a desktop at rest holds every GPU open, but uses less of it than this
PLAYING_PCT = 25  # a graphics process that uses less is a background, such as a browser


class Users:
    """The lists are read five times a second, since a process may come and go within a window."""

    def __init__(self, target: Target, boards: Sequence[Board]) -> None:
        self._target, self._boards = target, boards
        self._follows = target.kind == "any" and bool(target.pids)  # the work is yet to come
        self._family = machine.Family(target.pids)
        self._work = machine.working_pids(target)  # all that have been part of it
        self._clients = Clients.now()
        self._own_ids = bool(self._work) and self._clients.have_our_ids(self._work)
        self._tallies = {board.uuid: _Tally(board, self._clients) for board in boards}
        self._used = set(self._clients.boards_of(self._work))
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
        self._due_s = 0.0
        self.watch()
        self._look()
        flags = self._placement()
        tallies = (
            [t for uuid, t in self._tallies.items() if uuid in self._used] if self._follows else []
        )
        if self._target.kind in ("cuda", "any"):
            flags.update(*map(self._sharing, tallies or self._tallies.values()))
        for tally in self._tallies.values():
            tally.restart()
        self._since_s = time()
        return flags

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

    def _sharing(self, tally: "_Tally") -> set[str]:
        flags = set() if tally.rested or self._follows else {"other_program"}
        if not tally.has_list:
            return flags | {"sharing_unknown"}
        use_pct = self._use_pct(tally.board)
        busy = {pid for pid, pct in (use_pct or {}).items() if pct >= RESTING_PCT}
        if self._own_ids and (tally.board.uuid in self._used or not self._target.presumed):
            ours, strangers = self._ours(), tally.listed - self._ours()
            if busy & ours:  # the driver tells who works, and so who does not
                tally.resting |= (strangers & tally.throughout) - busy
            drawing = self._clients.graphics.get(tally.board.uuid, set()) - ours - strangers
            passing = {pid for pid in busy - ours if (use_pct or {})[pid] >= PLAYING_PCT}
            working = bool(strangers & busy or strangers - tally.resting or passing)
            present = bool(strangers or (drawing if use_pct is None else drawing & busy))
            unknown = in_container()
        else:  # only the number of processes tells anything
            most = self._most_processes(tally)
            present = tally.crowd > most
            working = present and (
                len(busy & tally.listed) > most or bool(tally.listed - tally.resting)
            )
            unknown = not (tally.crowd == 1 and self._target.gpu_uuids) and not present
        if working:
            return {"other_program"}
        return flags | ({"shared_device"} if present else {"sharing_unknown"} if unknown else set())

    def _most_processes(self, tally: "_Tally") -> float:
        """That the work can have on the board. A run's are all there once its model has loaded."""
        if self._follows:
            return math.inf if self._own_ids else len(self._work)
        tally.at_first = tally.at_first or tally.crowd
        seen = self._work and not self._target.presumed
        return min(tally.at_first, len(self._work)) if seen else tally.at_first

    def _use_pct(self, board: Board) -> dict[int, int] | None:
        """Of each process that has worked since the last call; None if the driver does not tell."""
        try:
            samples = pynvml.nvmlDeviceGetProcessUtilization(board.handle, int(self._since_s * 1e6))
        except pynvml.NVMLError as error:
            return {} if error.value == pynvml.NVML_ERROR_NOT_FOUND else None
        return {sample.pid: sample.smUtil for sample in sorted(samples, key=lambda s: s.smUtil)}


class _Tally:
    """One board's compute processes since the last restart."""

    def __init__(self, board: Board, clients: Clients) -> None:
        self.board, self.has_list = board, board.uuid in clients.compute
        self._now = clients.compute.get(board.uuid, set())
        self.at_first = 0  # how many there were when the flags were first asked for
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
