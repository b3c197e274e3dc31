"""A server's URL, and one request to it. Its password and its host are personal, so never shown."""

import base64
import ctypes
import errno
import ipaddress
import os
import re
import selectors
import socket
import ssl
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException, HTTPSConnection, IncompleteRead

import psutil
from yarl import URL

from energy.errors import UsageError
from energy.machine import read_value
from energy.settings import private

NETWORK_ERRORS = (OSError, HTTPException)
_PIECE_BYTES = 1 << 16
_TUNNELS = ("ssh", "kubectl", "oc", "sshd", "sshd-session")
# These pass requests on to a server on this machine or not, whose own processes cannot be told.
_PROXIES = r"docker|com\.docker|rootless|conmon|pasta|slirp|nginx|haproxy|envoy|caddy|traefik|socat"
_SOCKETS, _LISTENING = ("/proc/net/tcp", "/proc/net/tcp6"), "0A"
_SERVICE_ACCOUNTS = range(1, 1000)  # root and people run other things too
_ROUTE_WORDS = r"/|v\d+|api|chat|completions|models|query|graph|prometheus"


@dataclass(frozen=True, repr=False)
class Address:
    url: URL  # without its user and password
    authorization: str | None = None  # the header for those, or for a key
    secrets: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str, option: str, example: str) -> "Address":
        try:
            url = URL(text.strip() if "://" in text else f"http://{text.strip()}")
            if (
                url.scheme not in ("http", "https")
                or not re.fullmatch(r"[\w.:%-]+", url.raw_host or "")
                or "@" in url.path + url.fragment  # a password with a bare / or #
            ):
                raise ValueError
        except ValueError:
            raise UsageError(
                f"{option} is not an http or https address.",
                f"Write it as {example}, with any password percent-encoded.",
            ) from None
        user, password = url.user or "", url.password or ""
        login = base64.b64encode(f"{user}:{password}".encode()).decode() if user or password else ""
        in_path = (part for part in url.parts if not re.fullmatch(_ROUTE_WORDS, part))
        secrets = (login, user, password, url.raw_host or "", *url.query.values(), *in_path)
        return cls(url.with_user(None), f"Basic {login}" if login else None, secrets)

    def with_key(self, key: str) -> "Address":
        """A user and password in the URL are sent in its place."""
        bearer = f"Bearer {key}" if key else None
        return Address(self.url, self.authorization or bearer, (*self.secrets, key))

    @property
    def headers(self) -> dict[str, str]:
        login = {"Authorization": self.authorization} if self.authorization else {}
        return {"Accept-Encoding": "identity", "User-Agent": "energy-per-token"} | login

    @property
    def path(self) -> str:
        return self.url.raw_path.rstrip("/")

    def at(self, path: str) -> URL:
        return self.url.with_path(path, encoded=True, keep_query=True)

    def fetch(
        self,
        path: str,
        body: bytes | None = None,
        *,
        timeout_s: float,
        content_type: str = "application/json",
        watch: Callable[[], None] | None = None,
    ) -> tuple[int, bytes]:
        """The status and the answer of one GET, or of a POST of `body`. Raises NETWORK_ERRORS.

        It knows of no proxy and follows no redirect: either could lead to another machine than the
        one that is metered. `timeout_s` limits each silence, but with `watch` the answer may take
        any time to begin. That is called until the answer is whole, and gives up by raising.
        """
        url = self.at(path)
        connect = HTTPSConnection if url.scheme == "https" else HTTPConnection
        headers = self.headers | ({"Content-Type": content_type} if body else {})
        with closing(connect(url.raw_host or "", url.port, timeout=timeout_s)) as link:
            link.request("POST" if body else "GET", url.raw_path_qs, body, headers)
            with selectors.DefaultSelector() as waiting:
                waiting.register(link.sock, selectors.EVENT_READ)
                while watch and not waiting.select(0.5):  # short, for Ctrl-C on Windows
                    watch()
            with link.getresponse() as response:
                if response.status != 200:  # only the start of an error is of use
                    return response.status, response.read(_PIECE_BYTES)
                pieces = []
                while piece := response.read1(_PIECE_BYTES):
                    pieces.append(piece)
                    if watch:
                        watch()
                if response.length:
                    raise IncompleteRead(b"", response.length)
                return response.status, b"".join(pieces)

    def is_remote(self) -> bool:
        """Decided from this machine's own names and addresses: nothing is looked up or sent."""
        name, host = socket.gethostname().lower(), self.url.raw_host or ""
        own = {"localhost", name, name.split(".")[0]}
        with suppress(OSError):
            own |= {found.address for card in psutil.net_if_addrs().values() for found in card}
        local = host.rstrip(".") in own or host.endswith(".localhost")
        with suppress(ValueError):
            number = ipaddress.ip_address(host)
            local = local or number.is_loopback or number.is_unspecified
        # A forwarded port looks local, but this machine's meters would measure the wrong one.
        return not local or any(name in _TUNNELS for name in self._listeners().values())

    def server_pids(self) -> tuple[int, ...]:
        """Of a local server; none if it is another person's, or behind a proxy."""
        listeners = self._listeners() or _of_the_service(self.url.port or 0)
        proxied = any(re.match(_PROXIES, name) for name in listeners.values())
        return () if proxied else tuple(listeners)

    def quote(self, message: object) -> str:
        """A server's own words, less the keys, addresses and paths that it may repeat."""
        return private.message(" ".join(str(message).split()), self.secrets)[:240].rstrip(". ")

    def _listeners(self) -> dict[int, str]:
        """The names of the processes that listen on the port, by their ids."""
        return {
            process.pid: (process.info["name"] or "").removesuffix(".exe")
            for process in psutil.process_iter(["name"])
            if any(port == self.url.port for _, port in listening(process))
        }


def _of_the_service(port: int) -> dict[int, str]:
    """Linux hides another account's sockets but names their owner, such as Ollama's service."""
    lines = (line.split() for table in _SOCKETS for line in read_value(table).splitlines()[1:])
    owners = {int(c[7]) for c in lines if c[3] == _LISTENING and c[1].endswith(f":{port:04X}")}
    if not (owners := {owner for owner in owners if owner in _SERVICE_ACCOUNTS}):
        return {}
    return {
        process.pid: process.info["name"] or ""
        for process in psutil.process_iter(["name", "uids"])
        if process.info["uids"] and process.info["uids"].real in owners
    }


def listening(process: psutil.Process) -> list[tuple[str, int]]:
    """The addresses and TCP ports on which it listens; none where that is hidden from us."""
    with suppress(psutil.Error, OSError):
        links = process.net_connections("tcp")
        return [link.laddr for link in links if link.laddr and link.status == psutil.CONN_LISTEN]
    return []


def network_reason(error: BaseException) -> str:
    """Why a connection failed. The libraries' own messages name the host."""
    link: BaseException | None = error
    while link:
        if isinstance(link, socket.gaierror):
            return "its name is not known"
        if isinstance(link, ssl.SSLCertVerificationError):
            return "its certificate is not trusted"
        if isinstance(link, ssl.SSLError):
            return "it does not speak https"
        if isinstance(link, TimeoutError):
            return "it did not answer in time"
        if isinstance(link, ConnectionRefusedError):
            return "connection refused"
        link = link.__cause__
    if isinstance(error, OSError) and error.errno:
        if error.errno == errno.EADDRINUSE:
            return "address already in use"
        if sys.platform == "win32":  # whose sockets have numbers of their own
            number = getattr(error.__cause__ or error, "winerror", None) or error.errno
            return ctypes.FormatError(number).lower().rstrip(".")
        return os.strerror(error.errno).lower()
    return "it closed the connection, or does not speak HTTP"
