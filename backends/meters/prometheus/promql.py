"""Asking Prometheus, and what a power query's text and history say about it."""

import json
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import fmean, median
from typing import Any, NamedTuple
from urllib.parse import urlencode

import promql_parser as promql

from energy.errors import EnergyError, UsageError, first_line
from energy.power.sensor import BOUNDARIES

from ...address import NETWORK_ERRORS, Address, network_reason

Labels = Mapping[str, str]
Points = Sequence[tuple[float, str]]  # each a time and a value

TIMEOUT_S = 10.0
HISTORY = "10m"
LEAST_CHANGES = 4  # fewer could be changes of load, as against updates of the exporter

_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`([^`]*)`""")
_MATCH = {"Equal": "=", "NotEqual": "!=", "Re": "=~", "NotRe": "!~"}
_BOUNDARY_BY_NAME = {
    "gpu": r"DCGM_FI_DEV_(POWER_USAGE|BOARD_POWER|TOTAL_ENERGY|GPU_ENERGY)|(^|_)(gpu|nvidia_smi)_",
    "wall": r"(^|_)(ipmi|redfish|idrac|pdu)_",
    "chip": r"rapl_package",
}


class Query(NamedTuple):
    text: str
    alternatives: list[str]  # the metrics of `A or B`; else the text alone
    selectors: list[str]  # the stored series that it reads
    average_s: float  # the span that it averages over
    boundary: str | None  # None if neither stated nor known


class Timing(NamedTuple):
    scrape_s: float
    update_s: float | None  # None if the values have not changed often enough to tell


def parse_query(text: str) -> Query:
    """PromQL, after an optional boundary, as in `wall=ipmi_dcmi_power_consumption_watts`."""
    stated = re.match(rf"\s*({'|'.join(BOUNDARIES)})\s*=(?!=)", text)
    text = text[stated.end() if stated else 0 :].strip()
    nodes = _nodes(text)
    ranged = [n for n in nodes if isinstance(n, promql.MatrixSelector | promql.SubqueryExpr)]
    series = [n.vector_selector if isinstance(n, promql.MatrixSelector) else n for n in nodes]
    metrics = [node for node in series if isinstance(node, promql.VectorSelector)]
    if not metrics:
        raise UsageError("--query names no metric.", "Give one whose values are watts.")
    selectors = list(dict.fromkeys(map(_selector, metrics)))
    average_s = max((node.range.total_seconds() for node in ranged if node.range), default=0.0)
    names = [metric.name or "" for metric in metrics]
    if not average_s and re.search(r"(?i)energy_consumption|joules|_total$", names[0]):
        raise UsageError(
            "--query must give watts, and this metric counts energy.",
            "Write it as `rate(METRIC[1m])`, divided by 1000 if it counts millijoules.",
        )
    if any(_is_joules_over_1000(node) for node in nodes):
        raise UsageError("This metric counts joules, not millijoules.", "Leave out the `/ 1000`.")
    known = [
        boundary
        for boundary, pattern in _BOUNDARY_BY_NAME.items()
        if all(re.search(pattern, name) for name in names)
    ]
    boundary = stated[1] if stated else next(iter(known), None)
    alternatives = selectors if all(map(_only_chooses, nodes)) else [text]
    return Query(text, alternatives, selectors, average_s, boundary)


def _nodes(text: str) -> list[promql.Expr]:
    # The parser takes a backslash in a `raw string` for an escape.
    text = _QUOTED.sub(lambda found: found[0] if found[1] is None else _string(found[1]), text)
    nodes: list[promql.Expr] = []
    try:
        promql.walk(promql.parse(text), nodes.append)
    except ValueError as error:
        raise UsageError(f"--query is not PromQL: {first_line(error)}.", "Correct it.") from None
    return nodes


def _selector(metric: promql.VectorSelector) -> str:
    """The parser's own text of it loses the escapes in its values."""
    matchers = (
        found.name + _MATCH[str(found.op).rpartition(".")[2]] + _string(found.value)
        for found in metric.matchers.matchers
    )
    return f"{metric.name or ''}{{{','.join(matchers)}}}"


def _string(value: str) -> str:
    return json.dumps(value, ensure_ascii=False)


def _only_chooses(node: promql.Expr) -> bool:
    if isinstance(node, promql.BinaryExpr):
        return str(node.op) == "or" and not (node.modifier and node.modifier.matching)
    return isinstance(node, promql.VectorSelector) and not node.offset and not node.at


def _is_joules_over_1000(node: promql.Expr) -> bool:
    return (
        isinstance(node, promql.BinaryExpr)
        and (str(node.op), str(node.rhs)) == ("/", "1000")
        and "ENERGY_JOULES_TOTAL" in str(node.lhs)
    )


def timing(history: Sequence[Points]) -> Timing | None:
    """The slowest periods among these series' raw samples. None before any has two.

    An exporter may be scraped every second and still read its sensor only every 30, as DCGM's does.
    """
    scrapes_s, updates_s = [], []
    for samples in history:
        if len(samples) > 1:
            scrapes_s.append(median(b[0] - a[0] for a, b in pairwise(samples)))
        changes_s = [after[0] for before, after in pairwise(samples) if after[1] != before[1]]
        if len(changes_s) >= LEAST_CHANGES:
            gaps_s = sorted(b - a for a, b in pairwise(changes_s))
            # A long gap is several updates that happened to give the same value.
            usual_s = gaps_s[len(gaps_s) // 4]
            updates_s.append(fmean(gap_s for gap_s in gaps_s if gap_s <= 2.5 * usual_s))
    return Timing(max(scrapes_s), max(updates_s, default=None)) if scrapes_s else None


class Prometheus:
    def __init__(self, url: str, timeout_s: float = TIMEOUT_S) -> None:
        self._timeout_s = timeout_s
        self._address = Address.parse(url, "--prometheus", "http://localhost:9090")
        self._path = re.sub(r"/(graph|query|api/v1(/query)?)$", "", self._address.path)

    def now(self, query: str) -> list[tuple[Labels, float]]:
        """Each series of the query, with its present value."""
        found = self._ask(query, "vector")
        return [(series["metric"], float(series["value"][1])) for series in found]

    def history(self, selectors: Sequence[str], end_s: float | None = None) -> list[Points]:
        """The last raw samples of each series, on Prometheus's clock."""
        at = {"time": f"{end_s:.3f}"} if end_s else {}
        found = [self._ask(f"{selector}[{HISTORY}]", "matrix", **at) for selector in selectors]
        return [series["values"] for matrix in found for series in matrix]

    def over(
        self, query: str, start_s: float, end_s: float, step_s: float
    ) -> list[tuple[Labels, Points]]:
        times = {
            "start": f"{start_s:.3f}",
            "end": f"{end_s + 1e-3:.3f}",
            "step": f"{round(1000 * step_s)}ms",
        }
        return [(one["metric"], one["values"]) for one in self._ask(query, "matrix", **times)]

    def _ask(self, query: str, kind: str, **times: str) -> list[dict[str, Any]]:
        try:
            status, body = self._address.fetch(
                f"{self._path}/api/v1/query{'_range' if 'step' in times else ''}",
                urlencode({"query": query, **times}).encode(),
                timeout_s=self._timeout_s,
                content_type="application/x-www-form-urlencoded",
            )
        except NETWORK_ERRORS as error:
            raise EnergyError(
                f"Cannot reach Prometheus: {network_reason(error)}.",
                "Check that it is running, and that --prometheus has its address and port.",
            ) from None
        if status in (401, 403):
            raise EnergyError(
                f"Prometheus denied access (status {status}).",
                "Give its user and password as in `--prometheus https://USER:PASSWORD@HOST`.",
            )
        try:
            answer = json.loads(body)
            if answer["status"] != "success":
                # Its message goes on to repeat labels, which name hosts.
                reason = self._address.quote(re.split(r"[{\[]", answer["error"])[0])
                raise EnergyError(f"Prometheus cannot run the query: {reason}.", "Check --query.")
            if answer["data"]["resultType"] != kind:
                raise UsageError(
                    "--query must give one current value for each device.",
                    "Name a metric, without a [range] after it.",
                )
            return list(answer["data"]["result"])
        except (ValueError, KeyError, TypeError):
            raise EnergyError(
                f"--prometheus does not answer as Prometheus does (status {status}).",
                "Give the address of Prometheus itself, usually port 9090, not an exporter's.",
            ) from None
