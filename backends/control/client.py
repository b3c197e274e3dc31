"""Starting the guard, as root if it must be, and speaking to it."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import IO

from energy import machine
from energy.control import SharedGuard
from energy.errors import EnergyError

from . import guard, record

COMMAND = [sys.executable, "-I", "-S", "-B", guard.__file__]  # no site, no user's modules
ENDED = "ended"  # in place of an answer
_SHARED = "ENERGY_GUARD"  # the process id and the pipes of a study's guard
_PROMPT = "Changing a GPU's power limit or clock needs root. Password for %p: "


@dataclass
class Client:
    pid: int
    requests: IO[bytes]
    answers: IO[bytes]
    process: "subprocess.Popen[bytes] | None" = None  # None if the guard is a study's

    def ask(self, *words: object) -> str:
        request = " ".join(map(str, words))
        with suppress(OSError):
            self.requests.write(f"{request}\n".encode())
            for line in self.answers:  # a request that was interrupted leaves its answer behind
                asked, _, answer = line.decode().strip().rpartition(" ")
                if asked == request:
                    return answer
        return ENDED

    def close(self) -> None:
        """Returns once every setting is back, or cannot be put back."""
        self.ask("restore")
        if self.process:
            self.process.communicate()
        self.requests.close()
        self.answers.close()


def start() -> Client:
    """The study's guard, or else a new one with this process's own rights."""
    if shared := os.environ.get(_SHARED):
        pid, requests, answers = map(int, shared.split())
        return Client(
            pid, os.fdopen(os.dup(requests), "wb", 0), os.fdopen(os.dup(answers), "rb", 0)
        )
    return _start([])


def can_become_root() -> bool:
    if sys.platform == "win32" or _SHARED in os.environ:
        return False
    return os.geteuid() != 0 and bool(shutil.which("sudo"))


def start_as_root() -> Client:
    try:
        return _start(["sudo", "-n"])  # a rule or a cached password saves the question
    except EnergyError:
        if not machine.has_terminal():
            raise
    return _start(["sudo", "-p", _PROMPT])


@contextmanager
def shared() -> Iterator[SharedGuard]:
    """sudo forgets a password within minutes, so all runs of a study use one guard."""
    client = None
    with suppress(EnergyError):  # a run may need no root, and will say so if it does
        client = start_as_root() if can_become_root() else None
    if not client:
        yield SharedGuard()
        return
    pipes = client.requests.fileno(), client.answers.fileno()
    os.environ[_SHARED] = "{} {} {}".format(client.pid, *pipes)
    try:
        yield SharedGuard(pipes, partial(_release, client))
    finally:
        del os.environ[_SHARED]
        client.close()


def _release(client: Client) -> None:
    """A run that was killed may have written a record that the guard never heard of."""
    if client.ask("restore") == guard.OK:
        for gpu in record.recorded_gpus():
            if (found := record.read(gpu)) and client.pid in found.pids:
                record.remove(gpu)


def _start(prefix: list[str]) -> Client:
    process = subprocess.Popen(
        [*prefix, *COMMAND, str(record.folder())],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),  # or it ends with our console
    )
    assert process.stdin and process.stdout
    if (pid := process.stdout.readline().strip()).isdigit():
        return Client(int(pid), process.stdin, process.stdout, process)
    said = process.communicate()[1].decode(errors="replace").strip().rpartition("\n")[2]
    said = said.rstrip(".") or "it was killed"
    raise EnergyError(f"The process that changes the GPU's settings did not start: {said}.")
