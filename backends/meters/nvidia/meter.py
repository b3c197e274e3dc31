"""The power of NVIDIA GPUs, from their own sensors."""

import json
import os
import sys
from contextlib import ExitStack, closing
from dataclasses import replace
from time import perf_counter, sleep

from energy import machine
from energy.backend import Conditions, Meter, MeterTraits, Target
from energy.errors import EnergyError, NoSensor, UsageError
from energy.power.sensor import DeviceState, Reading, Sensor
from energy.settings import Settings

from ...nvidia import Clients, ask, choose_boards, is_sliced, nvml, pynvml, silent_boards, uuids_at
from ..gpu_queue import wait_for_torch
from ..linux.sources import jetson
from ..stream import Stream
from . import sampler as nvml_sampler
from .board import Board
from .users import Users

POLL_S = 0.05  # faster polling only repeats values, and has been seen to give zeros
WATCH_POLL_S = {True: 0.25, False: 0.1}  # by whether the reading is a one-second average
START_S = 20.0
BROKEN_AFTER = 60  # impossible readings, with no possible one
_ADVICE = "Check `nvidia-smi`; a reboot or a driver update may be needed."


class NvmlMeter(Meter):
    traits = MeterTraits(follows_work=True, gain_error="about 5% on NVIDIA boards")

    def __init__(self, target: Target, settings: Settings) -> None:
        self._target = target
        self._partial = b""
        if not settings.meter and jetson():
            raise NoSensor("A Jetson's GPU has no sensor of its own.", "Use `--meter hwmon`.")
        with ExitStack() as stack:
            stack.enter_context(nvml())
            uuids = target.gpu_uuids or uuids_at(target.pci_addresses)
            if target.pids and settings.gpus:  # a launched engine's word yields to the user's
                uuids = ()
            try:
                handles = choose_boards(uuids, settings.gpus)
                self._boards = [Board(h, f"gpu{i}") for i, h in enumerate(handles)]
            except pynvml.NVMLError as error:
                raise EnergyError(f"NVML cannot open the GPU: {error}.", _ADVICE) from error
            self._left_out = [] if uuids or settings.gpus else silent_boards()
            self._sliced = any(map(is_sliced, handles))
            self._users = Users(replace(target, gpu_uuids=uuids), self._boards)
            self._all_named = bool(settings.gpus) or "CUDA_VISIBLE_DEVICES" in os.environ
            choosing = target.is_to_be_followed and not settings.meter
            if choosing and handles[1:] and not self._all_named and not Clients.now().compute:
                raise UsageError(
                    f"The driver does not say which of the {len(handles)} GPUs a program uses.",
                    "Name those that it uses with `--gpus`, by nvidia-smi's numbers.",
                )
            self._columns = machine.device_columns([board.name for board in self._boards])
            averaged = all(board.average_s for board in self._boards)
            self._poll_s = WATCH_POLL_S[averaged] if target.watched else POLL_S
            self._stream = stack.enter_context(closing(_start_sampler(self._boards, self._poll_s)))
            self._waiting = self._first_readings()
            self._open = stack.pop_all()

    def sensor(self) -> Sensor:
        raised = {
            "wrong_device": self._target.kind in ("cpu", "apple", "rocm", "intel"),
            "memory_excluded": any("GB10" in board.name for board in self._boards),
            "instant_only": any(board.instant_only for board in self._boards),
            "mig_slice": self._sliced,
            "unmetered_gpus": bool(self._left_out),
        }
        notes = [f"GPU {index} answers with an error and is left out" for index in self._left_out]
        if raised["instant_only"]:
            notes.append("the sensor gives no average, and samples only a quarter of the time")
        return Sensor(
            "nvml",
            {"gpu": tuple(board.counted_rail for board in self._boards)},
            self._poll_s,
            update_s=max(board.update_s for board in self._boards),
            average_s=max(board.average_s for board in self._boards),
            flags=frozenset(name for name in raised if raised[name]),
            dropped=sum(board.dropped for board in self._boards),
            note="; ".join(notes),
            columns=self._columns,
        )

    def poll(self) -> list[Reading]:
        readings, self._waiting = self._waiting + self._read(), []
        self._users.watch()
        return readings

    def rails_used(self) -> set[str] | None:
        uuids = self._users.boards_used()
        if uuids is None and self._all_named and self._boards[1:]:
            return self.sensor().rails
        if uuids is None:
            return None
        return {board.counted_rail for board in self._boards if board.uuid in uuids}

    def state(self) -> list[DeviceState]:
        for board in self._boards:
            board.watch_clocks()
        self._users.look_for_graphics()
        return [board.state() for board in self._boards]

    def counter_j(self) -> float | None:
        # A GH200's counter covers its CPU too, so it is no check on the GPU's power.
        if any("GH200" in board.name for board in self._boards):
            return None
        counts = [ask("nvmlDeviceGetTotalEnergyConsumption", b.handle) for b in self._boards]
        return None if None in counts else sum(counts) / 1000

    def conditions(self) -> Conditions:
        each = [board.conditions() for board in self._boards]
        facts = {name: value for found in each for name, value in found.facts.items()}
        facts["nvidia_driver"] = ask("nvmlSystemGetDriverVersion")
        flags = frozenset(self._users.flags()).union(*(found.flags for found in each))
        return Conditions(flags, facts, tuple(board.uuid for board in self._boards))

    def gpu_ids(self) -> tuple[str, ...]:
        is_elsewhere = "wrong_device" in self.sensor().flags
        return () if is_elsewhere else tuple(board.uuid for board in self._boards)

    def has_other_users(self) -> bool:
        return self._users.has_others()

    def synchronise(self) -> None:
        wait_for_torch()

    def close(self) -> None:
        self._open.close()

    def _read(self) -> list[Reading]:
        if self._stream.ended():
            reason = self._stream.errors().splitlines() or ["it was killed"]
            raise EnergyError(f"Reading the GPU's power failed: {reason[-1]}.", _ADVICE)
        data = self._partial + b"".join(piece for _, piece in self._stream.take())
        *lines, self._partial = data.split(b"\n")
        samples = map(json.loads, lines)
        return [r for index, *sample in samples for r in self._boards[index].readings(*sample)]

    def _first_readings(self) -> list[Reading]:
        """Wait for a possible reading from each board, so that a broken sensor stops us early."""
        deadline_s = perf_counter() + START_S
        readings: list[Reading] = []
        while silent := [board for board in self._boards if not board.kept]:
            board = silent[0]
            if board.dropped > BROKEN_AFTER:
                limit = f" under a limit of {board.limit_w:g} W" if board.limit_w else ""
                raise EnergyError(
                    f"{board.name} keeps reporting {board.last_dropped_w:.0f} W{limit}, "
                    "which is impossible: its sensor is broken.",
                    _ADVICE,
                )
            if perf_counter() > deadline_s:
                raise EnergyError(f"{board.name} gives no power readings.", _ADVICE)
            sleep(0.01)
            readings += self._read()
        return readings


def _start_sampler(boards: list[Board], poll_s: float) -> Stream:
    command = [sys.executable, "-P", nvml_sampler.__file__, str(poll_s)]
    return Stream([*command, *(board.address for board in boards)], ends_with_input=True)
