"""What the manual of a release shows keeps working. data/released.txt lists it.

Run this file to add what is shown today, as a release does.
"""

import inspect
import re
from importlib import import_module
from pathlib import Path

import typer

import energy
import energy.analysis
from energy.backend import registered
from energy.cli.app import app
from energy.flags import FLAGS

RELEASED = Path(__file__).parent / "data" / "released.txt"
# What the example in docs/developers/backends.md imports. Its test runs that example.
PLUG_IN_NAMES = {
    "energy.backend": "Backend Conditions Description Engine EngineKind Meter MeterTraits Target",
    "energy.errors": "EnergyError NoSensor TooLarge",
    "energy.power.sensor": "Reading Sensor",
    "energy.sweep.steady": "steady_window",
}


def commands(command, path="energy"):
    yield path
    yield from (f"{path} {o}" for p in command.params for o in p.opts if o.startswith("-"))
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{path} {name}")


def offered():
    yield from commands(typer.main.get_command(app))
    for module, names in PLUG_IN_NAMES.items():
        yield from (f"{module}.{n}" for n in names.split() if hasattr(import_module(module), n))
    for module in (energy, energy.analysis):
        for name in module.__all__:
            yield (full := f"{module.__name__}.{name}")
            if inspect.isfunction(value := getattr(module, name)):
                yield from (f"{full}({p})" for p in inspect.signature(value).parameters)
    yield from (f"column {name}" for name in energy.load().columns)
    yield from (f"flag {name}" for name in FLAGS)
    for kind in ("backend", "engine", "meter"):
        yield from (f"{kind} {name}" for name in registered(kind) if "fake" not in name)


def test_everything_that_was_released_is_still_offered():
    released = set(RELEASED.read_text().splitlines())
    assert "energy run --batch" in released and sorted(released - set(offered())) == []


def is_shown(line, manual):
    """A function's parameter counts only where the manual gives it by name."""
    parameter = re.search(r"\((\w+)\)", line)
    return not parameter or re.search(rf"\b{parameter[1]}=|`{parameter[1]}`", manual)


if __name__ == "__main__":
    manual = "".join(page.read_text() for page in RELEASED.parents[2].glob("docs/**/*.md"))
    lines = {*RELEASED.read_text().splitlines(), *(o for o in offered() if is_shown(o, manual))}
    RELEASED.write_text("".join(f"{line}\n" for line in sorted(lines)))
