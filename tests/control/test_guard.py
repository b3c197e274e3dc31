"""What the one program that may run as root accepts."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest

from energy_backends.control import client, guard
from fakes import nvml

GPU, CARD = nvml.uuid(0), "0000:03:00.0"


@pytest.fixture
def answers(driver, tmp_path):
    def call(*requests, **quirks):
        done = subprocess.run(
            [*client.COMMAND, tmp_path],
            env=os.environ | driver(settable=1, **quirks),
            input="".join(f"{request}\n" for request in requests),
            capture_output=True,
            text=True,
        )
        assert (done.returncode, done.stderr) == (0, "")
        return [line.split()[-1] for line in done.stdout.splitlines()[1:]]

    return call


def test_it_accepts_only_a_number_in_range_for_a_named_gpu(answers):
    requests = [
        f"limit {GPU} 500001",  # the driver would take it, but it is above the limit found
        f"limit {GPU} 199999",
        f"limit {GPU} -1",
        f"limit {GPU} 3e5",
        f"limit {GPU} 300000 && id",
        f"limit {GPU} {2**32 + 300000}",
        f"clock {GPU} 1201",
        f"clock {GPU} 9000",
        f"fan {GPU} 1",
        "limit 0 300000",
        "limit ../../../etc 300000",
    ]
    assert answers(*requests, limit_w=500) == ["invalid"] * len(requests)
    assert nvml.changes("load") == []


def test_it_restores_the_limit_that_it_found_first_and_frees_only_a_clock_that_it_set(answers):
    other = nvml.uuid(1)
    requests = [f"limit {GPU} 300000", f"limit {GPU} 400000", f"clock {other} 1200"]
    assert answers(*requests, limit_w=500, gpus=2) == ["ok"] * 3
    assert sorted(nvml.changes("load")[3:]) == [("C", 1, 0), ("L", 0, 500)]


def test_it_imports_only_the_standard_library():
    nodes = list(ast.walk(ast.parse(Path(guard.__file__).read_text())))
    names = [alias.name for n in nodes if isinstance(n, ast.Import) for alias in n.names]
    names += ["." * n.level + n.module for n in nodes if isinstance(n, ast.ImportFrom)]
    assert {name.split(".")[0] for name in names} <= sys.stdlib_module_names


def test_on_amd_it_never_writes_the_zero_that_means_the_default(tmp_path, monkeypatch):
    folder = tmp_path / CARD / "hwmon/hwmon3"
    folder.mkdir(parents=True)
    (folder / "power1_cap").write_text("250000000\n")
    (folder / "power1_cap_min").write_text("0\n")
    monkeypatch.setattr(guard, "PCI", tmp_path)
    own = guard.Guard(tmp_path)
    assert [own.answer(f"limit {CARD} {mw}") for mw in (0, 999, 250001)] == ["invalid"] * 3
    assert own.answer(f"clock {CARD} 1200") == "unsupported"
    assert own.answer(f"limit {CARD} 180000") == "ok"
    assert (folder / "power1_cap").read_text() == "180000000"
    assert own.answer("restore") == "ok" and (folder / "power1_cap").read_text() == "250000000"
