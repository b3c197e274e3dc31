"""The Makefile and scripts/install, with stand-ins for each Python, so that nothing is fetched."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.posix("sh or make")
TOOLS = "sh make cat chmod cksum cp cut dirname echo head mkdir mktemp mv rm rmdir touch"
PYTHON = """#!/bin/sh
case $* in
--version) echo Python {version} ;;
*platform*) echo {version} {machine} ;;
*import*ensurepip*) {has_venv} ;;
*%d-venv*) echo python3.11-venv ;;
*base_prefix*) echo '{home}' ;;
'-m venv .venv')
  mkdir -p .venv/bin && touch .venv/bin/pip
  [ -e .venv/bin/python ] || cp "$0" .venv/bin/python ;;
'-m ensurepip') touch .venv/bin/pip ;;
'-m pip --version') [ -e .venv/bin/pip ] ;;
'-m pip install'*)
  [ -e .venv/bin/pip ] && [ ! -e offline ] || exit 1
  echo "{version} $5" >>installs
  echo 'echo energy "$@"; exit ${{STATUS:-0}}' >.venv/bin/energy
  echo 'echo tested' >.venv/bin/pytest && chmod +x .venv/bin/* ;;
*) exit 9 ;;
esac
"""
HOMEBREW = "opt/homebrew/bin/python3.13"


class Machine:
    def __init__(self, root):
        self.root, self.clone = root, root / "my clone"
        # Every place that the script looks in moves under this root.
        script = (ROOT / "scripts/install").read_text()
        self.write("my clone/scripts/install", re.sub(r" /(?=opt|usr|Lib)", f" '{root}'/", script))
        self.write("my clone/pyproject.toml", "")
        shutil.copy(ROOT / "Makefile", self.clone)
        self.python("my bin/python3", "3.9.6")
        self.system("Linux", "#1 SMP")
        for tool in TOOLS.split():
            (root / "my bin" / tool).symlink_to(shutil.which(tool))

    def write(self, name, text):
        (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
        return path

    def python(self, name, version="3.13.1", machine="arm64", has_venv="true"):
        facts = {"version": version, "machine": machine, "has_venv": has_venv, "home": name}
        return self.write(name, PYTHON.format(**facts))

    def system(self, name, kernel, macos=""):
        self.write("my bin/uname", f"#!/bin/sh\n[ $1 = -s ] && echo {name} || echo '{kernel}'")
        self.write("my bin/sw_vers", f"#!/bin/sh\necho {macos}")

    def make(self, *arguments):
        env = {"PATH": str(self.root / "my bin"), "HOME": str(self.root / "my home")}
        return subprocess.run(
            ["make", *arguments], cwd=self.clone, env=env, capture_output=True, text=True
        )

    def installs(self):
        log = self.clone / "installs"
        return log.read_text().splitlines() if log.exists() else []


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.mark.parametrize(
    "place",
    [
        "my bin/python3.13",
        HOMEBREW,
        "Library/Frameworks/Python.framework/Versions/3.13/bin/python3",
        "my home/.pyenv/versions/3.13.1/bin/python3",
    ],
)
def test_a_newer_python_is_found_and_installs_once(machine, place):
    machine.python("my bin/python3.10", "3.10.4")
    machine.python(place)
    first, second = machine.make("run", "ARGS=--format json"), machine.make("run", "STATUS=3")
    assert (first.returncode, first.stdout) == (0, "energy run --format json\n")
    assert "3.3 GB to download" in first.stderr and "download" not in second.stderr
    assert ".venv/bin/energy" in first.stderr.splitlines()[-1]
    assert second.returncode and ".venv/bin/energy" in second.stderr
    assert machine.installs() == ["3.13.1 ."]


def test_without_a_suitable_python_each_is_explained_and_nothing_is_made(machine):
    machine.python("my bin/python3.11", "3.11.2", has_venv="false")
    done = machine.make("test")
    assert "is Python 3.9.6, and 3.11 or newer is needed" in done.stderr
    assert "sudo apt install python3.11-venv" in done.stderr
    assert done.returncode and not (machine.clone / ".venv").exists()


def test_a_named_python_never_turns_into_another(machine):
    machine.python(HOMEBREW)
    named = machine.python("my own/python", "3.12.0")
    assert "PYTHON=python3 is Python 3.9.6" in machine.make("run", "PYTHON=python3").stderr
    assert "PYTHON=absent does not start" in machine.make("run", "PYTHON=absent").stderr
    assert [machine.make("run", f"PYTHON={named}").returncode for _ in range(2)] == [0, 0]
    assert "another Python" in machine.make("run", f"PYTHON={machine.root / HOMEBREW}").stderr
    assert machine.installs() == ["3.12.0 ."]


@pytest.mark.parametrize("left", ["an old Python", "a link to a removed one"])
def test_an_unusable_environment_is_replaced_and_kept(machine, left):
    machine.write("my clone/.venv/notes.txt", "mine")
    old = machine.python("my clone/.venv/bin/python", "3.9.6")
    if "link" in left:
        old.unlink()
        old.symlink_to("removed")
    assert machine.make("run").returncode and (machine.clone / ".venv/notes.txt").exists()
    machine.python(HOMEBREW)
    assert machine.make("run").returncode == 0 and machine.installs() == ["3.13.1 ."]
    assert (machine.clone / ".venv/previous/notes.txt").read_text() == "mine"


@pytest.mark.parametrize("file", ["activate", "other"])
def test_a_working_environment_stays_and_gets_the_pip_that_it_lacks(machine, file):
    machine.write(f"my clone/.venv/bin/{file}", "")
    machine.python(HOMEBREW)
    machine.python("my clone/.venv/bin/python", "3.12.0")
    assert machine.make("run").returncode == 0 and machine.installs() == ["3.12.0 ."]


def test_an_interrupted_install_goes_on_and_redoes_the_package_that_it_was_in(machine):
    machine.python(HOMEBREW)
    offline = machine.write("my clone/offline", "")
    assert "again to continue" in machine.make("install-light").stderr
    site = "my clone/.venv/lib/python3.13/site-packages"
    for name in ("half.dist-info/METADATA", "whole.dist-info/INSTALLER", "users.dist-info/RECORD"):
        machine.write(f"{site}/{name}", "")
    os.utime(f"{site}/users.dist-info", (0, 0))
    offline.unlink()
    assert machine.make("run").returncode == 0 and machine.installs() == ["3.13.1 ./light"]
    assert {path.stem for path in Path(site).iterdir()} == {"whole", "users"}


def test_it_installs_again_only_for_another_kind_or_other_packages(machine):
    machine.python(HOMEBREW)
    for target in ("install-light", "run", "install", "run", "test", "run", "install", "test"):
        assert machine.make(target).returncode == 0
    machine.write("my clone/pyproject.toml", "changed")
    machine.make("run")
    assert [line.split()[1] for line in machine.installs()] == ["./light", ".", ".[dev]", ".[dev]"]


def test_on_apple_silicon_an_intel_python_is_passed_over(machine):
    machine.system("Darwin", "xnu/RELEASE_ARM64_T6000", "14.0")
    machine.python("my bin/python3.12", "3.12.0", machine="x86_64")
    refusal = machine.make("run").stderr
    assert "under Rosetta" in refusal and "brew install python" in refusal
    machine.python(HOMEBREW)
    assert "Installing with MLX" in machine.make("run").stderr
    assert machine.installs() == ["3.13.1 ."]


@pytest.mark.parametrize(
    ("kernel", "macos", "reason"),
    [("RELEASE_X86_64", "15.1", "an Intel Mac"), ("RELEASE_ARM64_T8103", "13.7.1", "macOS 14")],
)
def test_a_mac_that_cannot_have_mlx_gets_the_light_install(machine, kernel, macos, reason):
    machine.system("Darwin", kernel, macos)
    machine.python(HOMEBREW)
    refused, done = machine.make("install"), machine.make("run")
    assert refused.returncode and reason in refused.stderr and "install-light" in refused.stderr
    assert reason in done.stderr and machine.installs() == ["3.13.1 ./light"]
