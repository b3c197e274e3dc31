"""The words for what was measured, in headings, captions, legends and the methods."""

from collections.abc import Iterable, Sequence

from energy.findings.caveats import boundaries_of, unlike_boundaries
from energy.findings.selection import key_text, some_of
from energy.findings.setups import CHOSEN, differ
from energy.flags import VOIDS, flag_named, marks_of, with_effect
from energy.power.sensor import BOUNDARIES
from energy.results.columns import DEVICE_SETTINGS, LOADS, TOOL, column_of
from energy.results.rows import Row, flags_of, measured, row_of, stated
from energy.words import capital, count, engine_name, item, listed
from energy.workloads import workload_of

MOST_NAMED = 12
# Any other column of the set-up is named by its own label.
_WORDED = {"label", "model", "device", "n_devices", "precision", "engine", "engine_options"}
_WORDED |= {"workload", "prompt_tokens", "new_tokens", "boundary", "meter"}


def describe(rows: list[Row], keys: Sequence[str]) -> list[str]:
    """Sentences on what all the rows share, and no key shows. The boundary is left to its note."""
    shared = [name for name in (*CHOSEN, *LOADS) if name not in keys and not differ(rows, name)]
    row = row_of({name: rows[0][name] for name in shared})
    rest = [level_text(n, row[n]) for n in shared if n not in _WORDED and stated(row[n])]
    sentences = [joined(row["label"], summary_line(row)), row["engine_options"], lengths_of(row)]
    sentences.append(capital(joined(*rest)))
    return [f"{sentence}." for sentence in sentences if sentence]


def caption(rows: list[Row]) -> list[str]:
    """For a plot of one sweep, which travels without its report."""
    seen = boundary_note(rows[0]) if measured(rows, "j_per_token") else "No power measured."
    unnamed = [] if title_of(rows[0] | {"run_id": ""}) else [f"{rows[0]['run_id']}."]
    return [" ".join([*unnamed, *describe(rows[:1], LOADS)]), joined(seen, credit(rows), by=" ")]


def heading(rows: list[Row], sensor_note: str = "") -> list[tuple[str, str]]:
    row = (measured(rows) or rows)[0]
    meter = "none: speed only" if row["meter"] == "none" else row["meter"]
    limits = (level_text(name, row[name]) for name in DEVICE_SETTINGS if stated(row[name]))
    lines = {
        "Label": row["label"],
        "Device": joined(device_name(row), *limits),
        "Model": joined(row["model"], row["precision"], engine_name(row["engine"])),
        "Work": joined(row["workload"], lengths_of(row)),
        "Meter": noted(meter, sensor_note),
        "Covers": coverage(row) if row["boundary"] or measured(rows, "j_per_token") else "",
        "Source": source_of(row),
    }
    return [(label, text) for label, text in lines.items() if text]


def setup_clause(rows: list[Row]) -> str:
    """Every set-up among the rows, as part of a sentence."""
    parts = {
        "in": each(row["precision"] for row in rows),
        "on": each(map(device_name, rows)),
        "under": each(noted(row["engine"], row["engine_options"]) for row in rows),
    }
    model = each(row["model"] for row in rows) or "a model that was not recorded"
    return " ".join([model, *(f"{word} {text}" for word, text in parts.items() if text)])


def work_clause(rows: list[Row]) -> str:
    kinds = [workload_of(row["workload"]) for row in rows]
    work = each(noted(kind.name, kind.meaning) for kind in kinds)
    sizes = {
        "batch size {}": numbers(rows, "batch"),
        "{} requests/s": numbers(rows, "rate_per_s"),
        "prompts of {} tokens": numbers(rows, "prompt_tokens"),
        "{} generated tokens": numbers(rows, "new_tokens"),
    }
    loads = "; ".join(form.format(text) for form, text in sizes.items() if text)
    return joined(f"the workload was {work or 'not recorded'}", loads, by=", with ")


def boundary_clause(rows: list[Row]) -> str:
    names = (row["boundary"] for row in rows)
    named = (f"the {name} boundary ({BOUNDARIES[name]})" for name in names if name in BOUNDARIES)
    return f"at {each(named) or 'a boundary that is not stated'}"


def boundary_notes(rows: list[Row]) -> list[str]:
    return unlike_boundaries(rows) or [boundary_note(rows[0])]


def boundary_note(row: Row) -> str:
    return f"Covers {coverage(row)}." if row["boundary"] else "What the meter covers is not stated."


def coverage(row: Row) -> str:
    """The boundary, with what it covers."""
    name = row["boundary"]
    return f"{BOUNDARIES[name]} ({name})" if name in BOUNDARIES else name or "not stated"


def covers(rows: list[Row]) -> str:
    seen = each((BOUNDARIES.get(row["boundary"]) or row["boundary"] for row in rows), "or")
    return f"This covers {seen}." if seen else boundary_note(rows[0])


def qualified(finding: str, flags: set[str]) -> str:
    """A finding may be quoted alone, so it begins with any mark of its figures, and any doubt."""
    finding = finding[:1].lower() + finding[1:]
    voids = with_effect(VOIDS, flags)
    reasons = "; ".join(flag_named(name).reason for name in voids)
    marked = capital(joined("; ".join(marks_of(flags - {*voids})), finding, by=": "))
    return f"This may not be the work's energy: {reasons}. {marked}" if voids else marked


def marks(rows: list[Row], with_boundary: bool = False) -> list[str]:
    """What must go with these figures wherever they are shown."""
    boundary = [rows[0]["boundary"] or "boundary not stated"] if with_boundary else []
    return [*marks_of(flags_of(*rows)), *boundary]


def split_marks(runs: list[list[Row]]) -> tuple[str, list[str]]:
    """The marks of all these runs, and what each has besides, with its boundary if they differ."""
    unlike = bool(boundaries_of([rows[0] for rows in runs])[1:])
    every = [marks(rows, unlike) for rows in runs]
    shared = [mark for mark in every[0] if all(mark in own for own in every)]
    return "; ".join(shared), ["; ".join(m for m in own if m not in shared) for own in every]


def title_of(row: Row) -> str:
    return joined(row["model"], device_name(row), by=" on ") or row["run_id"]


def summary_line(row: Row) -> str:
    work = "" if workload_of(row["workload"]).watched else row["workload"]
    return joined(title_of(row), row["precision"], engine_name(row["engine"]), work)


def run_name(row: Row) -> str:
    return joined(*dict.fromkeys([row["label"], row["run_id"]]), by=": ")


def marked_name(rows: list[Row]) -> str:
    return noted(run_name(rows[0]), "; ".join(marks(rows)))


def by_label(rows: list[Row]) -> list[Row]:
    """Each run's row under its label, where that is no other's too."""
    labels = [row["label"] for row in rows]
    return [
        row | {"run_id": row["label"]} if row["label"] and labels.count(row["label"]) == 1 else row
        for row in rows
    ]


def device_name(row: Row) -> str:
    many = f"{count(row['n_devices'])} × " if row["n_devices"] > 1 else ""
    return many + row["device"] if row["device"] else ""


def credit(rows: list[Row]) -> str:
    names = each(row["published_by"] for row in rows)
    return names and f"Data: {names}."


def source_of(row: Row) -> str:
    return "" if row["source"] == TOOL else row["source"]


def lengths_of(row: Row) -> str:
    kinds = {"prompt_tokens": "prompt", "new_tokens": "new"}
    lengths = [f"{count(row[name])} {kind}" for name, kind in kinds.items() if row[name] > 0]
    return f"{' + '.join(lengths)} tokens" if lengths else ""


def items(rows: Iterable[Row]) -> str:
    return " or ".join(dict.fromkeys(item(row["workload"]) for row in rows)) or "token"


def column_label(name: str, rows: Iterable[Row] = ()) -> str:
    return column_of(name).label.format(item=items(rows)) or name.replace("_", " ")


def level_text(name: str, value: object) -> str:
    """A key's value where no header says what it is: `batch 8`, but `bf16`."""
    if isinstance(value, str):
        return value
    if value is None:
        return f"{column_label(name)} not stated"
    label = column_of(name).value_label
    return label.format(key_text(value)) or f"{column_label(name)} {key_text(value)}"


def numbers(rows: list[Row], name: str) -> str:
    values = sorted({row[name] for row in rows if row[name] > 0})
    if len(values) > 2 and values[-1] - values[0] == len(values) - 1:
        return f"{count(values[0])} to {count(values[-1])}"
    if values[MOST_NAMED:]:
        return f"between {count(values[0])} and {count(values[-1])}"
    return each(map(count, values))


def each(values: Iterable[str], last: str = "and") -> str:
    names = list(dict.fromkeys(filter(None, values)))
    return listed(names, last) if 0 < len(names) <= MOST_NAMED else some_of(names, MOST_NAMED)


def noted(text: str, note: str) -> str:
    return f"{text} ({note})" if note else text


def joined(*parts: str, by: str = ", ") -> str:
    return by.join(filter(None, parts))
