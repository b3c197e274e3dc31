"""One paragraph on how runs were measured, from what they recorded, with what to cite."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from energy.backend import meter_traits
from energy.findings.caveats import flag_clause
from energy.findings.setups import SETUP, differ, grouped, with_setups
from energy.flags import in_order
from energy.power.sensor import sensors_by_boundary
from energy.report.text import subject
from energy.report.text.subject import TOOL, each
from energy.results.rows import Row, flags_of, known, measured, rows_of
from energy.sources.shipped import credit_for
from energy.store.derive import counted
from energy.store.folder import read_manifest, read_windows
from energy.store.manifest import Manifest
from energy.version import VERSION
from energy.words import capital, count, figure, item, time_span

_VERSION = re.compile(r"[vb]?\d+(\.\d+\S*)|b\d+\S*")
_SETTINGS = {
    "threads": "a thread count of {}",
    "power_mode": "the power mode {}",
    "prompt_set": "the tool's prompts ({})",
    "prompts_sha256": "our own prompts (SHA-256 {})",
}


@dataclass(frozen=True)
class Methods:
    paragraph: str  # cites as [key]
    references: dict[str, dict[str, str]]  # BibTeX fields, by key


def methods_of(results: pd.DataFrame, folders: Mapping[str, Path]) -> Methods:
    """`results` has one boundary a run. `folders` has those runs that have one, by name."""
    rows = rows_of(with_setups(results), by_load=False)
    own = [row for row in rows if row["source"] == TOOL and "external" not in flags_of(row)]
    others = [row for row in rows if row["source"] != TOOL or "external" in flags_of(row)]
    versions = each(row["tool_version"] for row in own) or VERSION
    references = {
        TOOL: {
            "author": f"The {TOOL} contributors",
            "title": f"{TOOL}: joules per LLM token, by batch size",
            "note": f"Software, version {versions}",
        }
    }
    sentences = ["these figures are simulated"] if "simulated" in flags_of(*rows) else []
    if own:
        stored = [folders[run] for run in dict.fromkeys(r["run_id"] for r in own) if run in folders]
        manifests = {folder: read_manifest(folder) for folder in stored}
        sentences += [f"We ran {subject.setup_clause(own)}, with {TOOL} {versions} [{TOOL}]"]
        sentences += [subject.work_clause(own), *_recorded(list(manifests.values()))]
        sentences += [*_power(own, list(manifests.values())), *_protocol(own, manifests)]
    by_credit = defaultdict(list)
    for row in others:
        by_credit[credit_for(row["source"]).get("path") or row["source"]].append(row)
    for quoted in by_credit.values():
        sentences += _quoted(quoted, references)
    if others:
        sentences.append(f"We analysed those figures with {TOOL} {VERSION} [{TOOL}]")
    sentences += [*_statistics(rows), _flags(rows)]
    paragraph = " ".join(f"{capital(text).removesuffix('.')}." for text in sentences if text)
    return Methods(paragraph, references)


def _recorded(manifests: list[Manifest]) -> list[str]:
    versions, settings, revisions = defaultdict(list), defaultdict(list), []
    for manifest in manifests:
        conditions = [part.conditions for part in manifest.parts if not part.discarded]
        for name, value in (
            pair for facts in (manifest.facts, *conditions) for pair in facts.items()
        ):
            words = re.sub(r"^gpu\d+_|_version$", "", name).replace("_", " ")
            words = manifest.engine_name if words == "engine" else words
            if value is None or name == "energy_per_token":
                continue
            if name == "model_revision":
                revisions.append(f"{manifest.columns.get('model')} at {value}")
            elif name.endswith("power_limit_w"):
                settings["a power limit of {} W"].append(count(value))
            elif name in _SETTINGS:
                settings[_SETTINGS[name]].append(str(value))
            elif name.endswith(("os", "driver", "version")) or _is_version(value):
                versions["" if name == "os" else words].append(value)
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


def _protocol(rows: list[Row], manifests: Mapping[Path, Manifest]) -> list[str]:
    seconds = sorted(
        window["end_s"] - window["start_s"]
        for folder, manifest in manifests.items()
        for window in counted(manifest, read_windows(folder))
        if window["kind"] == "work"
    )
    ends = dict.fromkeys(map(figure, [*seconds[:1], *seconds[-1:]]))
    length = f" of {' to '.join(ends)} s" if seconds else ""
    rounds = subject.numbers(rows, "repeats").replace(" and ", " or ") or "its"
    text = f"each load was measured in {rounds} round{'' if rounds == '1' else 's'}"
    if rounds != "1":
        text += ", taken up and down in turn to cancel drift"
    parts = [part for manifest in manifests.values() for part in manifest.parts]
    warm_ups = [part.warm_up_s for part in parts if not part.discarded]
    if any(warm_ups):
        text = f"after a warm-up of {time_span(min(warm_ups), max(warm_ups))}, {text}"
    return [f"{text}, in windows{length} that lay inside steady work"]


def _quoted(rows: list[Row], references: dict[str, dict[str, str]]) -> list[str]:
    figures = f"the figures for {subject.setup_clause(rows)}"
    credit = credit_for(rows[0]["source"])
    if credit:
        key = re.sub(r"\W+", "-", credit["by"].lower())
        fields = {"author": credit.get("author", credit["by"]), "title": credit["title"]}
        fields |= {"howpublished": credit["path"], "year": credit.get("year", "")}
        references[key] = fields | {"note": credit.get("licence", "")}
        origin = (
            f"were measured by others with other tools, and published by {credit['by']} [{key}]"
        )
    elif rows[0]["source"] and rows[0]["source"] != TOOL:
        origin = f"come from {rows[0]['source']}"
    else:
        origin = "come from a table that does not record how they were measured"
    boundary = f"they are {subject.boundary_clause(rows)}" if measured(rows, "j_per_token") else ""
    return [f"{figures} {origin}", boundary, subject.work_clause(rows), credit.get("caveats", "")]


def _statistics(rows: list[Row]) -> list[str]:
    priced = measured(rows, "j_per_token")
    items = each((item(row["workload"]) for row in priced), "or")
    sentences = []
    if any(row["source"] == TOOL for row in priced):
        sentences.append(f"energy per {items} is mean power over mean speed, idle power included")
    if any(known(row["j_per_token_hi"]) for row in priced):
        errors = each(meter_traits(row["meter"]).gain_error for row in priced)
        text = "a run's intervals are Student's 95% intervals over its rounds, paired for savings"
        gain = f"; they leave out the sensor's gain error{f' ({errors})' if errors else ''}"
        sentences.append(text if all("estimated" in flags_of(r) for r in priced) else text + gain)
    elif priced:
        sentences.append("there are no intervals, for lack of repeated rounds")
    runs = [group[0] for group in grouped(rows, ["run_id"]).values()]
    setups = grouped(runs, [name for name in SETUP if differ(runs, name)])
    if len(setups) < len(runs):
        sizes = each(map(count, sorted(map(len, setups.values()))), "or")
        sentences.append(
            f"there were {count(len(runs))} runs, {sizes} of each set-up; a mean of such "
            "replicates has Student's 95% interval between runs, and a ratio of means Welch's"
        )
    return sentences


def _flags(rows: list[Row]) -> str:
    if names := in_order(flags_of(*rows) - {"external", "simulated"}):
        return f"quality flags: {'; '.join(flag_clause(name, rows) for name in names)}"
    return "no quality flag was raised" if any(row["source"] == TOOL for row in rows) else ""
