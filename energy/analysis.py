"""Findings and plots, as pure functions of the results table that `energy.load` gives."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from energy.findings.crossover import crossovers
    from energy.findings.curve import predict
    from energy.findings.gap import split_gap
    from energy.findings.limits import find_limits
    from energy.findings.steps import split_savings
    from energy.report.plots.facets import plot
    from energy.report.plots.gap import plot_gap
    from energy.report.plots.latency import plot_latency
    from energy.report.plots.roofline import plot_roofline
    from energy.report.plots.sweeps import plot_energy, plot_power, plot_savings
    from energy.report.table import table
    from energy.results.roofs import roofline

__all__ = [
    "crossovers",
    "find_limits",
    "plot",
    "plot_energy",
    "plot_gap",
    "plot_latency",
    "plot_power",
    "plot_roofline",
    "plot_savings",
    "predict",
    "roofline",
    "split_gap",
    "split_savings",
    "table",
]

# Imported on first use, so that nothing waits for seaborn until it draws.
_HOMES = {
    "crossovers": "findings.crossover",
    "find_limits": "findings.limits",
    "plot": "report.plots.facets",
    "table": "report.table",
    "plot_energy": "report.plots.sweeps",
    "plot_gap": "report.plots.gap",
    "plot_latency": "report.plots.latency",
    "plot_power": "report.plots.sweeps",
    "plot_roofline": "report.plots.roofline",
    "plot_savings": "report.plots.sweeps",
    "predict": "findings.curve",
    "roofline": "results.roofs",
    "split_gap": "findings.gap",
    "split_savings": "findings.steps",
}


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(import_module(f"energy.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
