"""What a study file asks for: its combinations, with every value checked."""

import math
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from energy.errors import EnergyError, UsageError
from energy.settings import Settings, private
from energy.settings.options import OPTIONS, as_text, option_name, parse_option
from energy.study.cluster.parameters import parse_parameters
from energy.study.toml_entry import TomlEntry, read_toml

MOST_RUNS = 10_000
ENGINE_OPTION = "engine_option"
_TABLES = ("run", "grid", "setup", "study", "slurm")


@dataclass(frozen=True)
class Choice:
    """One option's checked value. Each of an engine's own options is a choice by itself."""

    option: str
    value: Any
    entry: TomlEntry

    @property
    def is_unset(self) -> bool:
        """TOML has no null, so `false` leaves an option at its default."""
        return self.entry.value is False and self.option != ENGINE_OPTION

    @property
    def public(self) -> str:
        """The value as a run folder would store it, since names are published."""
        if self.is_unset:
            return "default"
        if self.option == ENGINE_OPTION:
            return private.engine_options((self.value,))[0].split("=", 1)[1]
        stored_as = OPTIONS[self.option].stored_as
        return as_text(stored_as(self.value) if stored_as and self.value else self.entry.value)

    def is_quoted_in(self, message: str) -> bool:
        values = self.value if isinstance(self.value, tuple) else [self.value]
        return any(isinstance(value, str) and repr(value) in message for value in values)


Choices = dict[str, Choice]  # by option, or by `engine_option.KEY`


@dataclass(frozen=True)
class Combination:
    path: Path  # of the study file
    choices: Choices
    varied: tuple[str, ...]  # the keys of `choices` that come from the setup and the grid
    slurm: Mapping[str, Any]

    def given(self) -> dict[str, Any]:
        """As from `parse_options`."""
        chosen = [choice for choice in self.choices.values() if not choice.is_unset]
        given = {choice.option: choice.value for choice in chosen}
        if pairs := [choice.value for choice in chosen if choice.option == ENGINE_OPTION]:
            given[ENGINE_OPTION] = parse_option(ENGINE_OPTION, pairs)
        return given

    def located(self, error: EnergyError) -> EnergyError:
        """The error of this combination, at the key that it speaks of."""
        choices = self.choices.values()
        blamed = [c for c in choices if re.search(rf"{option_name(c.option)}\b", error.cause)]
        blamed += [choice for choice in choices if choice.is_quoted_in(error.cause)]
        place = blamed[0].entry.place() if blamed else self.path
        which = ", ".join(f"{key} = {self.choices[key].public}" for key in self.varied)
        cause = f"{error.cause} This is in the run with {which}." if which else error.cause
        return type(error)(f"{place}: {cause}", error.remedy)


@dataclass(frozen=True)
class StudyFile:
    combinations: list[Combination]
    replicates: int
    seed: int


def read_study(path: Path) -> StudyFile:
    root = read_toml(path)
    tables = _tables(root)
    study = tables["study"].table(("replicates", "seed"))
    replicates = _whole_number(study["replicates"], 1) if "replicates" in study else 1
    setups = tables["setup"].items() if isinstance(tables["setup"].value, list) else None
    setups = [tables["setup"]] if setups is None else setups or [replace(root, value={})]
    axes = list(_axes(tables["grid"]))
    runs = math.prod(len(axis.value) for _, _, axis in axes) * len(setups) * replicates
    if runs > MOST_RUNS:
        shown = f"{runs:,}" if runs < 10**15 else "far more"
        raise UsageError(
            f"A study has at most {MOST_RUNS:,} runs, and {path} asks for {shown}.",
            "Shorten the lists in [grid], or split the study.",
        )

    common, slurm = _choices(tables["run"].table(OPTIONS)), _slurm(tables["slurm"])
    grid = [[_choice(name, item, key) for item in axis.items()] for name, key, axis in axes]
    in_grid = {key for axis in grid for choices in axis for key in choices}
    combinations = []
    for setup in setups:
        entries = setup.table([*OPTIONS, "slurm"])
        parameters = slurm | _slurm(entries.pop("slurm")) if "slurm" in entries else slurm
        own = _choices(entries)
        for key in sorted(own.keys() & in_grid):
            raise own[key].entry.refusal(f"{key} is in [grid] too.", "Keep it in one place.")
        for point in product(*grid):
            varied = own | {key: choice for choices in point for key, choice in choices.items()}
            combinations.append(Combination(path, common | varied, tuple(varied), parameters))
    seed = common["seed"].value or 0 if "seed" in common else 0
    seed = _whole_number(study["seed"], 0) if "seed" in study else seed
    return StudyFile(combinations, replicates, seed)


def _tables(root: TomlEntry) -> dict[str, TomlEntry]:
    for name, entry in root.table().items():
        if name in OPTIONS:
            raise entry.refusal(f"{name} is outside any section.", "Put it under [run] or [grid].")
    tables = root.table(_TABLES)
    if not any(tables[name].value for name in ("run", "grid", "setup") if name in tables):
        raise UsageError(
            f"{root.path} describes no run.", "Give [run], [grid] or [[setup]] some keys."
        )
    return dict.fromkeys(_TABLES, replace(root, value={})) | tables


def _axes(grid: TomlEntry) -> Iterator[tuple[str, str | None, TomlEntry]]:
    """Each option's list of values; for `engine_option.KEY = [...]`, with that key."""
    for name, entry in grid.table(OPTIONS).items():
        nested = name == ENGINE_OPTION and isinstance(entry.value, dict)
        for key in entry.value if nested else [None]:
            axis = entry if key is None else entry.child(key)
            if not isinstance(axis.value, list) or not axis.value:
                raise axis.refusal(
                    "A key in [grid] takes a list of one value or more.",
                    "Write them in brackets, or move a fixed value to [run].",
                )
            yield name, key, axis


def _choices(entries: Mapping[str, TomlEntry]) -> Choices:
    found = (_choice(name, entry) for name, entry in entries.items())
    return {key: choice for choices in found for key, choice in choices.items()}


def _choice(name: str, entry: TomlEntry, engine_key: str | None = None) -> Choices:
    value = entry.value if engine_key is None else {engine_key: entry.value}
    if value is False:
        return {} if name == ENGINE_OPTION else {name: Choice(name, None, entry)}
    with entry.locating_errors():
        _check_shape(name, value)
        parsed = parse_option(
            name, _relative_to_file(entry, value) if OPTIONS[name].path else value
        )
    if name == ENGINE_OPTION:
        return {f"{name}.{pair.split('=')[0]}": Choice(name, pair, entry) for pair in parsed}
    return {name: Choice(name, parsed, entry)}


def _check_shape(name: str, value: object) -> None:
    """The command line has only text, so the options' own checks would make text of these."""
    if isinstance(value, list) and not isinstance(getattr(Settings, name), tuple):
        raise UsageError(f"{name} takes one value.", "For a run with each, list them in [grid].")
    items = value if isinstance(value, list) else [value]
    if OPTIONS[name].metavar and any(item is True for item in items):
        raise UsageError(f"{name} cannot be `true`.", f"Give it a value. {OPTIONS[name].help}")
    if name != ENGINE_OPTION and any(isinstance(item, dict | list) for item in items):
        raise UsageError(f"{name} cannot hold a table or a list of lists.", OPTIONS[name].help)


def _relative_to_file(entry: TomlEntry, value: Any) -> Any:
    """A relative path starts from the study file's folder."""
    with suppress(OSError, RuntimeError, TypeError):  # then it is no path
        path = entry.path.absolute().parent / Path(value).expanduser()
        return str(path) if value and path.exists() else value
    return value


def _whole_number(entry: TomlEntry, least: int) -> int:
    if not re.fullmatch("[0-9]{1,30}", str(entry.value)) or int(entry.value) < least:
        raise entry.refusal(f"It cannot be {entry.value!r}.", f"Give a whole number from {least}.")
    return int(entry.value)


def _slurm(entry: TomlEntry) -> dict[str, Any]:
    """Windows has no submitit, but may run a cluster's file by itself."""
    return parse_parameters(entry) if entry.value != {} and sys.platform != "win32" else {}
