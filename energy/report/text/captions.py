"""What is said beside a table or a figure of many runs: its subject, units and caveats."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from energy.findings.cells import Cell
from energy.findings.limits import has_few_requests
from energy.findings.selection import key_text, some_of
from energy.findings.setups import CHOSEN, RECORDED, differ, grouped, missing_keys
from energy.flags import flag_named
from energy.results.columns import BY_NAME, LOADS, column_of
from energy.results.rows import Row, known
from energy.results.sweeps import coverage, device_name
from energy.words import capital, count, energy_unit, item, listed

_IMPLIED_BY = {"engine_version": ("engine",), "model_revision": ("model", "engine", "precision")}
_OF_POWER = ("J", "W", "%")


@dataclass(frozen=True)
class Quantity:
    """A column as people read it. Its figures are shown times `scale`."""

    name: str
    unit: str = ""
    scale: float = 1.0

    def __str__(self) -> str:
        return capital(self.name) + (f" ({self.unit})" if self.unit else "")


def quantity(name: str, rows: Sequence[Row] = ()) -> Quantity:
    items = " or ".join(dict.fromkeys(item(row["workload"]) for row in rows)) or "token"
    column = column_of(name)
    words, unit = column.label.format(item=items) or name.replace("_", " "), column.unit
    if unit == "J":
        scale, unit = energy_unit(row[name] for row in rows)
        return Quantity(words, unit, scale)
    return Quantity(words, "" if unit == "1/s" else unit)


def needs_a_meter(*names: str) -> bool:
    return any(name not in BY_NAME or BY_NAME[name].unit in _OF_POWER for name in names)


def level_text(name: str, value: object) -> str:
    """A key's value where no header says what it is: `batch 8`, but `bf16`."""
    if isinstance(value, str):
        return value
    if value is None:
        return f"{quantity(name).name} not stated"
    label = "{} W limit" if name == "power_limit_w" else column_of(name).value_label
    return label.format(key_text(value)) or f"{quantity(name).name} {key_text(value)}"


def subject(rows: list[Row], keys: Sequence[str], metered: bool) -> str:
    """What all the rows share, and no key shows."""
    first = rows[0]
    shared = {name for name in (*CHOSEN, *LOADS) if name not in keys and not differ(rows, name)}
    named = ("label", "model", "precision", "engine", "engine_options")
    parts = [first[name] for name in named if name in shared]
    if "device" in shared:
        parts.append(device_name(first) if "n_devices" in shared else first["device"])
    parts += [first["workload"]] if "workload" in shared else []
    parts += [
        level_text(name, first[name])
        for name in ("prompt_tokens", "new_tokens", *LOADS)
        if name in shared and known(first[name])
    ]
    sentences = [", ".join(filter(None, parts))]
    if metered and not differ(rows, "boundary"):
        sentences.append(f"Boundary {coverage(first)}")
    return " ".join(f"{sentence}." for sentence in sentences if sentence)


def intervals_note(cells: list[Cell], drawn_as: str) -> str:
    sizes = sorted({len(cell.runs) for cell in cells} - {1})
    alone = [cell for cell in cells if len(cell.runs) == 1]
    texts = []
    if sizes:
        runs = " to ".join(map(count, dict.fromkeys((sizes[0], sizes[-1]))))
        texts.append(f"Means of {runs} runs; {drawn_as} 95% intervals between runs.")
    if not sizes and any(known(cell.estimate.high) for cell in alone):
        texts.append(f"One run each; {drawn_as} 95% intervals over its rounds.")
    return " ".join(texts)


def remarks(cells: list[Cell], keys: Sequence[str], value: str, left_out: int) -> list[str]:
    """What the keys hide, and what would make a reader trust the figures too much."""
    rows = [row for cell in cells for row in cell.runs]
    hidden = [n for n in (*CHOSEN, *RECORDED, *LOADS) if n not in (*keys, "label", "boundary")]
    found = []
    if start := column_of(value).against:
        sizes = {row[start] for row in rows if known(row[start])}
        if not sizes <= {row["batch"] for row in rows} or (start == "first_batch" and sizes):
            against = listed(map(count, sorted(sizes)), "or")
            found.append(f"Each figure is against a smaller batch of its own run: {against}.")
    if unlike := [name for name in hidden if missing_keys(rows, _IMPLIED_BY.get(name, ()), [name])]:
        each = [f"{name} ({some_of((row[name] for row in rows), 4)})" for name in unlike]
        found.append(f"The runs also differ in {listed(each)}.")
    if copies := _copies(cells):
        found.append(f"{listed(copies)} have the same figures. If one is a copy, leave it out.")
    few = [row["requests"] for row in rows if has_few_requests(row)]
    if value == "latency_p99_s" and few:
        found.append(f"A p99 here rests on as few as {count(min(few))} requests.")
    if left_out:
        found.append(f"Runs left out for lack of figures: {count(left_out)}.")
    return found


def flag_meaning(name: str) -> str:
    """Without its remedy, which is for whoever measures, and not for a paper's reader."""
    return f"{name}: {flag_named(name).meaning}"


def _copies(cells: Iterable[Cell]) -> list[str]:
    for cell in cells:
        varied = [run for run in cell.runs if run["j_per_token_hi"] > run["j_per_token"]]
        for twins in grouped(varied, ("j_per_token", "j_per_token_hi")).values():
            if len(twins) > 1:
                return [run["run_id"] for run in twins[:2]]
    return []
