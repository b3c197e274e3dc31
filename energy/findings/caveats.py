"""The words for how runs differ, and which of them that favours."""

import math
import re
from collections.abc import Iterable, Sequence

from energy.findings.selection import key_text, some_of
from energy.findings.setups import (
    CHOSEN,
    OF_THE_LENGTHS,
    SAME_LENGTH,
    differ,
    fact_keys,
    missing_keys,
    with_facts,
)
from energy.flags import FLAGS, UNKNOWN_BIAS, flag_named, in_order
from energy.results.columns import DEVICE_SETTINGS, LOADS, column_of
from energy.results.rows import Row, by_run, first_known, flags_of, known, stated
from energy.words import count, engine_name, item, listed
from energy.workloads import workload_of

UNLIKE_BOUNDARIES = "Not like for like: the meters cover different parts of the machine."
ONE_RUN_EACH = (
    "With one run on each side, a difference may be chance: runs vary by more than their rounds."
)

# How much of the machine each boundary sees. Neither of gpu and chip contains the other.
_REACH = {"gpu": 0, "chip": 0, "module": 1, "system": 2, "wall": 3}
_APPLES_CHIP = (
    "Apple's counters cover only the CPU, GPU and Neural Engine, and the sensor of {wide} covers "
    "the whole package. That favours {narrow}."
)
_EXPERTS = (
    "uses only some of its weights for a token, as a mixture of experts does. Model size counts "
    "those, so the other experts that a batch reads count under everything else."
)
# A fact is worth naming only among runs that agree in these, since they bring their own facts.
_IMPLYING = ("engine", "device", "workload")
_OF_THE_MODEL = ("model_revision", "model_files", "served_model", "compute_precision")
_TELLING = ("workload", "precision", "engine")  # a plot gives their values, and names the rest
_LENGTHS = {"prompt_tokens": "prompt", "new_tokens": "new"}


def caveats(a: Row, b: Row) -> list[str]:
    """Each way in which two rows are unlike, with the direction of the bias where it is known."""
    found = [boundaries_differ(a, b), *differences(a, b)]
    found += [f"{row['run_id']} {text}" for text, rows in doubts([a, b]).items() for row in rows]
    return list(filter(None, found))


def among(runs: list[Row]) -> list[str]:
    """For a plot, from one row of each run. Its legend has each run's marks and boundary."""
    notes = [*unlike_boundaries(runs), *unshown_differences(with_facts(runs), LOADS)]
    kinds = [workload_of(row["workload"]) for row in runs]
    if any(kind.decode_only for kind in kinds) and any(kind.whole_requests for kind in kinds):
        notes.append("Decode leaves out the prompt's energy, which favours it.")
    marked = {flag.bias for flag in FLAGS.values() if flag.mark}
    for text, rows in biases(runs).items():
        who = listed(row["run_id"] for row in rows) if len(rows) < len(runs) else "Each run"
        notes += [f"{who} {text}"] * (text not in marked)
    return notes


def unshown_differences(rows: list[Row], keys: Sequence[str]) -> list[str]:
    """What tells the rows apart besides these keys and the boundary, which has its own note."""
    unlike = [
        f"{name} ({some_of(_values(rows, name), 4)})" if name in _TELLING else spelled(name)
        for name in unlike_names(rows, keys)
    ]
    return [f"The runs also differ in {listed(unlike)}."] if unlike else []


def spelled(name: str) -> str:
    """A column or a fact of the set-up, in a sentence."""
    words = {"n_devices": "number of devices", "prompt_tokens": "prompt length"}
    words["new_tokens"] = "answer length"
    return words.get(name) or column_of(name).label or name.replace("_", " ")


def unlike_names(rows: list[Row], keys: Sequence[str]) -> list[str]:
    hidden = [n for n in (*CHOSEN, *LOADS) if n not in ("label", "boundary") and differ(rows, n)]
    return [name for name in (*hidden, *_unlike_facts(rows)) if name not in keys]


def _unlike_facts(rows: list[Row]) -> list[str]:
    def implying(name: str) -> list[str]:
        model = ("model", "precision") if name in _OF_THE_MODEL else ()
        return [*_IMPLYING, *model, *(_LENGTHS if name in OF_THE_LENGTHS else ())]

    return [name for name in fact_keys(rows) if missing_keys(rows, implying(name), [name])]


def flag_note(name: str) -> str:
    """Without its remedy, which is for whoever measures, and not for a paper's reader."""
    return f"{name}: {flag_named(name).meaning}"


def flag_notes(rows: list[Row], names: Iterable[str]) -> list[str]:
    return [f"{flag_named(n).meaning[:-1]}{_share(n, rows, ' ({})')}." for n in in_order(names)]


def flag_clause(name: str, rows: list[Row]) -> str:
    """As part of a sentence."""
    return f"{name}{_share(name, rows, ' in {}')} ({flag_named(name).meaning[:-1]})"


def _share(name: str, rows: list[Row], form: str) -> str:
    runs = by_run(rows).values()
    flagged = sum(name in flags_of(*run) for run in runs)
    return form.format(f"{count(flagged)} of {count(len(runs))} runs") if len(runs) > 1 else ""


def differences(a: Row, b: Row) -> list[str]:
    """Of the work, the software and its settings."""
    found = [_workloads(a, b), _lengths(a, b)]
    one, other = sorted((a["engine"], b["engine"]), key=len)
    if one not in (other, other.partition("/")[0]):  # a bare name only leaves the path unstated
        found.append(f"Engines differ: {' against '.join(_values([a, b], 'engine'))}.")
    elif a["engine_options"] != b["engine_options"]:
        found.append(f"Engine options differ: {_pair(a, b, 'engine_options')}.")
    if _precision(a) != _precision(b):
        found.append(
            f"Precisions differ: {_pair(a, b, 'precision')}. Fewer bits take less energy; "
            "the quality of the answers is not compared."
        )
    a, b = with_facts([a, b])
    limits = [n for n in DEVICE_SETTINGS if a["device"] == b["device"] and differ([a, b], n)]
    if names := [*limits, *_unlike_facts([a, b])]:
        pairs = (f"{name} {key_text(a[name])} against {key_text(b[name])}" for name in names)
        found.append(f"Set-ups differ: {'; '.join(pairs)}.")
    return list(filter(None, found))


def doubts(rows: list[Row]) -> dict[str, list[Row]]:
    """What holds for a run whatever it is held against, with the rows that it holds for."""
    sparse = [row for row in rows if row["active_params_b"] < row["params_b"]]
    return biases(rows) | ({_EXPERTS: sparse} if sparse else {})


def biases(rows: list[Row]) -> dict[str, list[Row]]:
    found = ((flag.bias, [r for r in rows if name in flags_of(r)]) for name, flag in FLAGS.items())
    return {text: held for text, held in found if text and held}


def _pair(a: Row, b: Row, name: str) -> str:
    return " against ".join(_values([a, b], name))


def _values(rows: list[Row], name: str) -> list[str]:
    cells = [row[name] for row in rows]
    names = (engine_name(cell, cells) if name == "engine" else cell for cell in cells)
    return [key_text(cell) if stated(cell) else "not stated" for cell in names]


def _precision(row: Row) -> str:
    return str(row["precision"]).lower().replace("bfloat", "bf").replace("float", "fp")


def boundaries_of(rows: list[Row]) -> list[str]:
    """Each once. Apple's `chip` is a boundary of its own beside another maker's."""
    chips = [row for row in rows if row["boundary"] == "chip" and row["device"]]
    apples = [row for row in chips if _is_apples(row)]
    apart = len(apples) < len(chips) and "estimated" not in flags_of(*chips)
    names = ("Apple's chip" if apart and row in apples else row["boundary"] for row in rows)
    return list(dict.fromkeys(name or "not stated" for name in names))


def unlike_boundaries(rows: list[Row]) -> list[str]:
    seen = boundaries_of(rows)
    return [f"{UNLIKE_BOUNDARIES[:-1]} ({', '.join(seen)})."] if seen[1:] else []


def _is_apples(row: Row) -> bool:
    return bool(re.match(r"(?i)apple|m\d( |$)", row["device"]))


def like_for_like(sentence: str, rows: list[Row]) -> str:
    """A ratio across boundaries says so in its own sentence, which may be quoted alone."""
    if len(seen := boundaries_of(rows)) == 1:
        return sentence
    return f"Not like for like ({' against '.join(seen)}): {sentence[0].lower()}{sentence[1:]}"


def boundaries_differ(a: Row, b: Row) -> str:
    if not known(a["j_per_token"] + b["j_per_token"]):
        return ""
    if a["boundary"] == b["boundary"] and boundaries_of([a, b])[1:]:
        wide, narrow = (row["run_id"] for row in sorted((a, b), key=_is_apples))
        return (
            f"Both boundaries are chip, but differ. {_APPLES_CHIP.format(wide=wide, narrow=narrow)}"
        )
    if a["boundary"] == b["boundary"]:
        return "" if a["boundary"] else f"Boundaries are not stated. {UNKNOWN_BIAS}"
    text = f"Boundaries differ: {_pair(a, b, 'boundary')}."
    reach = _REACH.get(a["boundary"], math.nan) - _REACH.get(b["boundary"], math.nan)
    if not abs(reach) > 0:
        return f"{text} {UNKNOWN_BIAS}"
    narrow = (a if reach < 0 else b)["run_id"]
    return f"{text} The meter of {narrow} sees less of its machine, which favours it."


def favoured_by_boundary(pairs: Iterable[tuple[Row, Row]]) -> list[str]:
    """Only whom it favours, where that is known."""
    texts = (boundaries_differ(a, b) for a, b in pairs)
    return list(dict.fromkeys(t.partition(". ")[2] for t in texts if t and UNKNOWN_BIAS not in t))


def _workloads(a: Row, b: Row) -> str:
    if a["workload"] == b["workload"]:
        return ""
    text = f"Workloads differ: {_pair(a, b, 'workload')}."
    if item(a["workload"]) != item(b["workload"]):
        return f"{text} They count different things, so only their savings compare."
    one, other = (workload_of(row["workload"]) for row in (a, b))
    if one.whole_requests == other.whole_requests or not (one.name and other.name):
        return text
    decoder = a if one.decode_only else b
    return f"{text} {decoder['run_id']} leaves out prefill, which favours it."


def _lengths(a: Row, b: Row) -> str:
    stated = [name for name in _LENGTHS if a[name] > 0 and b[name] > 0]
    if all(abs(math.log(a[name] / b[name])) <= math.log(SAME_LENGTH) for name in stated):
        return ""
    each = (" + ".join(f"{count(row[n])} {_LENGTHS[n]}" for n in stated) for row in (a, b))
    text = f"Contexts differ: {' against '.join(each)} tokens."
    if not all(workload_of(row["workload"]).decode_only for row in (a, b)):
        return f"{text} That changes the work of prefill as well as the KV cache."
    one, other = (row["prompt_tokens"] + first_known(row["new_tokens"], 0) / 2 for row in (a, b))
    if not abs(one - other) > 0:
        return text
    shorter = a if one < other else b
    return f"{text} The shorter one reads less KV cache, which favours {shorter['run_id']}."
