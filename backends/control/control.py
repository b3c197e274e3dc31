"""GPUs that one command holds: claimed by their records, and changed through the guard."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from time import perf_counter, sleep, time
from typing import Any

import psutil

from energy.control import Control, Gpu, Unsupported
from energy.errors import EnergyError
from energy.store.files import writing

from . import client, guard, record
from .gpus import command, read_gpu
from .record import Record

RESTORING_S = 2.0  # the guard of a command that was just killed needs less
_AS_ROOT = (
    "Use an administrator's terminal."
    if psutil.WINDOWS
    else "Use a terminal in which sudo works; in Docker, be root with `--cap-add SYS_ADMIN`."
)


class GpuControl(Control):
    command = staticmethod(command)
    shared_guard = staticmethod(client.shared)

    def __init__(self, ids: Sequence[str], say: Callable[[str], None]) -> None:
        self._say = say
        self._guard: client.Client | None = None
        self._records: dict[str, Record] = {}
        with ExitStack() as stack:
            stack.callback(self.close)
            self.gpus = [self._claim(gpu_id) for gpu_id in ids]
            for gpu in (gpu for gpu in self.gpus if self._records[gpu.id].locked):
                say(f"Unlocking the clock of {gpu.title}, which a killed run left locked.")
                self.set_clock(gpu, None)
            stack.pop_all()

    def set_limit(self, gpu: Gpu, watts: float) -> None:
        self._change(gpu, "limit", round(1000 * watts), limit_w=gpu.limit_w)

    def set_clock(self, gpu: Gpu, mhz: int | None) -> None:
        self._change(gpu, "clock", mhz or 0, locked=True)

    def enforced_w(self, gpu: Gpu) -> float:
        return read_gpu(gpu.id).enforced_w

    def check(self) -> None:
        if self._guard and not record.is_running(self._guard.pid):
            raise _guard_has_ended()

    def close(self) -> None:
        if self._guard:
            self._guard.close()
        for gpu_id, own in self._records.items():
            stored = record.read(gpu_id)
            if not stored or os.getpid() not in stored.pids:  # the guard has restored this one
                continue
            with suppress(OSError):
                record.write(gpu_id, _restored_here(gpu_id, replace(own, pids=())))
            if left := _left_behind(gpu_id):
                self._say(str(left))

    @staticmethod
    def left_behind() -> list[EnergyError]:
        return list(filter(None, map(_left_behind, record.recorded_gpus())))

    def _claim(self, gpu_id: str) -> Gpu:
        deadline_s = perf_counter() + RESTORING_S
        while (other := record.read(gpu_id)) and other.is_held:
            if perf_counter() > deadline_s:
                raise _held(gpu_id)
            sleep(0.05)
        if left := _left_behind(gpu_id):
            if not other or _is_lowered(read_gpu(gpu_id), other):
                raise left  # or the lowered limit would pass for the owner's own
            record.remove(gpu_id)  # only a clock is left locked, and we take that over
        own = Record((os.getpid(),), time(), locked=bool(left))
        with writing(record.path_of(gpu_id)):
            try:
                record.write(gpu_id, own, new=True)
            except FileExistsError:
                raise _held(gpu_id) from None
        self._records[gpu_id] = own
        return read_gpu(gpu_id)  # only now can no other command be changing it

    def _change(self, gpu: Gpu, what: str, number: int, **noted: Any) -> None:
        """The record comes first, so that it holds whenever we are killed."""
        before, name = self._records[gpu.id], what.replace("limit", "power limit")

        def ask(through: client.Client) -> str:
            self._guard = through
            self._note(gpu.id, replace(before, pids=(os.getpid(), through.pid), **noted))
            answer = through.ask(what, gpu.id, number)
            if answer not in (guard.OK, client.ENDED):
                self._note(gpu.id, before)
            return answer

        is_first = not self._guard
        answer = ask(self._guard or client.start())
        if answer == guard.FORBIDDEN and is_first and self._guard and client.can_become_root():
            self._guard.close()
            self._guard = None
            try:
                answer = ask(client.start_as_root())
            except EnergyError as error:
                cause = f"Changing the {name} of {gpu.title} needs root. {error.cause}"
                raise EnergyError(cause, _AS_ROOT) from None
        if answer == client.ENDED:
            raise _guard_has_ended()
        if answer == guard.FORBIDDEN:
            raise EnergyError(f"No permission to change the {name} of {gpu.title}.", _AS_ROOT)
        if answer != guard.OK:
            raise Unsupported(f"The {name} of {gpu.title} cannot be set.")

    def _note(self, gpu_id: str, own: Record) -> None:
        self._records[gpu_id] = replace(own, written_s=time())
        with writing(record.path_of(gpu_id)):
            record.write(gpu_id, self._records[gpu_id])


def _restored_here(gpu_id: str, own: Record) -> Record:
    """Where only the guard was killed, this process may have the rights to stand in for it."""
    with suppress(guard.Refused, OSError):
        if own.limit_w:
            guard.open_gpu(gpu_id).set_limit(round(1000 * own.limit_w))
        if own.locked:
            guard.open_gpu(gpu_id).set_clock(0)
        return replace(own, locked=False)
    return own


def _left_behind(gpu_id: str) -> EnergyError | None:
    """Removes a record that no longer holds."""
    if not (found := record.read(gpu_id)) or found.is_held:
        return None
    try:
        gpu = read_gpu(gpu_id)
    except EnergyError:  # it is hidden from this process
        return None
    limit_w = found.limit_w if _is_lowered(gpu, found) else None
    if not (found.is_of_this_boot and (limit_w or found.locked)):
        record.remove(gpu_id)
        return None
    states = [f"at {gpu.limit_w:g} W in place of {limit_w:g} W"] if limit_w else []
    states += ["with its clock locked"] if found.locked else []
    # Nothing but the record's removal can show that a clock has been freed.
    clocks_mhz, path = ((0, 0), record.path_of(gpu_id)) if found.locked else (None, None)
    restore = command([gpu.address], limit_w, clocks_mhz, lasting=False, then_remove=path)
    return EnergyError(
        f"An `energy` command could not restore {gpu.title}, and left it {' and '.join(states)}.",
        f"Restore it{' as an administrator' if psutil.WINDOWS else ''} with: {restore}",
    )


def _is_lowered(gpu: Gpu, found: Record) -> bool:
    return bool(gpu.limit_w and found.limit_w and gpu.limit_w < found.limit_w)


def _held(gpu_id: str) -> EnergyError:
    return EnergyError(
        f"Another `energy` command controls the power limit and clock of {read_gpu(gpu_id).title}.",
        f"Wait for it to end. If none is running, remove {record.path_of(gpu_id)}.",
    )


def _guard_has_ended() -> EnergyError:
    return EnergyError(
        "The process that sets the GPU's power limit and clock was stopped.",
        "Use `--resume` to measure what is missing.",
    )
