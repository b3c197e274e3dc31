"""What identifies a run, and its set-up: all that it recorded, less what is incidental.

Both go into the results table, so that a CSV or a dataset pools as the folders would.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from energy.backend import RANDOM_PROMPTS, Facts
from energy.results.columns import BY_NAME, Role
from energy.results.recorded import setup_cell
from energy.settings import private
from energy.settings.options import OPTIONS
from energy.store.manifest import Manifest
from energy.workloads import workload_of

# Of the facts and conditions. An option declares this itself, and a column by its role.
INCIDENTAL = re.compile(
    r".*temperature_c|thermal_pressure"  # heat follows from the work
    r"|copy_gb_s|pid"  # probed or drawn anew by each start
    r"|energy_per_token"  # the column `tool_version` has it
    r"|observed_.*"  # how an engine or meter declares its own
)
# Security updates change the rest of these.
_LASTING_PART = {"python": r"^(\d+\.\d+)\.\d+$", "os": r"^(\S+) [\d.]+\+?( \S+)$"}
_LIMIT = "power_limit_w"


def identity_columns(manifest: Manifest) -> Facts:
    setup = setup_of(manifest)
    others = {name: value for name, value in setup.items() if name not in BY_NAME}
    return {"run_uid": run_uid(manifest), _LIMIT: setup.get(_LIMIT), "setup": setup_cell(others)}


def run_uid(manifest: Manifest) -> str | None:
    """From the clocks at its first start, which no copy, name or added log changes."""
    if not manifest.parts:
        return None
    birth = f"{float(manifest.parts[0].unix_s)!r} {float(manifest.parts[0].clock_s)!r}"
    return hashlib.sha256(birth.encode()).hexdigest()[:16]


def setup_of(manifest: Manifest) -> dict[str, Any]:
    """By name. What changed between the run's parts is a list of its values."""
    found: dict[str, list[Any]] = defaultdict(list)
    for name, value in (*_settings(manifest), *_facts(manifest), *_power_limits(manifest)):
        if value not in (None, "", [], ()) and value not in found[name]:
            found[name].append(value)
    setup = {name: values if values[1:] else values[0] for name, values in found.items()}
    for name, value in manifest.columns.items():
        if value is not None and (name not in BY_NAME or BY_NAME[name].role is not Role.PER_RUN):
            setup[name] = value
    return setup


def _settings(manifest: Manifest) -> Iterator[tuple[str, Any]]:
    """One that only a later release knows counts too."""
    served = workload_of(manifest.columns.get("workload")).served
    yield "mode", manifest.mode
    for name, value in manifest.settings.items():
        option = OPTIONS.get(name)
        if option and option.digested and (name in manifest.withheld or _is_cut(value)):
            digest = manifest.digests.get(name, "")
            yield name, digest if private.is_digest(digest) else private.WITHHELD
        elif name in BY_NAME:
            # The column has what really ran. A server's lengths are measured, and so vary.
            if served and BY_NAME[name].per_window:
                yield f"asked_{name}", value
        elif not option or option.in_setup:
            yield name, value


def _is_cut(value: object) -> bool:
    return private.WITHHELD in str(value)


def _facts(manifest: Manifest) -> Iterator[tuple[str, Any]]:
    facts = dict(manifest.facts)
    facts.setdefault("prompt_set", "own" if "prompts_sha256" in facts else RANDOM_PROMPTS)
    if manifest.engine_name in facts and "engine_version" not in facts:
        facts["engine_version"] = facts.pop(manifest.engine_name)
    parts = [part for part in manifest.parts if not part.discarded]
    for recorded in (facts, *(part.conditions for part in parts)):
        for name, value in recorded.items():
            if name in _LASTING_PART:
                lasting = re.search(_LASTING_PART[name], str(value))
                yield name, "".join(lasting.groups()) if lasting else value
            elif not INCIDENTAL.fullmatch(name) and not name.endswith(_LIMIT):
                yield f"recorded_{name}" if name in BY_NAME else name, private.fact(value)
    for sensor in (sensor for part in parts for sensor in part.sensors[:1]):
        for name, value in sensor.columns.items():
            if value != manifest.columns.get(name):
                yield f"metered_{name}", value


def _power_limits(manifest: Manifest) -> Iterator[tuple[str, Any]]:
    """Whichever boards had them. A laptop moves its own with the load, so that is no set-up."""
    parts = [part for part in manifest.parts if not part.discarded]
    described = [manifest.columns, *(sensor.columns for part in parts for sensor in part.sensors)]
    is_laptop = any(columns.get("device_class") == "laptop" for columns in described)
    if is_laptop and not manifest.settings.get("power_limit"):
        return
    limits = {
        float(value)
        for recorded in (manifest.facts, *(part.conditions for part in parts))
        for name, value in recorded.items()
        if name.endswith(_LIMIT) and isinstance(value, int | float) and value > 0
    }
    yield _LIMIT, min(limits, default=None)
    yield "power_limits_w", sorted(limits) if len(limits) > 1 else None
