"""One writer for a folder, with and without the file system's help."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

import energy
from energy.errors import EnergyError
from energy.store import lock
from fakes.backend import FakeEngine

pytestmark = pytest.mark.usefixtures("simulated_time")

RUN = ("run", "--backend", "fake", "--batch", "1", "--repeats", "1")
LEASE_S = 0.5
DYING_NODE = f"""
import errno, fcntl, os, pathlib, socket
from energy.store import lock

def flock(*_):
    raise OSError(errno.ENOSYS, "Function not implemented")

fcntl.flock, socket.gethostname, lock.LEASE_S = flock, lambda: "node7", {LEASE_S}
with lock.locked(pathlib.Path("r")):
    os._exit(0)
"""


@pytest.fixture
def without_flock(monkeypatch):
    def refuse(number=errno.ENOSYS):
        def flock(*_):
            raise OSError(number, os.strerror(number))

        monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", flock)
        monkeypatch.setattr(lock, "LEASE_S", LEASE_S)

    return refuse


@pytest.mark.parametrize("option", ["--out", "--resume"])
def test_a_second_start_is_refused_while_the_first_loads_its_model(cli, monkeypatch, option):
    load, second = FakeEngine.load, []

    def loading(engine):
        monkeypatch.setattr(FakeEngine, "load", load)
        second.append(cli(*RUN, option, "r"))
        return load(engine)

    monkeypatch.setattr(FakeEngine, "load", loading)
    energy.run("fake", batch=1, repeats=1, out="r")
    assert "Another run is writing r" in second[0].stderr and "Loading" not in second[0].stderr


def test_a_run_that_fails_to_load_leaves_only_the_folder_that_it_found(cli, monkeypatch):
    def load(_):
        raise EnergyError("There is no such model.")

    monkeypatch.setattr(FakeEngine, "load", load)
    Path("found").mkdir()
    assert [cli(*RUN, "--out", out).returncode for out in ("found", "new")] == [1, 1]
    assert list(Path().rglob("*")) == [Path("found")]


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_run_needs_no_flock(cli, without_flock, number):
    without_flock(number)
    assert cli(*RUN, "--out", "r").returncode == 0 and not list(Path("r").glob(".*"))


@pytest.mark.slow
def test_without_flock_a_living_writer_keeps_its_folder(cli, without_flock):
    without_flock()
    with lock.locked(Path("r")):
        assert "Another run is writing r" in cli(*RUN, "--resume", "r").stderr


@pytest.mark.slow
def test_without_flock_a_dead_nodes_folder_is_taken_over(cli, without_flock):
    without_flock()
    subprocess.run([sys.executable, "-c", DYING_NODE], check=True)
    assert any("node7" in path.read_text() for path in Path("r").iterdir())
    assert cli(*RUN, "--resume", "r").returncode == 0 and not list(Path("r").glob(".*"))
