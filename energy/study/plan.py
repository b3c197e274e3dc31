"""From a study file to its runs: each resolved, named by what sets it apart, and in its turn."""

import hashlib
import json
import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from energy.backend import Backend
from energy.errors import EnergyError, UsageError
from energy.settings import Settings, private
from energy.settings.options import OPTIONS, as_text, parse_options
from energy.study.file import ENGINE_OPTION, Combination, StudyFile
from energy.sweep.choice import resolve

_LONGEST_NAME = 120
# Windows' devices, with any ending; and what would pass for a file of the study's folder.
_RESERVED_NAME = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?|.*\.(txt|json|csv)")
_BACKEND_OPTIONS = ("backend", "url", "engine", "engine_path", "device", "model")
_LOADS = {"batch", "rate"}  # the options that exclude each other
_NAMED_BY_VALUE_ALONE = ("label", "backend", "engine", "model", "dtype", "workload", "precision")


@dataclass(frozen=True)
class Run:
    name: str  # of its folder
    position: int  # of its combination, in the file's order
    replicate: int
    combination: Combination
    given: Mapping[str, Any]  # as from `parse_options`
    backend: Backend
    settings: Settings
    marks: Mapping[str, str]  # the settings that are not at their defaults; private ones digested
    lack: EnergyError | None = None  # why its engine could not name the backend, so it cannot run

    @property
    def detects_backend(self) -> bool:
        named = self.combination.given().get("backend", "auto") != "auto"
        return not named and not self.backend.chosen_by


def plan_runs(study: StudyFile) -> list[Run]:
    """In the order in which they run."""
    detected: dict[object, str] = {}
    runs = _named([_resolved(*one, detected) for one in enumerate(study.combinations)])
    _refuse_equal(runs)
    shuffler = random.Random(study.seed)
    shuffler.shuffle(runs)
    if study.replicates == 1:
        return runs
    # A run stays in its half of every pass, so half a pass or more lies between its replicates.
    halves = runs[: len(runs) // 2], runs[len(runs) // 2 :]
    return [
        _replicate(run, number)
        for number in range(1, study.replicates + 1)
        for half in halves
        for run in shuffler.sample(half, len(half))
    ]


def _replicate(run: Run, number: int) -> Run:
    """The first keeps the file's seed. Its marks stay, since the seed follows from them."""
    run = replace(run, name=f"{run.name}-r{number}", replicate=number)
    if number == 1:
        return run
    return with_seed(run, random.Random(f"{run.settings.seed} {number}").getrandbits(31))


def with_seed(run: Run, seed: int) -> Run:
    settings = replace(run.settings, seed=seed)
    return replace(run, given={**run.given, "seed": seed}, settings=settings)


def with_digest(run: Run) -> Run:
    """For a name that is taken."""
    return replace(run, name=f"{run.name}_{_digest(json.dumps(run.marks))[:6]}")


def with_portable_name(run: Run) -> Run:
    """No other name starts with an underscore."""
    return replace(run, name=f"_{run.name}") if _RESERVED_NAME.fullmatch(run.name) else run


def _resolved(position: int, combination: Combination, detected: dict[object, str]) -> Run:
    """`detected` keeps what `auto` came to, since an engine may start a program to find out."""
    try:
        given = combination.given()
        parse_options({n: combination.choices[n].entry.value for n in given.keys() & _LOADS})
        clues = tuple(map(given.get, _BACKEND_OPTIONS))
        known = {"backend": detected[clues]} if clues in detected else {}
        try:
            backend, settings = resolve(given | known)
            detected[clues], lack = backend.name, None
        except EnergyError as error:  # a mistake in the options is raised again
            (backend, settings), lack = resolve(given, ask_engine=False), error
        marks = _marks(settings, combination)
    except EnergyError as error:
        raise combination.located(error) from None
    if not lack:
        given["backend"] = backend.name
    return Run("", position, 1, combination, given, backend, settings, marks, lack)


def _marks(settings: Settings, combination: Combination) -> dict[str, str]:
    marks = {}
    for name, option in OPTIONS.items():
        if (value := getattr(settings, name)) == getattr(Settings, name):
            continue
        if name == "prompts":
            marks[name] = _file_digest(value)
        elif option.stored_as:
            # A path counts as it was written, so that the file and its models may move together.
            choice = combination.choices.get(name)
            marks[name] = _digest(repr(choice.entry.value if option.path and choice else value))
        else:
            marks[name] = as_text(value) or "auto"
    return marks


def _named(runs: Sequence[Run]) -> list[Run]:
    values = defaultdict(list)
    for run in runs:
        for key, choice in run.combination.choices.items():
            values[key].append(choice.value)
    varying = {k for k, found in values.items() if len(found) < len(runs) or len(set(found)) > 1}
    models = {run.combination.choices["model"].public for run in runs if "model" in run.given}
    with_owner = len({model.split("/", 1)[-1].lower() for model in models}) < len(models)
    named = [replace(run, name=_name(run, varying, with_owner)) for run in runs]
    uses = Counter(run.name for run in named)
    return [with_digest(run) if uses[run.name] > 1 else run for run in named]


def _name(run: Run, varying: set[str], with_owner: bool) -> str:
    choices = [(key, run.combination.choices[key]) for key in run.combination.varied]
    # A setup's label stands for all of that setup's keys.
    labelled = [c.entry.keys[:-1] for key, c in choices if key == "label" and not c.is_unset]
    words = []
    for key, choice in choices:
        if key != "label" and (key not in varying or choice.entry.keys[:-1] in labelled):
            continue
        text = choice.public.replace(private.WITHHELD, "")
        if key == "model" and not with_owner:
            text = text.split("/", 1)[-1]
        bare = key in _NAMED_BY_VALUE_ALONE and not choice.is_unset
        words.append(_slug(text if bare else f"{key.removeprefix(ENGINE_OPTION)} {text}"))
    name = "_".join(filter(None, words)) or _slug(run.settings.label or "") or "base"
    return name[:_LONGEST_NAME].rstrip("-_.")


def _refuse_equal(runs: Iterable[Run]) -> None:
    seen: dict[str, Run] = {}
    for run in runs:
        if (first := seen.setdefault(json.dumps(run.marks), run)) is not run:
            theirs = first.combination.choices
            own = [c for key, c in run.combination.choices.items() if c is not theirs.get(key)]
            place = own[0].entry.place() if own else run.combination.path
            raise UsageError(
                f"{place}: Two runs have the same settings.",
                "Remove one, or give each [[setup]] a label. To repeat runs, set `replicates` "
                "in [study].",
            )


def _slug(text: str) -> str:
    return re.sub(r"[^a-z0-9.]+", "-", text.lower().replace("..", "-to-")).strip("-.")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def _file_digest(name: str) -> str:
    try:
        return _content_digest(Path(name), Path(name).stat().st_mtime_ns)
    except OSError as error:
        raise UsageError(f"Cannot open {name!r}: {error.strerror}.", "Check the path.") from None


@cache
def _content_digest(path: Path, _changed_ns: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
