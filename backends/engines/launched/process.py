"""A server that is ours alone: on loopback, behind a one-time key, and ended when we end."""

import ipaddress
import json
import os
import re
import secrets
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from time import perf_counter, sleep
from typing import IO, Any

import psutil
from yarl import URL

from energy.backend import report_loading
from energy.errors import EnergyError

from ...address import NETWORK_ERRORS, Address, listening
from ..server.metrics import Metrics
from .program import Program, ending, quoted, unsuited
from .tether import members_of, tethered

HOST = "127.0.0.1"
_POLL_S = 0.02
_HEALTH_S = 2.0
_TAIL_BYTES = 1 << 16
_PROGRESS_BYTES = 4 << 20
_IDLE_SHARE = 0.002  # of a core: what a server spends on its timers when it does no work
_IF_STUCK = "Fix what its log reports, or raise --timeout."


class ServerDied(EnergyError):
    """The server's process ended. Its engine may find a better explanation in `log`."""

    def __init__(self, name: str, status: int, log: str) -> None:
        remedy = "Fix what its log reports, then run it again."
        if status == -9:
            remedy = "Unless someone stopped it, the system ran out of memory: free some."
        super().__init__(f"{name} {ending(status)}.{quoted(log)}", remedy)
        self.status, self.log = status, log


class ErrorResponse(EnergyError):
    """The server lives, and answered a request with an error."""

    def __init__(self, name: str, status: int, answer: str) -> None:
        said = " ".join(answer.split())[:300]
        super().__init__(f"{name} answered with status {status}: {said}", "Check the options.")
        self.status = status


class LaunchedServer:
    def __init__(self, program: Program, timeout_s: float) -> None:
        self.name, self._program, self._timeout_s = program.title, program, timeout_s
        self._stack = ExitStack()

    def start(self, command: Sequence[str], env: Mapping[str, str]) -> None:
        """Ends any earlier start, and returns once the new server says that it is well."""
        self.close()
        program, self.key = self._program, secrets.token_hex(24)
        with socket.create_server((HOST, 0)) as free:
            own = {"host": HOST, "port": free.getsockname()[1], "key": self.key}
        self.address = Address(URL(f"http://{HOST}:{own['port']}")).with_key(self.key)
        command = [*command, *(flag.format(**own) for flag in program.flags)]
        env = {**env, **{name: text.format(**own) for name, text in program.variables.items()}}
        written, self._log = self._stack.enter_context(_log_file())
        try:
            child = tethered(command, env, written, program.grace_s)
            self._child = self._stack.enter_context(child)
        except OSError as error:
            raise unsuited(f"Cannot start {self.name}: {error.strerror}.") from None
        self._wait_until_healthy()

    def close(self) -> None:
        self._stack.close()

    def log(self, last_bytes: int | None = None) -> str:
        """What it has printed, less the key."""
        size = self._log.seek(0, os.SEEK_END)
        self._log.seek(max(size - (last_bytes or size), 0))
        return self._log.read().decode(errors="replace").replace(self.key, "...")

    def log_up_to(self, sign: str) -> str:
        """The log once it holds this text, or after the timeout. It may lag behind the server."""
        deadline_s = perf_counter() + self._timeout_s
        while sign not in (log := self.log()) and perf_counter() < deadline_s:
            self.check_alive(wait_s=_POLL_S)
        return log

    def pids(self) -> list[int]:
        """The server's own id, then those of its descendants."""
        pids = [member.pid for member in members_of(self._child)]
        return sorted(pids, key=lambda pid: pid != self._child.pid)

    def exposed_ports(self) -> list[int]:
        """Those on which it, or a worker of its, listens beyond loopback."""
        sockets = (at for member in members_of(self._child) for at in listening(member))
        return sorted({port for ip, port in sockets if not ipaddress.ip_address(ip).is_loopback})

    def check_alive(self, wait_s: float = 0) -> None:
        with suppress(subprocess.TimeoutExpired):
            raise ServerDied(self.name, self._child.wait(wait_s), self.log(_TAIL_BYTES))

    def post(self, path: str, body: Mapping[str, Any]) -> Any:
        return json.loads(self.fetch(path, json.dumps(body).encode()))

    def metrics(self) -> Metrics:
        return Metrics(self.fetch("/metrics").decode(errors="replace"))

    def fetch(self, path: str, body: bytes | None = None) -> bytes:
        """One GET, or a POST of this JSON. Several threads may call it at once."""
        try:
            status, answer = self.address.fetch(
                path, body, timeout_s=self._timeout_s, watch=self._watchdog()
            )
        except NETWORK_ERRORS:
            self.check_alive(wait_s=5)  # its sockets close before its status is known
            raise self._failure("broke off an answer", "Fix what its log reports.") from None
        if status != 200:
            self.check_alive(wait_s=0.2)
            raise ErrorResponse(self.name, status, answer.decode(errors="replace"))
        return answer

    def _wait_until_healthy(self) -> None:
        """A start goes on while it logs something new, or its memory or its use of the disk moves.

        CPU time is no sign: a worker that waits may spin.
        """
        began_s = moved_s = perf_counter()
        seen, used_before, shown = set[str](), 0.0, None
        while not self._is_healthy():
            self.check_alive()
            log, used = self.log(_TAIL_BYTES), self._sum_over_processes(_bytes_used)
            # A message that only repeats, at another time or for another port, is nothing new.
            lines = set(re.sub(r"\d+(?![\d%])", "", log).splitlines()[1:])
            if not lines <= seen or abs(used - used_before) > _PROGRESS_BYTES:
                seen, used_before, moved_s = seen | lines, used, perf_counter()
            if perf_counter() - moved_s > self._timeout_s:
                raise self._failure(f"made no progress in starting for {self._timeout_s:g} s")
            if (stage := self._program.stage(log)) != shown:
                shown = stage
                report_loading(f"{self.name}: {stage}" if stage else f"Starting {self.name}")
            sleep(min(_POLL_S + (perf_counter() - began_s) / 50, 1))

    def _is_healthy(self) -> bool:
        with suppress(*NETWORK_ERRORS):
            return self.address.fetch(self._program.health_path, timeout_s=_HEALTH_S)[0] == 200
        return False

    def _watchdog(self) -> Callable[[], None]:
        """An unstreamed answer may take any time, so only a server that does no work is stuck."""
        since_s, cpu_s, period_s = perf_counter(), None, self._timeout_s / 2

        def check() -> None:
            nonlocal since_s, cpu_s
            self.check_alive()
            if perf_counter() - since_s > period_s:
                before_s, cpu_s = cpu_s, self._sum_over_processes(lambda p: sum(p.cpu_times()[:2]))
                if before_s is not None and cpu_s - before_s <= _IDLE_SHARE * period_s:
                    raise self._failure(f"neither answered nor worked for {self._timeout_s:g} s")
                since_s = perf_counter()

        return check

    def _sum_over_processes(self, figure: Callable[[psutil.Process], float]) -> float:
        total = 0.0
        for member in members_of(self._child):
            with suppress(psutil.Error):
                total += figure(member)
        return total

    def _failure(self, what: str, remedy: str = _IF_STUCK) -> EnergyError:
        return EnergyError(f"{self.name} {what}.{quoted(self.log(_TAIL_BYTES))}", remedy)


def _bytes_used(process: psutil.Process) -> int:
    used = process.memory_info().rss
    with suppress(psutil.Error, AttributeError):  # macOS does not count a process's disk traffic
        disk = process.io_counters()
        used += disk.read_bytes + disk.write_bytes
    return used


@contextmanager
def _log_file() -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """Two handles to a file that vanishes with them. A pipe would wake us inside every window."""
    descriptor, path = tempfile.mkstemp(prefix="energy-", suffix=".log")
    os.close(descriptor)
    temporary = getattr(os, "O_TEMPORARY", 0)  # Windows, which cannot unlink an open file
    with (
        os.fdopen(os.open(path, os.O_WRONLY | os.O_APPEND | temporary), "ab") as written,
        os.fdopen(os.open(path, os.O_RDONLY | temporary), "rb") as read,
    ):
        if not temporary:
            os.unlink(path)  # noqa: PTH108
        yield written, read
