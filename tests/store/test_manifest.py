import json
import shutil
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest

import energy
from fakes.run_folder import write_run

DATA = Path(__file__).parents[1] / "data"


def edit(folder, place, value):
    path = Path(folder, "run.json")
    document = json.loads(path.read_text())
    *outer, last = [int(key) if key.isdigit() else key for key in place.split(".")]
    reduce(getitem, outer, document)[last] = value
    path.write_text(json.dumps(document))


@pytest.mark.parametrize("command", ["report r", "run --resume r", "dataset build r --out d"])
@pytest.mark.parametrize(
    ("place", "value"),
    [
        ("settings", {}),
        ("sha256", None),
        ("columns", []),
        ("columns.n_devices", "two"),
        ("columns.model", 7),
        ("status", "done"),
        ("limit", {}),
        ("parts.0.clock_s", None),
        ("parts.0.sensors.0.boundaries", {"gpu": []}),
        ("format_version", "one"),
    ],
)
def test_a_damaged_field_is_named(cli, command, place, value):
    shutil.copytree(DATA / "format-1", "r")
    edit("r", place, value)
    done = cli(*command.split())
    assert done.returncode == 1 and "run.json" in done.stderr
    assert place.split(".")[-1] in done.stderr


@pytest.mark.parametrize(("name", "value"), [("backend", None), ("window", "long"), ("batch", [0])])
def test_a_resume_names_a_damaged_setting(cli, name, value):
    shutil.copytree(DATA / "format-1-interrupted", "r")
    edit("r", f"settings.{name}", value)
    done = cli("run", "--resume", "r")
    assert done.returncode == 1 and f"settings.{name}" in done.stderr


@pytest.mark.parametrize(
    ("place", "value", "modified"),
    [
        ("columns.model", "a-larger-one", True),
        ("columns.precision", None, True),
        ("columns.weight_bytes", 5, True),
        ("parts.0.sensors.0.boundaries", {"wall": ["gpu0.average"]}, True),
        ("columns.label", "mine", False),
        ("run_id", "renamed", False),
    ],
)
def test_an_edit_of_what_was_measured_is_reported(cli, place, value, modified):
    write_run(Path("r"), precision="bf16")
    edit("r", place, value)
    assert list(energy.load("r")["flags"].str.contains("modified").unique()) == [modified]
    # Release 0.1 stored no seal, so its results.csv is the witness.
    shutil.copytree(DATA / "format-1", "old")
    edit("old", place, value)
    assert cli("dataset", "check", "old").returncode == modified


def test_taking_the_seal_away_is_an_edit():
    edit(write_run(Path("r")), "seal", None)
    assert "modified" in energy.load("r")["flags"][0]


def test_a_run_has_the_same_flags_through_every_way_in(cli):
    # Only the published bandwidth shows that this speed is impossible.
    write_run(Path("r"), device="NVIDIA H100 SXM", weight_bytes=10**12, params_b=500.0)
    ways = [energy.load(source)["flags"][0] for source in ("r", "r/results.csv")]
    for command in ("report r", "report r/results.csv", "compare r r/results.csv --at 1"):
        document = json.loads(cli(*command.split(), "--format", "json").stdout)
        ways += [row["flags"] for row in document["results"] if row["batch"] == 1]
    assert ways == ["above_roof"] * 6
