"""An Apple Silicon chip's power, from one long-lived `powermetrics`. Only that runs as root."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress

from energy.backend import MeterTraits, Target
from energy.errors import EnergyError, NoSensor
from energy.machine import has_terminal
from energy.readers.logs.programs.apple import CHIP, Sample
from energy.readers.logs.programs.powermetrics import PlistStream
from energy.settings import Settings

from ... import mac
from .meter import MacMeter

# Users' sudoers rules spell these out, so a change breaks them. `-b 0` is unbuffered, and `-n`,
# about three days, is a last limit on a sampler that nothing else has stopped.
ARGUMENTS = (
    *("--samplers", "cpu_power,gpu_power,thermal"),
    *("-f", "plist", "-i", "250", "-b", "0", "-n", "1000000"),
)
_PROMPT = "Apple's powermetrics needs root to read the chip's power. Password for %p: "
_PROMPT_AGAIN = "sudo does not remember passwords on this Mac. Once more for %p: "
_WITHOUT_ROOT = "`--meter macmon`, which needs no root (`brew install macmon`)"
# The arguments are part of it: with free ones, `powermetrics -o FILE` overwrites any file as root.
_RULE = "ALL=(root) NOPASSWD: /usr/bin/powermetrics " + " ".join(ARGUMENTS).replace(",", r"\,")
_ALLOW_IT = (
    f"Use {_WITHOUT_ROOT}. Or have an administrator run: sudo visudo -f /etc/sudoers.d/energy "
    f"and add this line, with your user name for NAME: `NAME {_RULE}`"
)


class _NoRoot(EnergyError):
    """sudo would not run powermetrics."""


class PowermetricsMeter(MacMeter):
    traits = MeterTraits(
        caveat="Apple calls these readings estimates, not fit for comparing devices."
    )

    name = "powermetrics"
    note = "Apple's estimate for the CPU, GPU and Neural Engine; memory is left out"

    def __init__(self, target: Target, settings: Settings) -> None:
        mac.check_chip()
        if not (path := shutil.which("powermetrics")):
            raise NoSensor(
                "powermetrics was not found.", "It is part of macOS; elsewhere, use another meter."
            )
        super().__init__(target)
        self._stream = PlistStream()
        # A second sudo would stand between us and the sampler.
        if sys.platform != "win32" and os.geteuid() == 0:
            self._start([path, *ARGUMENTS])
            return
        if not (sudo := shutil.which("sudo")):
            raise EnergyError(
                "powermetrics needs root, and there is no sudo.", f"Use {_WITHOUT_ROOT}."
            )
        try:  # a sudoers rule or a cached password saves the question
            self._start([sudo, "-n", path, *ARGUMENTS])
        except _NoRoot:
            if not (target.interactive and has_terminal()):
                raise
            if subprocess.run([sudo, "-v", "-p", _PROMPT]).returncode:
                raise EnergyError(
                    "powermetrics needs root, and sudo refused.",
                    f"Try again from an administrator's account, or use {_WITHOUT_ROOT}.",
                ) from None
            self._start_after_password(sudo, path)

    def _start_after_password(self, sudo: str, path: str) -> None:
        with suppress(_NoRoot):
            return self._start([sudo, "-n", path, *ARGUMENTS])
        # With `timestamp_timeout=0`, sudo must ask for this very command. `-b` then leaves the
        # sampler in the background, and the terminal to us.
        try:
            self._start([sudo, "-b", "-p", _PROMPT_AGAIN, path, *ARGUMENTS], asks_first=True)
        except _NoRoot:
            raise EnergyError(
                "sudo took the password but does not remember it (`timestamp_timeout=0`).",
                _ALLOW_IT,
            ) from None

    def _parse(self, data: bytes) -> list[Sample]:
        skipped = self._stream.skipped
        samples = self._stream.feed(data)
        whole = [s for s in samples if s.watts.keys() >= set(CHIP)]
        if lost := self._stream.skipped - skipped + len(samples) - len(whole):
            self._dropped += lost
            self._anchor.restart()
        return whole

    def _explain(self, errors: str, said: str) -> EnergyError:
        if "cannot find the IO registry entry" in errors:
            return EnergyError(
                "This is a virtual machine, in which powermetrics has no sensor to read.",
                "Run on the Mac itself, or use `--meter none` to measure only speed.",
            )
        if "password is required" in errors:
            return _NoRoot(
                "powermetrics needs root, and sudo has no cached password.",
                "In a terminal, `energy run` asks for your password. Otherwise run `sudo -v` "
                f"first, or use {_WITHOUT_ROOT}.",
            )
        if re.search(r"^sudo:|sudoers|not allowed to|as the superuser", errors, re.MULTILINE):
            return EnergyError(f"powermetrics needs root, and sudo refused.{said}", _ALLOW_IT)
        return EnergyError(
            f"powermetrics ended before its first reading.{said}", f"Try {_WITHOUT_ROOT}."
        )
