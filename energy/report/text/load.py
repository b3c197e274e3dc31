"""The table and the findings of set-ups at a rate, as text. Several runs go by letter."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from energy.findings import caveats
from energy.findings.cost import Tariff, describe_tariff
from energy.findings.limits import Targets, describe_targets
from energy.findings.load import BreakEven, highest_rate, on_machines, predict_load
from energy.findings.service import Service
from energy.report.text import subject
from energy.report.text.grids import NO_COST, Grid, Summary, amount, grid
from energy.report.text.load_basis import OF_THE_WORK, basis, by_text
from energy.results.rows import Row, flags_of, known
from energy.settings.batches import PREDICTED_RATES
from energy.words import count, energy, figure, listed, percent, rate_text

LEVEL = 1.05  # a smaller lead is within the error of a sensor, and of the prediction
SAID_IN_THE_TEXT = {"external", "predicted", "idle_unloaded"}
METHOD = (
    "The figures at a rate are predicted, not measured: for Poisson arrivals of requests of one "
    "length, by a birth-death chain over each sweep's speed and power by batch size, with idle "
    "power for the time without a request."
)


def summarise_load(
    services: Sequence[Service],
    loads: list[Row],
    crossings: list[BreakEven],
    targets: Targets,
    tariff: Tariff | None,
) -> Summary:
    """`loads` are the rows of `load_rows`."""
    letters = {one.name: chr(ord("A") + place) for place, one in enumerate(services)}
    title = " against ".join(letters) if len(letters) < 4 else f"{len(letters)} runs"
    key, heading = [(letters[one.name], _subject(one.rows[0])) for one in services], []
    if not services[1:]:
        title, key = subject.title_of(services[0].rows[0]), []
        heading = subject.heading(services[0].rows)
    services = [renamed(one, letters[one.name]) for one in services]
    loads = [row | {"run_id": letters[row["run_id"]]} for row in loads]
    texts = _findings(services, loads, targets)
    if len(services) == 2 and all(known(one.idle_w) for one in services):
        named = [replace(one, cheaper_above=letters[one.cheaper_above]) for one in crossings]
        texts.append(_break_even(services[0], services[1], named, targets))
    rates = {*(row["rate_per_s"] for row in loads), *(one.rate_per_s for one in crossings[:1])}
    details = basis(services, sorted(rates), targets)
    flags = flags_of(*loads)
    details += [("Cost", NO_COST)] if tariff and "estimated" in flags else []
    table = _grid(services, loads, targets, tariff)
    # Others measured the runs, but not this prediction.
    finding = subject.qualified(subject.joined(*texts, by=" "), flags - {"external"})
    return Summary(f"{title}, predicted", heading, [table], finding, details, flags, key)


def renamed(service: Service, name: str) -> Service:
    return replace(service, rows=[row | {"run_id": name} for row in service.rows])


def _subject(row: Row) -> str:
    shown = subject.describe([row | {"run_id": ""}], OF_THE_WORK)
    return subject.joined(row["run_id"], " ".join(shown), by=": ")


def traffic_text(service: Service) -> str:
    return f"random arrivals, {count(service.new_tokens)}-token answers"


def _grid(
    services: Sequence[Service], loads: list[Row], targets: Targets, tariff: Tariff | None
) -> Grid:
    def shown(name: str) -> Callable[[Row], str]:
        return lambda row: figure(row[name])

    def load(row: Row) -> str:
        rate = rate_text(row["rate_per_s"], short=True)
        return f"{row['run_id']} {rate}" if services[1:] else rate

    columns: dict[str, Callable[[Row], str]] = {
        "Load": load,
        "Devices": lambda row: count(row["devices"]),
        "Batch": shown("busy_batch"),
        "J/token": shown("j_per_token"),
        "J/answer": shown("j_per_request"),
        "Idle": lambda row: percent(row["idle_share_pct"]),
        "Latency s": shown("latency_s"),
    }
    waits = {"ms_per_token": "ms/token", "ttft_ms": "TTFT ms", "latency_p99_s": "p99 s"}
    columns |= {waits[name]: shown(name) for name in targets}
    months = {"kWh/mo": "kwh", "Cost/mo": "cost", "g CO2/mo": "gco2"}
    columns |= {header: partial(amount, f"{name}_per_month") for header, name in months.items()}
    within = f"within {describe_targets(targets)}" if targets else ""
    prices = f"at {describe_tariff(tariff)}" if tariff else ""
    title = subject.joined(f"Predicted for {traffic_text(services[0])}", within, prices)
    marks = by_text(services, lambda one: ", ".join(subject.marks(one.rows)))
    title += f" (runs: {marks})" if marks else ""
    note = "Batch is the mean while busy."
    if any(known(row["idle_share_pct"]) for row in loads):
        note = "Batch: mean while busy. Idle: share of energy spent waiting."
    note += " ≥: lower bound." if any(row["cost_is_lower_bound"] > 0 for row in loads) else ""
    ordered = sorted(loads, key=lambda row: row["rate_per_s"])
    return replace(grid(ordered, columns, title, note), labelled=True)


def _findings(services: Sequence[Service], loads: list[Row], targets: Targets) -> list[str]:
    texts = []
    for one in services:
        if not all(known(row["devices"]) for row in loads if row["run_id"] == one.name):
            alone = on_machines(one, 1e-6 * one.capacity_per_s)
            takes = describe_targets({n: float(f"{getattr(alone, n):.3g}") for n in targets})
            who = f" of {one.name}" if services[1:] else ""
            texts.append(f"No number of devices{who} is fast enough: a lone request takes {takes}.")
    rates = sorted({row["rate_per_s"] for row in loads})
    for rate in dict.fromkeys((rates[0], rates[-1])):
        priced = [row for row in loads if row["rate_per_s"] == rate and known(row["j_per_token"])]
        if not services[1:] and priced:
            texts.append(_of_one(services[0], priced[0]))
        elif priced[1:]:
            texts.append(_cheapest(services, sorted(priced, key=lambda row: row["j_per_token"])))
    if unmetered := [one.name for one in services if not known(one.idle_w)]:
        who = f" for {listed(unmetered)}" if services[1:] else ""
        texts.append(f"No power was measured{who}, so energy is unknown.")
    return texts


def _of_one(service: Service, row: Row) -> str:
    best = min(service.rows, key=lambda one: one["j_per_token"])
    return (
        f"At {rate_text(row['rate_per_s'])}, a token is predicted to cost "
        f"{energy(row['j_per_token'])}, idle time included: "
        f"{figure(row['j_per_token'] / best['j_per_token'])}× as much as at a steady batch "
        f"{count(best['batch'])}."
    )


def _cheapest(services: Sequence[Service], rows: list[Row]) -> str:
    best, *others = rows
    ratios = {row["run_id"]: row["j_per_token"] / best["j_per_token"] for row in others}
    level = [best["run_id"], *(name for name, ratio in ratios.items() if ratio < LEVEL)]
    claim = (
        "are predicted to take about the same" if level[1:] else "is predicted to take the least"
    )
    text = f"{listed(level)} {claim} energy"
    if dearer := [f"{name} {figure(ratio)}×" for name, ratio in ratios.items() if ratio >= LEVEL]:
        text += f"; {listed(dearer).replace(' ', ' takes ', 1)} as much"
    firsts = [one.rows[0] for one in services if one.name in (best["run_id"], *ratios)]
    return caveats.like_for_like(f"At {rate_text(best['rate_per_s'])}, {text}.", firsts)


def _break_even(a: Service, b: Service, crossings: list[BreakEven], targets: Targets) -> str:
    if not crossings:
        ends = PREDICTED_RATES[0], highest_rate([a, b])
        watts = [[predict_load(one, rate, targets).power_w for one in (a, b)] for rate in ends]
        for cheaper, ratios in ((a, [y / x for x, y in watts]), (b, [x / y for x, y in watts])):
            if max(ratios) >= LEVEL:
                return f"They never break even: {cheaper.name} takes less at every rate."
        return ""
    first, last = crossings[0], crossings[-1]
    below = a if first.cheaper_above == b.name else b
    text = (
        f"They break even at about {rate_text(first.rate_per_s, 2)}: with less traffic "
        f"{below.name} is cheaper to run, and with more {first.cheaper_above}."
    )
    there = (predict_load(one, first.rate_per_s, targets) for one in (a, b))
    if several := [
        f"{count(one.devices)} devices of {one.run_id}" for one in there if one.devices > 1
    ]:
        text += f" That load needs {listed(several)}."
    if crossings[1:]:
        text += (
            f" With still more the lead changes again, and {last.cheaper_above} keeps it "
            f"from about {rate_text(last.rate_per_s, 2)}."
        )
    return text
