"""What is said beside a table or a figure of many runs: its units, intervals and caveats."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from energy.findings.caveats import unshown_differences
from energy.findings.cells import Cell
from energy.findings.limits import has_few_requests
from energy.findings.pooling import Estimate
from energy.findings.setups import grouped
from energy.report.text.subject import column_label
from energy.results.columns import BY_NAME, column_of
from energy.results.rows import Row, known
from energy.words import capital, count, energy_unit, listed

_OF_POWER = ("J", "W", "%")


@dataclass(frozen=True)
class Quantity:
    """A column as people read it. Its figures are shown times `scale`."""

    column: str
    name: str
    unit: str = ""
    scale: float = 1.0

    def __str__(self) -> str:
        return capital(self.name) + (f" ({self.unit})" if self.unit else "")

    def scaled(self, estimate: Estimate) -> Estimate:
        return Estimate(*(self.scale * end for end in estimate))


def quantity(name: str, rows: Sequence[Row] = ()) -> Quantity:
    scale, unit = 1.0, column_of(name).unit
    if unit == "J":
        scale, unit = energy_unit(row[name] for row in rows)
    return Quantity(name, column_label(name, rows), "" if unit == "1/s" else unit, scale)


def is_metered(*names: str) -> bool:
    return any(name not in BY_NAME or BY_NAME[name].unit in _OF_POWER for name in names)


def intervals_note(cells: list[Cell], drawn_as: str) -> str:
    sizes = sorted({len(cell.runs) for cell in cells} - {1})
    if sizes:
        runs = " to ".join(map(count, dict.fromkeys((sizes[0], sizes[-1]))))
        return f"Means of {runs} runs; {drawn_as} 95% intervals between runs."
    barred = any(known(cell.estimate.high) for cell in cells)
    return f"One run each; {drawn_as} 95% intervals over its rounds." if barred else ""


def remarks(cells: list[Cell], keys: Sequence[str], value: str, left_out: int) -> list[str]:
    """What the keys hide, and what would make a reader trust the figures too much."""
    rows = [row for cell in cells for row in cell.runs]
    found = []
    if start := column_of(value).against:
        sizes = {row[start] for row in rows if known(row[start])}
        if not sizes <= {row["batch"] for row in rows} or (start == "first_batch" and sizes):
            against = listed(map(count, sorted(sizes)), "or")
            found.append(f"Each figure is against a smaller batch of its own run: {against}.")
    found += unshown_differences(rows, keys)
    if copies := _copies(cells):
        found.append(f"{listed(copies)} have the same figures. If one is a copy, leave it out.")
    few = [row["requests"] for row in rows if has_few_requests(row)]
    if value == "latency_p99_s" and few:
        found.append(f"A p99 here rests on as few as {count(min(few))} requests.")
    if left_out:
        found.append(f"Runs left out for lack of figures: {count(left_out)}.")
    return found


def _copies(cells: Iterable[Cell]) -> list[str]:
    for cell in cells:
        varied = [run for run in cell.runs if run["j_per_token_hi"] > run["j_per_token"]]
        for twins in grouped(varied, ("j_per_token", "j_per_token_hi")).values():
            if len(twins) > 1:
                return [run["run_id"] for run in twins[:2]]
    return []
