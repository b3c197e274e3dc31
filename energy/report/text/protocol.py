"""The sentences of a methods paragraph on our own runs: their set-up, meters and protocol."""

import re
from collections import defaultdict
from collections.abc import Mapping
from itertools import groupby
from pathlib import Path
from typing import Any

from energy.backend import RANDOM_PROMPTS, meter_traits
from energy.findings.setups import grouped
from energy.flags import flag_named
from energy.power.sensor import sensors_by_boundary
from energy.report.text import subject
from energy.report.text.subject import each
from energy.results.columns import DEVICE_SETTINGS, LOADS
from energy.results.recorded import facts_in
from energy.results.rows import Row, by_run, flags_of, known, measured
from energy.store.derive import counted
from energy.store.folder import SPOILED, WindowRow, read_manifest, read_windows
from energy.store.manifest import Manifest
from energy.sweep.plan import causes_of
from energy.words import count, figure, time_span

_VERSION = re.compile(r"[vb]?\d+(\.\d+\S*)|b\d+\S*")
_SETTINGS = {
    "cores": "a logical core count of {}",
    "threads": "a thread count of {}",
    "power_mode": "the power mode {}",
    "power_limit_w": "a power limit of {} W",
    "gpu_clock_mhz": "a GPU clock of at most {} MHz",
}


def protocol_sentences(
    rows: list[Row], folders: Mapping[str, Path], setups: list[list[str]]
) -> list[str]:
    """`setups` has each set-up's runs. A run without a folder tells only what its rows hold."""
    runs = by_run(rows)
    manifests = {name: read_manifest(folders[name]) for name in runs if name in folders}
    windows = {name: counted(one, read_windows(folders[name])) for name, one in manifests.items()}
    stored = list(manifests.values())
    facts = [(own[0], _facts(own[0], manifests.get(name))) for name, own in runs.items()]
    return [
        _prompts([found for _, found in facts]),
        *_software(facts),
        *_power(rows, stored),
        _rounds(rows, stored, [window for own in windows.values() for window in own]),
        _left_out([window for own in windows.values() for window in own]),
        _order_of_runs(manifests, setups),
        _resumes(manifests, windows),
        _idle(rows, list(windows.values())),
    ]


def _facts(row: Row, manifest: Manifest | None) -> dict[str, Any]:
    """A folder has versions in full, where the set-up has only their lasting part."""
    limits = {name: row[name] for name in DEVICE_SETTINGS if known(row[name])}
    facts = {**facts_in(row["setup"]), **limits}
    whole = manifest.facts if manifest else {}
    return facts | {name: whole[name] for name in ("python", "os") if name in whole}


def _prompts(facts: list[dict[str, Any]]) -> str:
    def kind(found: dict[str, Any]) -> str:
        if "prompts_sha256" in found:
            return f"our own (SHA-256 {found['prompts_sha256']})"
        if found["prompt_set"] == RANDOM_PROMPTS:
            return "random, and different for each sequence"
        return f"the tool's chat requests ({found['prompt_set']}), different for each sequence"

    kinds = each((kind(found) for found in facts if "prompt_set" in found), "or")
    return kinds and f"the prompts were {kinds}"


def _software(runs: list[tuple[Row, dict[str, Any]]]) -> list[str]:
    versions, settings, revisions = defaultdict(list), defaultdict(list), []
    for row, facts in runs:
        for name, value in facts.items():
            words = re.sub(r"^gpu\d+_|_version$", "", name).replace("_", " ")
            words = row["engine"].partition("/")[0] if name == "engine_version" else words
            if name == "model_revision":
                revisions.append(f"{row['model']} at {value}")
            elif name in _SETTINGS:
                is_number = isinstance(value, int | float)
                settings[_SETTINGS[name]].append(count(value) if is_number else str(value))
            elif name.endswith(("os", "driver", "version")) or _is_version(value):
                versions["" if name == "os" else words].append(str(value))
    software = each(f"{name} {each(found, 'or')}".strip() for name, found in versions.items())
    set_up = each(form.format(each(found, "or")) for form, found in settings.items())
    forms = {"the model revision was {}": each(revisions), "the software was {}": software}
    return [form.format(text) for form, text in (forms | {"we used {}": set_up}).items() if text]


def _is_version(value: object) -> bool:
    return isinstance(value, str) and bool(_VERSION.fullmatch(value))


def _power(rows: list[Row], manifests: list[Manifest]) -> list[str]:
    sensors = [
        (boundary, sensor)
        for manifest in manifests
        for part in manifest.parts
        for boundary, sensor in sensors_by_boundary(part.sensors).items()
    ]
    sentences = []
    priced = measured(rows, "j_per_token")
    for (meter, boundary), metered in grouped(priced, ("meter", "boundary")).items():
        used = [sensor for name, sensor in sensors if (sensor.meter, name) == (meter, boundary)]
        note = each(sensor.note for sensor in used)
        source = subject.noted(str(meter or "a meter that was not recorded"), note)
        if "estimated" in flags_of(*metered):
            sentences.append(f"power was estimated and not measured, by the meter {source}")
            continue
        every = each((count(float(f"{1e3 * sensor.poll_s:.2g}")) for sensor in used), "or")
        text = f"power was read from {source}{f' every {every} ms' if every else ''}"
        sentences.append(f"{text}, {subject.boundary_clause(metered)}")
        sentences.append(meter_traits(metered[0]["meter"]).caveat)
    if len(priced) < len(rows):
        sentences.append("some loads have speed alone" if priced else "no power was measured")
    return sentences


def _rounds(rows: list[Row], manifests: list[Manifest], windows: list[WindowRow]) -> str:
    rounds = subject.numbers(rows, "repeats").replace(" and ", " or ") or "its"
    text = f"each load was measured in {rounds} round{'' if rounds == '1' else 's'}"
    if len(grouped(rows, LOADS)) > 1:
        in_turn = "rising and falling order in turn to cancel drift"
        text += f", in {'rising order' if rounds == '1' else in_turn}"
    parts = [part for manifest in manifests for part in manifest.parts]
    warm_ups = [part.warm_up_s for part in parts if not part.discarded]
    if any(warm_ups):
        text = f"after a warm-up of {time_span(min(warm_ups), max(warm_ups))}, {text}"
    elif warm_ups:
        text = f"with no warm-up beyond each window's lead-in, {text}"
    return f"{text}, in windows{_lengths(windows, 'work')} that lay inside steady work"


def _left_out(windows: list[WindowRow]) -> str:
    if not (causes := causes_of(windows)):
        return ""
    number = sum(window["kind"] == SPOILED for window in windows)
    reasons = each((flag_named(name).reason for name in causes), "or")
    return f"we left out {number} of {len(windows)} windows as spoiled, because {reasons}"


def _lengths(windows: list[WindowRow], kind: str) -> str:
    seconds = sorted(w["end_s"] - w["start_s"] for w in windows if w["kind"] == kind)
    ends = dict.fromkeys(map(figure, [*seconds[:1], *seconds[-1:]]))
    return f" of {' to '.join(ends)} s" if seconds else ""


def _order_of_runs(manifests: Mapping[str, Manifest], setups: list[list[str]]) -> str:
    """Replicates that follow each other share the state of the room and the machine."""
    places = {name: place for place, names in enumerate(setups) for name in names}
    if not 1 < len(setups) < len(places) or not places.keys() <= manifests.keys():
        return ""
    in_time = sorted(places, key=lambda name: manifests[name].parts[0].unix_s)
    if len(list(groupby(in_time, places.get))) == len(setups):
        return "the replicates of each set-up were run one after the other"
    return "the runs of different set-ups were interleaved in time"


def _resumes(manifests: Mapping[str, Manifest], windows: Mapping[str, list[WindowRow]]) -> str:
    starts = [len({w["part"] for w in own if w["kind"] == "work"}) for own in windows.values()]
    if not (resumes := sorted(number - 1 for number in starts if number > 1)):
        whole = "no run was resumed" if starts[1:] else "the run was not resumed"
        return whole if manifests else ""
    times = each(("once" if n == 1 else f"{n} times" for n in resumes), "or")
    which = f"{len(resumes)} of {len(starts)} runs" if starts[1:] else "the run"
    return f"{which} {'were' if resumes[1:] else 'was'} stopped, and resumed {times}"


def _idle(rows: list[Row], runs: list[list[WindowRow]]) -> str:
    if not measured(rows, "idle_w"):
        return ""
    length = _lengths([window for windows in runs for window in windows], "idle")
    ended = all(windows[-1]["kind"] == "idle" for windows in runs if windows)
    when = "before and after" if ended else "before"
    verb = "estimated" if all("estimated" in flags_of(row) for row in rows) else "measured"
    return f"idle power was {verb} with the model loaded, in windows{length} {when} the rounds"
