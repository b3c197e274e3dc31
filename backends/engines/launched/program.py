"""An engine's program: finding it, asking it a question, and spelling the user's options for it."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from energy.errors import QUOTED_LINE, EnergyError, NotHere, UsageError

ANSWER_S = 300  # the first start compiles GPU kernels, or imports torch from a network disk
QUOTED_LINES = 6


@dataclass(frozen=True, eq=False)
class Program:
    """In `variables` and `flags`, {host}, {port} and {key} stand for those of each start."""

    name: str  # as on PATH
    title: str  # as in messages
    how_to_install: str
    version_pattern: str  # its group is the version, in what `--version` prints
    variables: Mapping[str, str]  # the key goes here, since anyone can read a command line
    flags: tuple[str, ...] = ("--host", "{host}", "--port", "{port}")
    tuned_by: str = "OMP_"  # a pattern for the start of the user's variables that a run records
    health_path: str = "/health"
    grace_s: float = 5.0  # its time to clean up, between SIGTERM and SIGKILL
    environment: Callable[[], dict[str, str]] = lambda: dict(os.environ)
    stage: Callable[[str], str] = lambda _: ""  # from its log, how far the loading has come

    def find(self, engine_path: str | None) -> "Build":
        """`--engine-path` may name the program, or its folder."""
        places = [self.name]
        if engine_path is not None:
            given = Path(os.path.expanduser(engine_path)).absolute()  # noqa: PTH111 (never raises)
            stems = given, given / self.name, given / "bin" / self.name, engine_path
            # Before Python 3.12, `which` adds Windows' endings only to a bare name.
            endings = [*os.environ.get("PATHEXT", "").lower().split(";"), ""]
            places = [f"{stem}{ending}" for stem in stems for ending in endings]
        if found := next(filter(None, map(shutil.which, places)), None):
            path = Path(found).absolute()  # so that it is never read as a flag
            return _build(self, str(path), path.stat().st_mtime_ns)
        if engine_path is None:
            remedy = f"{self.how_to_install} Or name it with `--engine-path`."
            raise EnergyError(f"{self.name} is not on PATH.", remedy)
        cause = f"--engine-path {engine_path} is not a program that can be run."
        raise NotHere(cause, f"Give the path of {self.name}.")

    def ask(self, path: str, flag: str, **variables: str) -> str:
        """Both output streams of a command that ends by itself, such as `--version`."""
        name = Path(path).name
        try:
            done = subprocess.run(
                [path, flag],
                env=self.environment() | variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=ANSWER_S,
            )
        except subprocess.TimeoutExpired:
            raise EnergyError(f"`{name} {flag}` did not end.", "Check --engine-path.") from None
        except OSError as error:
            raise unsuited(f"Cannot start {name}: {error.strerror}.") from None
        text = done.stdout.decode(errors="replace")
        if done.returncode:
            raise unsuited(f"`{name} {flag}` {ending(done.returncode)}.{quoted(text)}")
        return text


@dataclass(frozen=True, eq=False)
class Build:
    """One installed copy of a program."""

    path: str
    version: str


@cache
def _build(program: Program, path: str, _modified_ns: int) -> Build:
    """Once for each file, since a study checks thousands of runs."""
    found = re.search(program.version_pattern, program.ask(path, "--version"), re.MULTILINE)
    if not found:
        remedy = f"Check --engine-path. {program.how_to_install}"
        raise NotHere(f"{Path(path).name} does not give {program.title}'s version.", remedy)
    return Build(path, found[1].strip())


def option_flags(options: Mapping[str, str], reserved: Mapping[str, str]) -> list[str]:
    """`--KEY VALUE`, or `--KEY` for true and `--no-KEY` for false."""
    flags = []
    for key, value in options.items():
        if remedy := remedy_for(reserved, key.removeprefix("no-").split(".")[0]):
            raise reserved_option(key, remedy)
        flags += {"true": [f"--{key}"], "false": [f"--no-{key}"]}.get(value, [f"--{key}", value])
    return flags


def remedy_for(reserved: Mapping[str, str], *names: str) -> str | None:
    """`reserved` has patterns for the flags that the protocol owns, each with its remedy."""
    matching = (pattern for pattern in reserved for name in names if re.fullmatch(pattern, name))
    return next(map(reserved.get, matching), None)


def reserved_option(key: str, remedy: str) -> UsageError:
    return UsageError(f"--engine-option {key} cannot be given: the measurement sets it.", remedy)


def unsuited(cause: str) -> EnergyError:
    return EnergyError(cause, "Install a build that suits this machine.")


def ending(status: int) -> str:
    return f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"


def quoted(output: str) -> str:
    """The end of a program's output, to follow a sentence of ours."""
    lines = [line.strip()[:240] for line in output.splitlines() if line.strip()][-QUOTED_LINES:]
    return QUOTED_LINE.join([" Its log ends:", *lines]) if lines else ""
