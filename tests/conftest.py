import gc
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from fakes import pages

TESTS = Path(__file__).parent
pytest_plugins = [f"fixtures.{path.stem}" for path in sorted(TESTS.glob("fixtures/[a-z]*.py"))]

# Makes `--backend fake` and `--meter fake` known, here and in child processes.
sys.path.append(str(TESTS / "fakes"))
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [os.environ.get("PYTHONPATH"), str(TESTS), str(TESTS / "fakes")])
)
_CONFIG = tempfile.TemporaryDirectory()  # for the key of the digests
os.environ["XDG_CONFIG_HOME"] = os.environ["WIN_PD_OVERRIDE_LOCAL_APPDATA"] = _CONFIG.name
os.environ["COLUMNS"] = "80"
os.environ["MPLBACKEND"] = "Agg"
os.environ.setdefault("OMP_NUM_THREADS", "1")  # test workers share the cores
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each child compiles our source again
# A job in the background ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
pages.leave_out()  # in child processes, fakes/sitecustomize.py does this


def pytest_collection_finish():
    gc.freeze()  # an engine collects garbage as it closes, and need not search torch's modules


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def real_pages():
    """Runs write their report.html, here and in child processes."""
    with pages.drawn():
        yield


@pytest.fixture(scope="session")
def corpus():
    """Real logs and sweeps that others published. They are not part of the project."""
    if not os.environ.get("ENERGY_CORPUS"):
        pytest.skip("ENERGY_CORPUS is not set")
    return Path(os.environ["ENERGY_CORPUS"])


@pytest.fixture
def cli(capfd, monkeypatch):
    """Runs `energy` in this process, which is quick. A traceback fails the test."""
    from energy.cli import app

    def call(*arguments):
        capfd.readouterr()
        monkeypatch.setattr(sys, "argv", ["energy", *map(str, arguments)])
        handler = signal.getsignal(signal.SIGTERM)
        with pytest.raises(SystemExit) as ended:
            app.main()
        signal.signal(signal.SIGTERM, handler)
        stdout, stderr = capfd.readouterr()
        return SimpleNamespace(returncode=ended.value.code or 0, stdout=stdout, stderr=stderr)

    return call


@pytest.fixture(scope="session")
def cli_process():
    """Runs `energy` in a new process, with `env` added to its environment."""

    def call(*arguments, env=None, timeout=180):
        done = subprocess.run(
            [sys.executable, "-m", "energy", *map(str, arguments)],
            env=os.environ | (env or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=timeout,
        )
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return call
