"""A whole Linux laptop's power, from its battery while that discharges."""

import logging
from pathlib import Path
from time import perf_counter, sleep

from energy import machine
from energy.backend import Meter, MeterTraits, Target
from energy.errors import EnergyError, NoSensor
from energy.metering.recorder import POLL_S
from energy.power.sensor import Reading, Sensor
from energy.settings import Settings

from ..gpu_queue import wait_for_torch
from ..period import UpdatePeriod
from .rails import LEAST_S, number, product

LONGEST_UPDATE_S = 65.0  # some gauges report once a minute
BRIEF_S = 5.0  # a longer wait is announced, and `doctor` does not sit through it
NO_LAPTOP_DRAWS_W = 500.0


class BatteryMeter(Meter):
    traits = MeterTraits(
        sets_window=True,
        caveat="A battery may report a slow average, so check with a longer `--window`.",
    )

    def __init__(self, target: Target, settings: Settings) -> None:
        self._files = {cell: _files(cell) for cell in machine.batteries()}
        if not self._files:
            raise NoSensor(
                "There is no battery to read.", "This meter needs a laptop that runs Linux."
            )
        if machine.plugged_in():
            raise EnergyError(
                "The battery reports the laptop's power only while it discharges.",
                "Unplug the charger to measure the whole laptop, with no need for root.",
            )
        self._period = UpdatePeriod()
        self._time_s = self._update_s = 0.0
        self._dropped = 0
        self._waiting: list[Reading] = []
        self._note = "the whole laptop, with its display"
        self._find_period(only_looking=target.kind == "any" and not target.interactive)

    def sensor(self) -> Sensor:
        # Windows that were cut to the period must not turn short because its estimate wavers.
        if self._period.waits_s and self._period.seconds > 1.5 * self._update_s:
            self._update_s = self._period.seconds
        return Sensor(
            "battery",
            {"system": ("battery",)},
            POLL_S,
            update_s=self._update_s,
            average_s=self._update_s,  # a reading may be the mean since the last
            dropped=self._dropped,
            note=self._note,
            columns={"device_class": "laptop"},
        )

    def poll(self) -> list[Reading]:
        readings, self._waiting = self._waiting + self._read(), []
        return readings

    def synchronise(self) -> None:
        wait_for_torch()

    def close(self) -> None:
        pass

    def _read(self) -> list[Reading]:
        if (now_s := perf_counter()) - self._time_s < LEAST_S:
            return []
        self._time_s = now_s
        values = {cell: [number(file) for file in files] for cell, files in self._files.items()}
        if machine.plugged_in():
            raise EnergyError(
                "The charger was plugged in, so the battery no longer reports the laptop's power.",
                "Unplug it, then measure again or `--resume` the run.",
            )
        # With two batteries, one rests until the other is empty.
        drawn = [v for c, v in values.items() if machine.read_value(c / "status") == "Discharging"]
        watts = sum(product(value) / 1e6 ** len(value) for value in drawn)  # µW, or µA and µV
        if not 0 < watts <= NO_LAPTOP_DRAWS_W:
            self._dropped += 1
            return []
        self._period.note(now_s, [value[0] for value in drawn])  # the voltage may update sooner
        return [Reading("battery", now_s, watts)]

    def _find_period(self, only_looking: bool) -> None:
        began_s, announced = perf_counter(), False
        while len(waits_s := self._period.waits_s) < 3 and sum(waits_s) < BRIEF_S:
            if perf_counter() - began_s > BRIEF_S and not announced:
                if only_looking:
                    self._update_s = self._period.seconds if waits_s else BRIEF_S
                    self._note += "" if waits_s else "; it may update less often than shown"
                    return
                logging.getLogger("energy").warning(
                    "Waiting to see how often the battery updates. This can take two minutes."
                )
                announced = True
            if perf_counter() - (self._period.changed_s or began_s) > LONGEST_UPDATE_S:
                raise EnergyError(
                    f"The battery gave no new, plausible reading in {LONGEST_UPDATE_S:g} s.",
                    "It cannot serve as a meter; `energy doctor` lists the others.",
                )
            self._waiting = self._read()  # so that the readings begin before the measuring
            sleep(POLL_S / 4)
        self._dropped = 0  # just after unplugging, a gauge reads zero


def _files(cell: Path) -> tuple[Path, ...]:
    for names in (("power_now",), ("current_now", "voltage_now")):
        if all(machine.read_value(cell / name) for name in names):
            return tuple(cell / name for name in names)
    raise EnergyError(
        f"The battery {cell.name} reports neither its power nor its current.",
        "`energy doctor` lists the other meters.",
    )
