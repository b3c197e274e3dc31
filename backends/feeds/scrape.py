"""The counts of a server that publishes them on /metrics."""

import re
from collections import defaultdict
from time import perf_counter
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from energy.errors import EnergyError
from energy.power.integrate import LONGEST_BRIDGE_S
from energy.settings import Settings
from energy.watch.feed import Counts, Say, Served
from energy.watch.samples import COUNTERS, NO_COUNTERS, RESET

from ..engines.server.counters import KNOWN, MODEL_LABEL, NAMES, Counters, Labels, total
from ..engines.server.request import Failure
from .server import WatchedServer

_BIRTH = "process_start_time_seconds"
# vLLM's page has 600 lines, and to parse them all would be most of a watch's cost.
_WANTED = re.compile(rf"\n((?:{'|'.join(map(re.escape, (*NAMES, _BIRTH)))})[ {{].*)")
_REMEDY = (
    "Start llama.cpp with --metrics, SGLang with --enable-metrics, or vLLM without "
    "--disable-log-stats. For any other server, such as Ollama, add `--listen PORT` and point "
    "its clients at that port: a proxy there counts the tokens."
)


class Page(NamedTuple):
    counters: Counters
    values: dict[str, float]
    models: set[str]
    birth: object  # it changes when the server restarts

    @property
    def identity(self) -> object:
        return self.counters, self.models, self.birth


class ScrapeFeed:
    def __init__(self, settings: Settings, say: Say) -> None:
        self._server, self._say, self._taken = WatchedServer(settings, False), say, list[Counts]()
        self._page, self._read_s, self._lost = self._scrape(), perf_counter(), ""
        self._server.identify(self._page.counters.engine)
        self._server.place()
        self._describe()

    def read(self) -> float | None:
        try:
            page, now_s = self._scrape(), perf_counter()
            gap = self._gap_before(page, now_s)
            if gap:
                self._server.identify(page.counters.engine)
        except EnergyError as error:
            if not self._lost:
                self._say(
                    f"{error.cause} Still watching; if this lasts, the record will have a gap."
                )
            # A counter spans a missed scrape, unless another server may have taken its place.
            gone = isinstance(error, Failure) and error.status in (None, 502, 503)
            self._lost = NO_COUNTERS if gone or self._lost == NO_COUNTERS else "missed"
            return None
        if self._lost:
            self._say("The server's counters are back.")
        if not gap and "sequence_steps" in page.values.keys() & self._page.values:
            steps = (one.values["sequence_steps"] for one in (page, self._page))
            page.values["sequence_steps"] = max(steps)  # a rounded mean can make it fall
        if gap or page.values["prompt_tokens"] > self._page.values["prompt_tokens"]:
            self._server.worked()
        self._page, self._read_s, self._lost = page, now_s, ""
        self._describe()
        self._taken.append(Counts(now_s, self.served, page.values, gap))
        return now_s

    def settled(self, last: bool) -> list[Counts]:
        taken, self._taken = self._taken, []
        return taken

    def stop(self) -> bool:
        return True

    def close(self) -> None:
        pass

    def _gap_before(self, page: Page, now_s: float) -> str:
        was = self._page
        fell = page.values["output_tokens"] < was.values["output_tokens"]
        if fell or page.identity != was.identity or self._server.is_gone():
            return RESET
        unsure = self._lost == NO_COUNTERS and page.birth is None
        return NO_COUNTERS if unsure or now_s - self._read_s > LONGEST_BRIDGE_S else ""

    def _describe(self) -> None:
        counters, self.target = self._page.counters, self._server.target
        description = self._server.described(self._page.models)
        self.served = Served(description, counters.books_late, counters.rounding)

    def _scrape(self) -> Page:
        try:
            page = read_page(self._server.client.own_text("/metrics"))
        except EnergyError as error:
            status = getattr(error, "status", 0)
            if status not in (None, 401, 403):  # the others' remedies speak of a sweep's options
                error.remedy = "See its log, and try again once it answers."
            if status not in (400, 404, 405, 501):
                raise
            page = None
        if not page:
            raise EnergyError("The server publishes no token counts at /metrics.", _REMEDY)
        return page


def read_page(text: str) -> Page | None:
    series: dict[str, list[tuple[Labels, float]]] = defaultdict(list)
    try:
        for family in text_string_to_metric_families("\n".join(_WANTED.findall(f"\n{text}"))):
            for sample in (sample for sample in family.samples if 0 <= sample.value < 1e18):
                series[sample.name].append((sample.labels, sample.value))
    except ValueError:
        return None
    models = {labels.get(MODEL_LABEL, "") for found in series.values() for labels, _ in found}
    for counters in KNOWN:
        found = {}
        for role, metrics in counters.metrics.items():
            totals = (total(role, metric, series[metric.partition("/")[0]]) for metric in metrics)
            if (value := next((one for one in totals if one is not None), None)) is not None:
                found[role] = value
        if found and counters.born_at_first_use:
            found = dict.fromkeys(COUNTERS[:2], 0.0) | found
        if found.keys() >= set(COUNTERS[:2]):
            return Page(counters, counters.values(found), models - {""}, series[_BIRTH] or None)
    return None
