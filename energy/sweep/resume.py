"""Whether a begun run may be continued with these options on this device."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from energy.backend import Backend, Description, Facts, Target, find_backend, find_engine
from energy.errors import EnergyError, UsageError
from energy.power.sensor import Sensor
from energy.settings import Settings
from energy.settings.changes import describe_changes, fixed
from energy.settings.options import OPTIONS, option_name, parse_option, storable
from energy.store.derive import counted
from energy.store.folder import MANIFEST, damaged, read_windows
from energy.store.manifest import Manifest, prompt_set
from energy.store.seal import is_modified
from energy.sweep.choice import with_engine
from energy.words import listed

_SAME_COLUMNS = ("device", "n_devices", "engine", "model", "precision", "weight_bytes")
_SAME_FACTS = ("model_revision", "engine_version", "prompts_sha256")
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
    public, now = storable(settings)[0], digests(manifest, settings)
    if changes := describe_changes(was, {name: public[name] for name in was}):
        raise UsageError(
            f"This run was begun with {changes}.",
            f"Leave the option out to resume, or {_START_ANEW}.",
        )
    was = {name: digest for name, digest in manifest.digests.items() if name in was}
    if changes := describe_changes(was, {name: now.get(name) for name in was}, digested=was):
        raise UsageError(
            f"This run was begun with {changes}.", f"Give the same one to resume, or {_START_ANEW}."
        )
    return backend, settings


def has_work_left(folder: Path, manifest: Manifest, given: Mapping[str, Any]) -> bool:
    """A finished run has, if `--repeats` asks for more rounds than it holds."""
    wanted = given.get("repeats")
    if wanted is None or wanted == manifest.settings.get("repeats"):
        return manifest.status != "complete"
    begun = max((w.get("round", 0) for w in counted(manifest, read_windows(folder))), default=0)
    if wanted < begun:
        raise UsageError(
            f"This run has {begun} rounds already, so --repeats cannot be {wanted}.",
            "Give a larger number to add rounds.",
        )
    if manifest.status == "complete" and wanted > begun and is_modified(folder, manifest):
        raise EnergyError(
            f"{folder} was edited after it finished, so no round is added to it.",
            f"Restore the original folder, or {_START_ANEW}.",
        )
    return manifest.status != "complete" or wanted > begun


def require_withheld(manifest: Manifest, given: Mapping[str, Any]) -> None:
    if missing := [option_name(name) for name in manifest.withheld if name not in given]:
        raise UsageError(
            f"This run's {listed(missing)} was not stored, because it may be personal.",
            "Give it again beside --resume.",
        )


def check_same_setup(
    manifest: Manifest, columns: Facts, description: Description, sensors: Sequence[Sensor]
) -> None:
    pairs = [(name, manifest.columns.get(name), columns.get(name)) for name in _SAME_COLUMNS]
    pairs += [(name, manifest.facts.get(name), description.facts.get(name)) for name in _SAME_FACTS]
    before = {sensor.meter: sensor for part in manifest.parts for sensor in part.sensors}
    pairs += [
        (f"metered {name}", before[sensor.meter].columns.get(name), sensor.columns.get(name))
        for sensor in sensors
        if sensor.meter in before
        for name in ("device", "n_devices")
    ]
    for name, was, now in pairs:
        if was is not None and was != now:
            raise EnergyError(
                f"This run was begun with {name.replace('_', ' ')} {was}, but here it is {now}.",
                f"Resume it where it began, or {_START_ANEW}.",
            )
    if (begun := prompt_set(manifest.facts)) != (here := prompt_set(description.facts)):
        raise EnergyError(
            f"This run was begun with the prompts {begun!r}, but here they are {here!r}.",
            f"Finish it with the release that began it, or {_START_ANEW}.",
        )


def digests(manifest: Manifest, settings: Settings) -> dict[str, str]:
    """Of the withheld settings that a resume must not change. Slow to make, so slow to guess."""
    salt = repr(manifest.parts[0].unix_s if manifest.parts else "").encode()
    return {
        name: hashlib.pbkdf2_hmac(
            "sha256", repr(getattr(settings, name)).encode(errors="replace"), salt, 50_000, 6
        ).hex()
        for name in manifest.withheld
        if name in OPTIONS and OPTIONS[name].digested
    }


def card_mark(manifest: Manifest, target: Target, metered: Sequence[str]) -> str | None:
    """Tells this card from others. Salted, so that two runs cannot be traced to one card."""
    if not (cards := target.gpu_uuids or metered):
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
