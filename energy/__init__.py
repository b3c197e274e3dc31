"""What one LLM token costs in joules, and how much each added sequence in a batch saves."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from energy.errors import EnergyError
from energy.version import VERSION as __version__

if TYPE_CHECKING:
    from energy.api import run
    from energy.metering.measure import measure
    from energy.sources.load import load
    from energy.study.runner import run_study

__all__ = ["EnergyError", "__version__", "load", "measure", "run", "run_study"]

# Imported on first use: pandas alone would double the start-up time of `energy --help`.
_HOMES = {
    "load": "sources.load",
    "measure": "metering.measure",
    "run": "api",
    "run_study": "study.runner",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"energy.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'energy' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
