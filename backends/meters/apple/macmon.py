"""The power of an Apple Silicon chip, its memory and the whole Mac, from `macmon`, without root."""

import shutil
from dataclasses import replace

from energy import machine
from energy.backend import Target
from energy.errors import EnergyError, NoSensor
from energy.readers.logs.programs.apple import Sample
from energy.readers.logs.programs.macmon import longest_interval_s, parse_line
from energy.settings import Settings

from ... import mac
from .meter import MacMeter

INTERVAL_MS = 500


class MacmonMeter(MacMeter):
    name = "macmon"
    note = "Apple's estimates for the chip and memory, and a sensor for the whole Mac (system)"
    average_s = 2.0  # the system's reading is smoothed over about a second, and a second late

    def __init__(self, target: Target, settings: Settings) -> None:
        mac.check_chip()
        if not (path := shutil.which("macmon")):
            raise NoSensor(
                "macmon is not installed.",
                "On an Apple Silicon Mac, run `brew install macmon` to measure without root.",
            )
        super().__init__(target)
        self._facts["macmon"] = machine.ask("macmon", "--version").removeprefix("macmon ") or None
        self._pending = b""
        self._previous: Sample | None = None
        # A display that switched off halfway would change the system's power.
        self._start([path, "pipe", "-i", str(INTERVAL_MS)], display_on=True)

    def _parse(self, data: bytes) -> list[Sample]:
        *lines, self._pending = (self._pending + data).split(b"\n")
        samples = []
        for line in lines:
            if not self._lengths_s and b'"cpu_power"' in line and b'"timestamp"' not in line:
                raise EnergyError(
                    "This macmon is too old: its readings have no time.",
                    "Run `brew upgrade macmon`.",
                )
            # The first record only marks a start. On macOS 27 it can hold stale energy.
            before, record = self._previous, parse_line(line)
            self._previous = record
            self._dropped += record is None
            seconds = record.end_utc_s - before.end_utc_s if record and before else 0.0
            if record and 0 < seconds <= longest_interval_s(INTERVAL_MS / 1e3):
                samples.append(replace(record, seconds=seconds))
            else:
                self._anchor.restart()
        return samples

    def _explain(self, errors: str, said: str) -> EnergyError:
        return EnergyError(
            f"macmon ended before its first reading.{said}",
            "Run `brew upgrade macmon`. In a virtual machine there is no sensor to read.",
        )
