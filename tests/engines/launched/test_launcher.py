import json
import os
import string
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from energy.errors import EnergyError, UsageError
from energy_backends.engines.launched.process import ErrorResponse, LaunchedServer, ServerDied
from energy_backends.engines.launched.program import Program, option_flags
from energy_backends.engines.server.metrics import Metrics
from fakes import launched_server

STAND_IN = Program("engine", "stand-in", "Get it.", r"^Python (.+)", {"KEY": "{key}"}, ("{port}",))
COMMAND = [sys.executable, "-S", launched_server.__file__]


def started(timeout_s=60):
    server = LaunchedServer(STAND_IN, timeout_s)
    server.start(COMMAND, os.environ)
    return server


def get(server, path):
    return json.loads(server.fetch(path))


def test_closing_ends_the_server_and_a_worker_that_ignores_sigterm(survivors, monkeypatch):
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")
    with closing(started()) as server:
        members = [psutil.Process(pid) for pid in get(server, "/").values()]
        assert {member.pid for member in members} <= set(server.pids())
    assert not survivors(members)


def test_sigkill_of_the_tool_ends_the_whole_tree(survivors):
    script = "from test_launcher import *; server = started(); print(flush=True); input()"
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=pipe, stdout=pipe, cwd=Path(__file__).parent
    ) as tool:
        tool.stdout.readline()
        members = psutil.Process(tool.pid).children(recursive=True)
        tool.kill()
    assert len(members) >= (2 if sys.platform == "win32" else 3)  # there, no process is the guard
    assert not survivors(members)


def test_a_death_quotes_the_log_without_the_key_and_ends_the_orphans(survivors):
    with closing(started()) as server:
        worker = psutil.Process(get(server, "/")["worker"])
        with pytest.raises(ErrorResponse, match="status 400"):
            get(server, "/wrong")
        with pytest.raises(ServerDied, match=r"(?s)status 3.*the last words") as died:
            get(server, "/die")
        assert server.key not in str(died.value)
    assert not survivors([worker])


def test_a_server_that_neither_answers_nor_works_is_given_up():
    with closing(started(0.5)) as server, pytest.raises(EnergyError, match="neither answered"):
        get(server, "/hang")


@pytest.mark.parametrize("health", ["never", "silent"])
@pytest.mark.slow
def test_a_start_that_hangs_ends_at_the_timeout(health):
    server = LaunchedServer(STAND_IN, 0.5)
    with closing(server), pytest.raises(EnergyError, match=r"no progress in starting for 0\.5 s"):
        server.start(COMMAND, os.environ | {"HEALTH": health})


@pytest.mark.slow
def test_a_start_that_gets_on_may_outlast_the_timeout(monkeypatch):
    monkeypatch.setenv("STAGES", string.ascii_letters)
    with closing(started(3)) as server:
        assert "loading part Z" in server.log()


@pytest.mark.parametrize(
    "ending", [pytest.param("", marks=pytest.mark.posix("programs without an ending")), ".exe"]
)
def test_a_program_is_found_by_its_path_or_its_folder(tmp_path, monkeypatch, ending):
    monkeypatch.setenv("PATHEXT", ending and ".COM;.EXE")
    monkeypatch.setattr(Program, "ask", lambda *_: "Python 3")
    program = tmp_path / "-my tools" / f"engine{ending}"
    program.parent.mkdir()
    for path in (program, tmp_path / program.name):  # Windows' own search starts in this folder
        path.touch(0o755)
    for given in ("-my tools", "-my tools/engine", str(program)):
        assert STAND_IN.find(given).path == str(program)
    with pytest.raises(UsageError, match="not a program"):
        STAND_IN.find("elsewhere")
    with pytest.raises(UsageError, match="does not give stand-in's version"):
        replace(STAND_IN, version_pattern="^engine (.+)").find(str(program))


def test_options_become_flags_unless_the_protocol_owns_them():
    options = {"threads": "4", "mmap": "false", "mlock": "true"}
    assert option_flags(options, {}) == ["--threads", "4", "--no-mmap", "--mlock"]
    for key in ("port", "no-port", "port.inner", "host"):
        with pytest.raises(UsageError, match="the measurement sets it"):
            option_flags({key: "1"}, {"host|port": "Leave it out."})


def test_counters_are_summed_by_label_and_a_missing_one_is_not_zero():
    metrics = Metrics('# HELP a:b x\na:b{k="1",j="} "} 2\na:b{k="2"} 3e0\nplain 7\n')
    assert (metrics.total("a:b"), metrics.total("a:b", k="2"), metrics.total("plain")) == (5, 3, 7)
    with pytest.raises(EnergyError, match="no counter"):
        metrics.total("a:b", k="3")
    with pytest.raises(EnergyError, match="not in Prometheus's format"):
        Metrics("<html>Not found</html>")
