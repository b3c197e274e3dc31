"""What macOS says about the machine. Elsewhere, all of this finds nothing."""

import platform
import re

from energy.backend import Conditions, Facts
from energy.errors import EnergyError, NoSensor
from energy.machine import ask

PRESSURES = ("nominal", "moderate", "heavy", "trapping", "sleeping")  # thermal, mildest first


def check_chip() -> None:
    """Refuse a Mac without Apple Silicon."""
    # Under Rosetta, Python reports x86_64, but the kernel's version still names the real chip.
    if platform.system() == "Darwin" and "ARM64" not in platform.version().upper():
        raise NoSensor(
            "This is an Intel Mac. MLX and the Mac meters need Apple Silicon.",
            "For an estimate from CPU time, serve the model and give `--url URL --meter estimate`.",
        )


def check_python() -> None:
    """Refuse a Python on this Mac for which there is no MLX."""
    check_chip()
    if platform.system() == "Darwin" and platform.machine() != "arm64":
        raise EnergyError(
            "This Python is an Intel build that runs under Rosetta, and MLX needs an arm64 one.",
            "Install one, such as Homebrew's or python.org's, and install this package with it.",
        )


def versions() -> Facts:
    """The Mac's model and its macOS. Sensors have broken between builds of one version."""
    found = {
        "mac_model": ask("sysctl", "-n", "hw.model"),
        "macos": ask("sw_vers", "-productVersion"),
        "macos_build": ask("sw_vers", "-buildVersion"),
    }
    return {name: value for name, value in found.items() if value}


def conditions() -> Conditions:
    """The power source, power mode and thermal pressure now. What is unknown is left out."""
    facts: Facts = {}
    if source := re.search(r"drawing from '(\w+) Power'", ask("pmset", "-g", "batt")):
        facts["power_source"] = source[1].lower()
    # Macs that have a high-power mode print `powermode`, and the others `lowpowermode`.
    if mode := re.search(r"^\s*(?:low)?powermode\s+([012])\b", ask("pmset", "-g"), re.MULTILINE):
        facts["power_mode"] = ("automatic", "low", "high")[int(mode[1])]
    heat = ask("notifyutil", "-g", "com.apple.system.thermalpressurelevel")
    if level := re.search(r" ([0-4])$", heat):
        facts["thermal_pressure"] = PRESSURES[int(level[1])]
    raised = {
        "on_battery": facts.get("power_source") == "battery",
        "low_power": facts.get("power_mode") == "low",
        "throttled": facts.get("thermal_pressure") in PRESSURES[1:],
    }
    return Conditions(frozenset(flag for flag, up in raised.items() if up), facts)
