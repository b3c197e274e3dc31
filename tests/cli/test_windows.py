"""What differs on Windows. Elsewhere, each module under test is told that it is there."""

import io
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest

from energy import machine, words
from energy.backend import Target, find_backend
from energy.cli import app
from energy.errors import EnergyError
from energy.metering.meters import recording
from energy.settings import Settings
from energy.store.place import how_to_resume


class OnWindows:
    platform = "win32"

    def __getattr__(self, name):
        return getattr(sys, name)


@pytest.fixture(autouse=True)
def _on_windows(monkeypatch):
    for module in (app, machine, words):
        monkeypatch.setattr(module, "sys", OnWindows())


@pytest.fixture
def arguments(cli, monkeypatch):
    """What a command gets of these."""

    def call(*given):
        got = []
        monkeypatch.setattr(app._Command, "invoke", lambda _, context: got.append(context.params))
        assert cli(*given).returncode == 0
        return got[0]

    return call


def test_wildcards_are_expanded_in_order_and_nothing_else_is(arguments, monkeypatch):
    monkeypatch.setenv("NAME", "a")
    for name in ("b1", "a1", "a[1]", "a[1]x"):
        Path(name).mkdir()
    got = arguments("table", "?1", "a[1]", "a[1]?", "c*", "%NAME%1", "$NAME", "--where", "model=*")
    assert list(got["sources"]) == ["a1", "b1", "a[1]", "a[1]x", "c*", "%NAME%1", "$NAME"]
    assert list(got["where"]) == ["model=*"]


def test_the_home_folder_is_expanded_but_not_a_label(arguments):
    got = arguments("run", "--out", "~/run", "--label", "~root")
    assert Path(got["out"]) == Path.home() / "run" and got["label"] == "~root"


def test_a_measured_command_gets_its_arguments_as_typed(arguments):
    Path("a.txt").touch()
    assert list(arguments("measure", "--", "find", "*.txt")["command"]) == ["find", "*.txt"]


def test_a_pipe_gets_every_sign(monkeypatch):
    pipe = io.TextIOWrapper(io.BytesIO(), encoding="cp1252")
    monkeypatch.setattr(sys, "stdout", pipe)
    monkeypatch.setattr(app, "app", lambda *_, **__: print("≥ × ≈", end="", flush=True))
    monkeypatch.setattr(app.signal, "signal", lambda *_: None)
    app.main()
    assert pipe.buffer.getvalue().decode() == "≥ × ≈"


def test_a_printed_command_has_quotes_that_the_shell_knows():
    assert how_to_resume(Path(r"runs\a")) == r"energy run --resume runs\a"
    assert how_to_resume(Path("my run")) == 'energy run --resume "my run"'


def test_the_cpu_is_named_as_on_linux(monkeypatch):
    values = {"ProcessorNameString": ("Intel(R) Core(TM) i7-9700K CPU @ 3.60GHz   ", 1)}
    keys = {r"HARDWARE\DESCRIPTION\System\CentralProcessor\0": nullcontext(values)}
    registry = SimpleNamespace(HKEY_LOCAL_MACHINE=keys, OpenKey=dict.get, QueryValueEx=dict.get)
    monkeypatch.setitem(sys.modules, "winreg", registry)
    assert machine.cpu_name.__wrapped__() == "Intel Core i7-9700K CPU @ 3.60GHz"


@pytest.mark.parametrize(("kind", "backend"), [("rocm",) * 2, ("intel",) * 2, ("cpu", "server")])
def test_a_device_without_a_meter_gets_advice_that_works_there(monkeypatch, kind, backend):
    linux = "energy_backends.meters.linux"
    for place in (f"{linux}.sources.ROOT", f"{linux}.rapl.ROOT", "energy.machine.SUPPLIES"):
        monkeypatch.setattr(place, Path("nowhere"))
    monkeypatch.setenv("PATH", "")  # nor has it a Mac's programs
    with (
        pytest.raises(EnergyError) as error,
        recording(Target(kind), Settings(), find_backend(backend)),
    ):
        pass
    assert "--power-log" in error.value.remedy and "rapl" not in error.value.remedy
