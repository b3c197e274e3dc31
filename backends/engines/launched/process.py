"""A server that is ours alone: on loopback, behind a one-time key, and ended when we end."""

import json
import os
import secrets
import selectors
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from time import perf_counter, sleep
from typing import IO, Any

import psutil

from energy.backend import report_loading
from energy.errors import EnergyError

from .metrics import Metrics
from .program import cannot_start, ending, quoted
from .start_progress import StartProgress
from .tether import members_of, tethered

HOST = "127.0.0.1"
_POLL_S = 0.02
_HEALTH_S = 2.0
_TAIL_BYTES = 1 << 16
_IDLE_SHARE = 0.002  # of a core: what a server spends on its timers when it does no work


class ServerDied(EnergyError):
    """The server's process ended. Its engine may find a better explanation in `log`."""

    def __init__(self, name: str, status: int, log: str) -> None:
        remedy = "Mend what the log names, then run it again."
        if status == -9:
            remedy = "Unless someone stopped it, the system ran out of memory: free some."
        super().__init__(f"{name} {ending(status)}.{quoted(log)}", remedy)
        self.status, self.log = status, log


class Refused(EnergyError):
    """The server lives, and answered a request with an error."""

    def __init__(self, name: str, status: int, answer: str) -> None:
        said = " ".join(answer.split())[:300]
        super().__init__(f"{name} answered with status {status}: {said}", "Check the options.")
        self.status, self.answer = status, answer


class LaunchedServer:
    """Put `HOST` and `port` in its command, and `key` in its environment, where only we read it."""

    def __init__(self, name: str, timeout_s: float, grace_s: float = 5.0) -> None:
        """`grace_s` is its time to clean up, between SIGTERM and SIGKILL."""
        self.name, self._timeout_s, self._grace_s = name, timeout_s, grace_s
        self.key = secrets.token_hex(24)
        with socket.create_server((HOST, 0)) as free:
            self.port: int = free.getsockname()[1]
        self.url = f"http://{HOST}:{self.port}"
        self._stack = ExitStack()

    def start(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        stage: Callable[[str], str] = lambda _: "",
    ) -> None:
        """Returns once /health is well. `stage` says from the log how far the loading has come."""
        written, self._log = self._stack.enter_context(_log_file())
        try:
            self._child = self._stack.enter_context(tethered(command, env, written, self._grace_s))
        except OSError as error:
            raise cannot_start(self.name, error) from None
        began_s, shown = perf_counter(), None
        progress = StartProgress()
        while not self._is_healthy():
            self.check_alive()
            log = self.log(_TAIL_BYTES)
            if progress.stalled_s(log, members_of(self._child)) > self._timeout_s:
                raise self._failure(
                    f"made no progress in starting for {self._timeout_s:g} s",
                    "Mend what the log names, or raise --timeout.",
                )
            if (now := stage(log)) != shown:
                shown = now
                report_loading(f"{self.name}: {now}" if now else f"Starting {self.name}")
            sleep(min(_POLL_S + (perf_counter() - began_s) / 50, 1))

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

    def check_alive(self, wait_s: float = 0) -> None:
        with suppress(subprocess.TimeoutExpired):
            raise ServerDied(self.name, self._child.wait(wait_s), self.log(_TAIL_BYTES))

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """For another client's requests: if one fails because the server died, say so."""
        try:
            yield
        except EnergyError:
            self.check_alive(wait_s=1)
            raise

    def get(self, path: str) -> Any:
        return json.loads(self.fetch(path))

    def post(self, path: str, body: Mapping[str, Any]) -> Any:
        return json.loads(self.fetch(path, json.dumps(body).encode()))

    def metrics(self) -> Metrics:
        return Metrics(self.fetch("/metrics").decode(errors="replace"))

    def fetch(self, path: str, body: bytes | None = None) -> bytes:
        """One GET, or a POST of this JSON. Several threads may call it at once."""
        try:
            status, answer = self._exchange(path, body)
        except (OSError, HTTPException):
            self.check_alive(wait_s=5)  # its sockets close before its status is known
            raise self._failure("broke off an answer", "Mend what the log names.") from None
        if status != 200:
            self.check_alive(wait_s=0.2)
            raise Refused(self.name, status, answer.decode(errors="replace"))
        return answer

    def _is_healthy(self) -> bool:
        with suppress(OSError, HTTPException):
            return self._exchange("/health", None, _HEALTH_S)[0] == 200
        return False

    def _exchange(self, path: str, body: bytes | None, most_s: float = 0) -> tuple[int, bytes]:
        """Without `most_s`, it waits for as long as the server works."""
        connection = HTTPConnection(HOST, self.port, most_s or self._timeout_s)  # knows of no proxy
        headers = {"Authorization": f"Bearer {self.key}", "Content-Type": "application/json"}
        try:
            connection.request("GET" if body is None else "POST", path, body, headers)
            if not most_s:
                self._wait_for(connection.sock, self._timeout_s)
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def _wait_for(self, link: socket.socket, timeout_s: float) -> None:
        """An unstreamed answer may take any time, so only a server that does no work is stuck."""
        since_s, cpu_s = perf_counter(), None
        with selectors.DefaultSelector() as waiting:
            waiting.register(link, selectors.EVENT_READ)
            while not waiting.select(0.5):  # short, for Ctrl-C on Windows
                self.check_alive()
                if perf_counter() - since_s > timeout_s / 2:
                    before_s, cpu_s = cpu_s, self._cpu_s()
                    if before_s is not None and cpu_s - before_s <= _IDLE_SHARE * timeout_s / 2:
                        raise self._failure(
                            f"neither answered nor worked for {timeout_s:g} s",
                            "Mend what the log names, or raise --timeout.",
                        )
                    since_s = perf_counter()

    def _cpu_s(self) -> float:
        total_s = 0.0
        for member in members_of(self._child):
            with suppress(psutil.Error):
                total_s += sum(member.cpu_times()[:2])
        return total_s

    def _failure(self, what: str, remedy: str) -> EnergyError:
        return EnergyError(f"{self.name} {what}.{quoted(self.log(_TAIL_BYTES))}", remedy)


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
