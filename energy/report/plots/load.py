"""Energy per token against the rate of requests."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from energy.errors import EnergyError
from energy.findings.caveats import unlike_boundaries
from energy.findings.limits import Targets, describe_targets
from energy.findings.load import break_evens, predict_load, rates_between
from energy.findings.service import Service
from energy.report.load import Rates, open_services
from energy.report.plots.layout import Layout
from energy.report.plots.scales import log_ticks
from energy.report.plots.style import GREY, Plot, line_style, styled
from energy.report.text import subject
from energy.report.text.load import renamed, traffic_text
from energy.report.text.load_basis import basis
from energy.results.rows import known
from energy.settings.batches import PREDICTED_RATES, parse_rates
from energy.sources.load import Source
from energy.sources.services import IdleWatts, Requests
from energy.words import capital, count

MINUTE_S = 60


def plot_load(
    *sources: Source,
    rate: Rates = (),
    new_tokens: int | None = None,
    prompt_tokens: int | None = None,
    idle_w: IdleWatts = None,
    ax: Axes | None = None,
) -> Plot:
    """Predicted energy per token against the rate, with a point at each `rate`. Two set-ups also
    get their break-even.
    """
    services = open_services(sources, Requests(new_tokens, prompt_tokens), idle_w)
    return draw_load(services, parse_rates(rate, PREDICTED_RATES), {}, ax)


@styled()
def draw_load(
    services: Sequence[Service], rates: Sequence[float], targets: Targets, ax: Axes | None = None
) -> Plot:
    drawn = {
        chr(ord("A") + place): one
        for place, one in enumerate(services)
        if known(predict_load(one, one.capacity_per_s / 2, targets).j_per_token)
    }
    if not drawn:
        raise EnergyError(
            "This plot needs a run with j_per_token that meets the targets.", "Leave out --plot."
        )
    lettered = [renamed(one, letter) for letter, one in drawn.items()]
    crossings = break_evens(lettered[0], lettered[1], targets)[:1] if len(drawn) == 2 else []
    marked = [*rates, *(one.rate_per_s for one in crossings)]
    capacities = [one.capacity_per_s for one in lettered]
    span = [min(capacities) / 200, 3 * max(capacities), *np.outer(marked, (1 / 2, 2)).flat]
    along = rates_between(min(span), max(span))

    lines = [[predict_load(one, rate, targets) for rate in along] for one in lettered]

    within = f", within {describe_targets(targets)}" if targets else ""
    note = f"{capital(traffic_text(lettered[0]))}{within}, idle time included. "
    note += "Each jump adds a machine."
    note += " Dotted: extrapolated." * any(line[0].extrapolated_pct for line in lines)
    about = [f"{label}: {text}" for label, text in basis(lettered, (), targets)]
    if services[1:]:
        about.append(subject.credit([one.rows[0] for one in lettered]))
    notes = [note, *([] if services[1:] else subject.caption(services[0].rows)), " ".join(about)]
    plot, (axes, *_) = _layout(drawn, notes, len(services) > 1).stacked(ax)

    for index, (service, line) in enumerate(zip(lettered, lines, strict=True)):
        style, joules = line_style(index), [load.j_per_token for load in line]
        firm = [load.extrapolated_pct < 50 for load in line]
        axes.plot(MINUTE_S * along, joules, ":", color=style["color"])
        axes.plot(MINUTE_S * along, np.where(firm, joules, np.nan), color=style["color"])
        points = [predict_load(service, rate, targets).j_per_token for rate in rates]
        axes.plot(np.multiply(MINUTE_S, rates), points, **style)[0].set_linestyle("")
    for one in crossings:
        at = MINUTE_S * one.rate_per_s
        joule = predict_load(lettered[0], one.rate_per_s, targets).j_per_token
        left = at**2 > MINUTE_S**2 * along[0] * along[-1]
        axes.annotate(
            f"break-even:\n{count(float(f'{at:.2g}'))} a minute",
            (at, joule),
            (0, 48 if left else 30),
            textcoords="offset points",
            ha="center" if left else "left",
            arrowprops={"arrowstyle": "->", "color": GREY},
        )
    axes.set(xscale="log", yscale="log", xlabel="Requests a minute", ylabel="Energy per token (J)")
    axes.set_xmargin(0)
    log_ticks(axes.xaxis, axes.get_xlim())
    log_ticks(axes.yaxis, axes.get_ylim())
    return plot


def _layout(drawn: dict[str, Service], notes: list[str], named: bool) -> Layout:
    shared, marks = subject.split_marks([one.rows for one in drawn.values()])
    names = (f"{letter}: {one.name}" for letter, one in drawn.items() if named)
    legend = [(subject.noted(name, marks[i]), line_style(i)) for i, name in enumerate(names)]
    unlike = bool(unlike_boundaries([one.rows[0] for one in drawn.values()]))
    title = "Energy per token against load" + ": not like for like" * unlike
    return Layout(title, notes, subject.noted("PREDICTED", shared and f"runs: {shared}"), legend)
