"""Whether a begun run may be continued with these options on this device."""

import hashlib
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from pathlib import Path
from typing import Any

from energy.backend import Backend, find_backend, find_engine
from energy.errors import EnergyError, UsageError
from energy.flags import DESCRIBES, flag_named, in_order, split_flags, with_effect
from energy.results.columns import BY_NAME, column_of
from energy.settings import Settings, private
from energy.settings.changes import describe_changes, fixed
from energy.settings.options import OPTIONS, as_text, digests, option_name, parse_option, storable
from energy.store.derive import counted
from energy.store.folder import MANIFEST, SPOILED, damaged, read_windows
from energy.store.identity import setup_of
from energy.store.manifest import Manifest
from energy.store.seal import is_modified
from energy.sweep.choice import with_engine
from energy.sweep.plan import holes, largest_load, last_round
from energy.words import listed

_START_ANEW = "start a new run with `--out`"


def stored_settings(
    folder: Path, manifest: Manifest, given: Mapping[str, Any]
) -> tuple[Backend, Settings]:
    """The run's own settings, once the given ones are known to agree with them."""
    stored = _parsed(folder, manifest.settings)
    backend = find_backend(stored.backend)
    if stored.engine not in (None, backend.engine_name):
        backend = with_engine(backend, find_engine(str(stored.engine)), stored.workload)
    stored = replace(stored, engine=backend.engine_name)
    given = dict(given)
    if (named := given.pop("backend", "auto")) != "auto":
        given["backend"] = find_backend(named).name
    # Consent to run a repository's code is never taken from a file.
    settings = replace(stored, **{"trust_remote_code": False, **given})
    was = fixed({name: getattr(stored, name) for name in given})
    public, now = storable(settings)[0], digests(settings)
    if changes := describe_changes(was, {name: public[name] for name in was}):
        raise UsageError(
            f"This run was begun with {changes}.",
            f"Leave the option out to resume, or {_START_ANEW}.",
        )
    # Under another key, as in a new container, only the public part can be compared.
    was = {
        name: digest
        for name, digest in manifest.digests.items()
        if name in was and (name not in now or private.are_comparable(digest, now[name]))
    }
    if changes := describe_changes(was, {name: now.get(name) for name in was}, digested=was):
        raise UsageError(
            f"This run was begun with {changes}.", f"Give the same one to resume, or {_START_ANEW}."
        )
    return backend, settings


def has_work_left(folder: Path, manifest: Manifest, given: Mapping[str, Any]) -> bool:
    """A finished run has, if a window stayed spoiled, or `--repeats` asks for more rounds."""
    wanted, windows = given.get("repeats"), counted(manifest, read_windows(folder))
    begun = last_round(windows)
    if wanted is None or wanted == manifest.settings.get("repeats"):
        wanted = begun
    if wanted < begun:
        raise UsageError(
            f"This run has {begun} rounds already, so --repeats cannot be {wanted}.",
            "Give a larger number to add rounds.",
        )
    largest = largest_load(manifest.limit)
    more = wanted > begun or any(load.size <= largest for _, load in holes(windows))
    if manifest.status == "complete" and more and is_modified(folder, manifest):
        raise EnergyError(
            f"{folder} was edited after it finished, so no round is added to it.",
            f"Restore the original folder, or {_START_ANEW}.",
        )
    return manifest.status != "complete" or more


def require_withheld(manifest: Manifest, given: Mapping[str, Any]) -> None:
    if missing := [option_name(name) for name in manifest.withheld if name not in given]:
        raise UsageError(
            f"This run's {listed(missing)} was not stored, because it may be personal.",
            "Give it again beside --resume.",
        )


def check_same_setup(folder: Path, begun: Manifest, start: Manifest, flags: Set[str]) -> None:
    """`start` is the run as it would be if it began now, and `flags` are the machine's."""
    was, now = setup_of(begun), setup_of(start)
    # Earlier releases recorded less, so what such a run lacks tells nothing.
    names = was.keys() | now.keys() if "cores" in begun.facts else was.keys() & now.keys()
    if begun.columns.get("engine") is None:  # a simpler path takes over, and no window counts
        names = was.keys() & now.keys()
    elif was.get("prompt_set") != now.get("prompt_set"):
        raise EnergyError(
            f"This run was begun with the prompts {was.get('prompt_set')!r}, "
            f"but here they are {now.get('prompt_set')!r}.",
            f"Finish it with the release that began it, or {_START_ANEW}.",
        )
    if was.get("model_revision", "") == now.get("model_files"):  # as 0.2 stored a hub's GGUF
        names -= {"model_revision", "model_files"}
    changes = setup_changes(was, now, names)
    windows = [w for w in counted(begun, read_windows(folder)) if w["kind"] != SPOILED]
    if not changes and windows:
        before = _describing(begun, split_flags(windows[-1].get("flags")))
        changes = [
            f"{'' if name in before else 'no '}flag {name}, but here "
            + ("that does not hold" if name in before else flag_named(name).reason)
            for name in in_order(before ^ _describing(start, flags))
        ]
    if changes:
        raise EnergyError(
            f"This run was begun with {'; with '.join(changes)}.",
            f"Resume it as it began, or {_START_ANEW}.",
        )


def setup_changes(was: Mapping[str, Any], now: Mapping[str, Any], names: Set[str]) -> list[str]:
    return [
        f"{_worded(name)} {_shown(name, was)}, but here it is {_shown(name, now)}"
        for name in sorted(names - {"label"}, key=lambda name: (name not in BY_NAME, name))
        if was.get(name) != now.get(name)
    ]


def _describing(manifest: Manifest, flags: Set[str]) -> set[str]:
    sensors = manifest.parts[-1].sensors
    every = {*manifest.flags, *flags}.union(*(sensor.flags for sensor in sensors))
    return set(with_effect(DESCRIBES, every))


def _worded(name: str) -> str:
    return name if name.isupper() else column_of(name).label or name.replace("_", " ")


def _shown(name: str, setup: Mapping[str, Any]) -> str:
    return f"{as_text(setup[name])} {column_of(name).unit}".strip() if name in setup else "unset"


def card_mark(manifest: Manifest, cards: Sequence[str]) -> str | None:
    """Tells this card from others. Salted, so that two runs cannot be traced to one card."""
    if not cards:
        return None
    text = f"{manifest.parts[0].unix_s} {sorted(cards)}"
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def _parsed(folder: Path, stored: Mapping[str, Any]) -> Settings:
    """An option that was added after the run began has its default."""
    parsed: dict[str, Any] = {}
    for name in OPTIONS.keys() & stored.keys() | {"backend", "workload", "batch", "window"}:
        try:
            value = stored[name]
            parsed[name] = value if value is None else parse_option(name, value)
            if value is None and name != "batch" and getattr(Settings, name) is not None:
                raise KeyError(name)
        except (KeyError, UsageError):
            raise damaged(folder / MANIFEST, f"settings.{name} is missing or wrong") from None
    return Settings(**parsed)
