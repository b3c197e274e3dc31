"""The servers and GPUs whose series a Prometheus has stored, on one grid of times."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from energy.errors import EnergyError
from energy.power.integrate import LONGEST_BRIDGE_S
from energy.power.trace import Floats, Trace
from energy.watch.samples import COUNTERS, GAUGES

from ..engines.server.counters import KNOWN, MODEL_LABEL, Counters, Labels, total
from ..engines.server.discover import model_name
from ..meters.prometheus.meter import DCGM_POWER, DCGM_POWER_BEFORE_4_9, MOST_BOARD_W, MOST_W
from ..meters.prometheus.promql import Prometheus, Query, Timing, timing
from .pairing import HOST_LABELS, Device, Server, pod_of

# Each with the joules in its unit.
ENERGY = {"DCGM_FI_DEV_GPU_ENERGY_JOULES_TOTAL": 1.0, "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION": 1e-3}
MOST_SAMPLES = 250_000  # of one metric. Counters lose nothing by a longer step
PAGE_SAMPLES, PAGE_TIMES = 100_000, 10_000  # Prometheus refuses over 11,000 times in one query
LOOKS = 200  # for where in the range a metric has samples
_SERVER_LABELS = ("instance", "cluster", "namespace", "pod", MODEL_LABEL, "model", *HOST_LABELS)

Series = list[tuple[Labels, Floats]]


class Extent(NamedTuple):
    """Where a metric has samples, rounded up to whole seconds, and its most series at once."""

    first_s: float
    last_s: float
    series: int


class Stored:
    def __init__(
        self, prometheus: Prometheus, query: Query | None, start_s: float, end_s: float
    ) -> None:
        self._prometheus, self._query = prometheus, query
        outputs = {counters.name("output_tokens"): counters for counters in KNOWN}
        tokens = self._extents(list(outputs), start_s, end_s)
        if not tokens:
            raise EnergyError(
                "Prometheus has no token counts from vLLM, llama.cpp or SGLang for that time.",
                "Have it scrape the server's /metrics, which llama.cpp has with --metrics "
                "and SGLang with --enable-metrics. Or give an earlier --since.",
            )
        names = query.selectors if query else [*ENERGY, DCGM_POWER, DCGM_POWER_BEFORE_4_9]
        self._power = self._extents(names, start_s, end_s)
        if not self._power:
            raise EnergyError(
                f"Prometheus has no power for that time from {'--query' if query else 'DCGM'}.",
                "Have it scrape dcgm-exporter, or name another metric of watts with --query.",
            )
        self._engines = [outputs[name] for name in tokens]
        counted, metered = self._timing(tokens), self._timing(self._power)
        self._scrape_s = metered.scrape_s
        self.update_s = max(metered.update_s or 0, metered.scrape_s)
        # An exporter that reads less often than it is scraped gives readings that old, on average.
        self.stale_s = self.update_s / 2 if self.update_s > 1.5 * metered.scrape_s else 0.0
        # The grid ends where the samples do, so that a past gives one total whenever it is read.
        firsts_s, lasts_s, series = zip(*tokens.values(), strict=True)
        if min(firsts_s) > start_s + counted.scrape_s:  # by then each target has its first scrape
            start_s = min(firsts_s) + max(counted.scrape_s - 1, 0)
        end_s = min(end_s, max(lasts_s))
        self._series = max(sum(series), *(extent.series for extent in self._power.values()))
        step_s = max(
            counted.scrape_s, self.update_s, (end_s - start_s) * self._series / MOST_SAMPLES
        )
        steps = max(int((end_s - start_s) / step_s), 1)
        self.step_s = math.floor(1000 * (end_s - start_s) / steps) / 1000
        self._grid_s = round(end_s, 3) - self.step_s * np.arange(steps, -1, -1)

    def servers(self) -> list[Server]:
        return [server for counters in self._engines for server in self._servers(counters)]

    def devices(self) -> tuple[list[Device], list[Device]]:
        """Each board under each of its pods, and each once. A counter comes before a gauge."""
        counted: list[tuple[Labels, Floats]] = []
        for name in (name for name in ENERGY if name in self._power):
            times = {_key(labels): values for labels, values in self._ask(f"timestamp({name})")}
            for labels, values in self._ask(name):
                time_s = _new_scrapes(times.get(_key(labels), values * np.nan))
                joules = np.where(np.isnan(time_s), np.nan, values * ENERGY[name])
                counted.append((labels, np.array([time_s, joules])))
        moving = {_board(labels) for labels, both in counted if pd.Series(both[1]).nunique() > 1}
        counted = [(labels, both) for labels, both in counted if _board(labels) in moving]
        gauges = [name for name in self._power if name not in ENERGY]
        window = f"{round(1000 * max(self.step_s, 2 * self._scrape_s))}ms"
        if self._query:
            ranges = [f"({self._query.text}\n)[{window}:{round(1000 * self._scrape_s)}ms]"]
        else:
            wider = [name for name in gauges if self._power[name].series > len(moving)]
            ranges = [f"{name}[{window}]" for name in wider]
        sampled = [found for one in ranges for found in self._ask(f"avg_over_time({one})")]
        series = counted + [found for found in sampled if _board(found[0]) not in moving]
        return list(self._devices(series, by_pod=True)), list(self._devices(series, by_pod=False))

    def _extents(self, names: Sequence[str], start_s: float, end_s: float) -> dict[str, Extent]:
        """Of those that have samples in that time."""
        found = {name: self._extent(name, math.floor(start_s), math.ceil(end_s)) for name in names}
        return {name: one for name, one in found.items() if one and one.last_s > start_s + 1}

    def _extent(self, name: str, start_s: float, end_s: float) -> Extent | None:
        """Looks at the whole range, and then closer at its first and last part with samples."""
        step_s = math.ceil((end_s - start_s) / LOOKS)
        first_s = end_s - step_s * (math.ceil((end_s - start_s) / step_s) - 1)
        query = f"count(count_over_time({name}[{step_s}s]))"
        if not (found := self._prometheus.over(query, first_s, end_s, step_s)):
            return None
        time_s, series = np.array(found[0][1], float).T
        rough = first = last = Extent(time_s[0], time_s[-1], int(series.max()))
        if step_s > 1:
            first, last = (self._extent(name, at_s - step_s, at_s) or rough for at_s in rough[:2])
        return Extent(first.first_s, last.last_s, rough.series)

    def _timing(self, extents: dict[str, Extent]) -> Timing:
        """From the raw samples near the end."""
        name, extent = next(iter(extents.items()))
        if not (found := timing(self._prometheus.history([name], extent.last_s)[:50])):
            raise EnergyError(
                f"Prometheus has too few samples of {name.partition('{')[0]} for that time.",
                "Wait for more scrapes, or give an earlier --since.",
            )
        return found

    def _ask(self, query: str) -> Series:
        """A page at a time, so that neither side holds more than it allows."""
        found: dict[Any, tuple[Labels, Floats]] = {}
        grid_s, page = self._grid_s, min(max(PAGE_SAMPLES // self._series, 1), PAGE_TIMES)
        for first in range(0, len(grid_s), page):
            ends_s = grid_s[first], grid_s[first : first + page][-1]
            for labels, points in self._prometheus.over(query, *ends_s, self.step_s):
                values = found.setdefault(_key(labels), (labels, np.full(len(grid_s), np.nan)))[1]
                times_s, texts = zip(*points, strict=True)
                places = np.rint((np.array(times_s) - grid_s[0]) / self.step_s).astype(int)
                values[places] = list(map(float, texts))
        return list(found.values())

    def _servers(self, counters: Counters) -> Iterator[Server]:
        output, answers = counters.name("output_tokens"), dict[str, Any]()

        def by_server(query: str) -> dict[Any, Series]:
            if query not in answers:
                answers[query] = defaultdict(list)
                for labels, values in self._ask(query):
                    answers[query][tuple(map(labels.get, _SERVER_LABELS))].append((labels, values))
            return answers[query]  # type: ignore[no-any-return]

        resets = by_server(f"resets({output}[{round(1000 * self.step_s)}ms]) > 0")
        for key, scrapes in by_server(f"timestamp({output})").items():
            found = {}
            for role, metrics in counters.metrics.items():
                totals = (total(role, m, by_server(m.partition("/")[0])[key]) for m in metrics)
                if (values := next((one for one in totals if one is not None), None)) is not None:
                    found[role] = values
            if not found.keys() >= set(COUNTERS[:2]):
                continue
            whole = np.isfinite(found[COUNTERS[0]] + found[COUNTERS[1]])
            time_s = np.where(whole, _new_scrapes(scrapes[0][1]), np.nan)
            reset = np.any([np.isfinite(values) for _, values in resets[key]], axis=0)
            table = pd.DataFrame(counters.values(found)).reindex(columns=[*COUNTERS, *GAUGES])
            labels = scrapes[0][0]
            named = labels.get(MODEL_LABEL) or labels.get("model")
            model = model_name(named) if named else ""
            if np.isfinite(time_s).sum() > 1:
                yield Server(labels, counters, model, table.assign(time_s=time_s, reset=reset))

    def _devices(self, series: Series, by_pod: bool) -> Iterator[Device]:
        copies = defaultdict(list)
        for labels, values in series:
            copies[_board(labels), by_pod and pod_of(labels)].append((labels, values))
        for (key, _), found in copies.items():
            labels, values = found[0]
            for _, other in found[1:]:
                values = np.where(np.isnan(values), other, values)
            if sampled := values.ndim == 1:
                late_s = max(self._scrape_s - self.step_s / 2, 0)  # of the middle of a wider window
                time_s, watts = self._grid_s - late_s, values
                seconds = np.full(len(time_s), self.step_s)
            else:  # an exporter repeats its last reading until it takes another
                time_s, joules = values[:, np.isfinite(values).all(axis=0)]
                new = np.r_[True, (np.diff(joules) != 0) & (np.diff(time_s) > 0)]
                time_s, seconds = time_s[new][1:], np.diff(time_s[new])
                watts = np.diff(joules[new]) / seconds
            sound = (watts >= 0) & (watts <= (MOST_BOARD_W if "UUID" in labels else MOST_W))
            sound &= seconds <= max(LONGEST_BRIDGE_S, 3 * self.step_s)
            if sound.any():
                power = Trace(time_s[sound], watts[sound], seconds[sound])
                yield Device(key, labels, power, np.isfinite(np.atleast_2d(values)[-1]), sampled)


def _new_scrapes(time_s: Floats) -> Floats:
    """NaN where Prometheus only repeats a last sample, as it does for five minutes."""
    return np.where(time_s == np.r_[np.nan, time_s[:-1]], np.nan, time_s)


def _key(labels: Labels) -> tuple[tuple[str, str], ...]:
    return tuple(sorted(item for item in labels.items() if item[0] != "__name__"))


def _board(labels: Labels) -> str:
    return labels.get("UUID") or repr(_key(labels))
