"""The plots that a report or a comparison has, by `--kind`."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import pandas as pd

from energy.errors import EnergyError
from energy.findings.comparison import Comparison
from energy.findings.limits import Targets
from energy.report.plots import presets
from energy.report.plots.gap import draw_gap
from energy.report.plots.roofline import plot_roofline
from energy.report.plots.style import Plot
from energy.report.plots.trace import plot_run_trace
from energy.results.rows import rows_of

PlotsByKind = Mapping[str, Callable[[], Plot]]  # each raises EnergyError if it lacks data


def run_plots(sweep: pd.DataFrame, folder: Path | None, targets: Targets) -> PlotsByKind:
    return _presets([sweep], targets) | {
        "roofline": partial(plot_roofline, sweep),
        "trace": partial(plot_run_trace, folder, rows_of(sweep)),
    }


def comparison_plots(sweeps: list[pd.DataFrame], comparison: Comparison) -> PlotsByKind:
    lines = _presets(sweeps, comparison.targets)
    rows = list(comparison.chosen.values())
    gaps = {
        "gap" if place == 1 else f"gap {place}": partial(draw_gap, rows[0], row)
        for place, row in enumerate(rows[1:], 1)
    }
    return {"energy": lines.pop("energy"), "gap": _no_gap, **gaps, **lines}


def _presets(sweeps: list[pd.DataFrame], targets: Targets) -> dict[str, Callable[[], Plot]]:
    return {
        "energy": partial(presets.plot_energy, *sweeps),
        "savings": partial(presets.plot_savings, *sweeps),
        "power": partial(presets.plot_power, *sweeps),
        "latency": partial(presets.draw_latency, sweeps, targets),
    }


def _no_gap() -> Plot:
    raise EnergyError("This plot needs two runs within the targets.", "Choose another --kind.")
