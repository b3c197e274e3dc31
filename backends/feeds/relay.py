"""Passing connections through to a server, byte for byte, and noting the answers that go by.

Bytes are passed on before they are looked at, so nothing that goes wrong in that reaches a client.
"""

import asyncio
import re
import socket
import threading
from collections import deque
from contextlib import suppress
from time import perf_counter
from typing import cast

from energy.errors import EnergyError
from energy.watch.feed import Listen

from ..address import Address, network_reason
from ..engines.server.client import read_small
from .answer import Answer, Exchange

_WORK = re.compile(
    rb"POST \S*/(completions?|responses|messages|generate|chat|embed(dings?)?|rerank|infill)[? ]"
)
_UNREACHABLE = b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


class Relay:
    """It runs in a thread of its own. `exchanges` gets each request for work as it begins."""

    def __init__(self, server: Address, listen: Listen) -> None:
        self.server, self.exchanges, self.links = server, deque[Exchange](), set["_Client"]()
        family = socket.AF_INET6 if ":" in listen.host else socket.AF_INET
        try:
            listener = socket.create_server(listen, family=family, backlog=4096)
        except OSError as error:
            raise EnergyError(
                f"Cannot listen on port {listen.port}: {network_reason(error)}.",
                "Give --listen a free port, other than the server's own.",
            ) from None
        self._loop = loop = asyncio.new_event_loop()
        serving = loop.create_server(lambda: _Client(self), sock=listener, backlog=4096)
        self._listener = loop.run_until_complete(serving)
        self._thread = threading.Thread(target=loop.run_forever, name="energy-relay", daemon=True)

    def start(self) -> None:
        """Until now, connections wait."""
        if not self._thread.ident:
            self._thread.start()

    def stop(self) -> bool:
        """Take no more connections, and end those that are between requests. Are all gone?"""
        asyncio.run_coroutine_threadsafe(self._end(all_of_them=False), self._loop).result()
        return not self.links

    def close(self) -> None:
        self.start()
        asyncio.run_coroutine_threadsafe(self._end(all_of_them=True), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _end(self, all_of_them: bool) -> None:
        self._listener.close()
        for link in list(self.links):
            if all_of_them:
                link.transport.abort()
            elif not link.answer:
                link.transport.close()
        await asyncio.sleep(0.05)  # for them to close


class _Side(asyncio.Protocol):
    """One of a pair. A side that is slow to take bytes holds up the other's."""

    transport: asyncio.Transport
    other: "_Side | None" = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def pause_writing(self) -> None:
        if self.other:
            self.other.transport.pause_reading()

    def resume_writing(self) -> None:
        if self.other:
            self.other.transport.resume_reading()

    def connection_lost(self, error: Exception | None) -> None:
        if self.other:  # that is also how a server learns that an answer is no longer wanted
            self.other.transport.close()


class _Client(_Side):
    def __init__(self, relay: Relay) -> None:
        self._relay, self._early, self._refused = relay, list[bytes](), False
        self.answer: Answer | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._relay.links.add(self)
        self._connecting = asyncio.create_task(self._connect())

    def data_received(self, data: bytes) -> None:
        if self._refused:
            return
        if self.other:
            self.other.transport.write(data)
        else:
            self._early.append(data)
            self.transport.pause_reading()
        if not self.answer and _WORK.match(data):
            self.answer = Answer(Exchange(perf_counter()))
            self._relay.exchanges.append(self.answer.exchange)

    def eof_received(self) -> bool:
        """A client that has said all may still listen."""
        if self.other and self.other.transport.can_write_eof():
            with suppress(OSError):
                self.other.transport.write_eof()
                return True
        return False

    def connection_lost(self, error: Exception | None) -> None:
        super().connection_lost(error)
        self._connecting.cancel()
        self._relay.links.discard(self)
        self._end_answer()

    def answered(self, data: bytes) -> None:
        self.transport.write(data)
        if self.answer:
            try:
                self.answer.add(data, perf_counter())
            except Exception:  # it is no HTTP, or cannot be unpacked
                self.answer.complete = True
            if self.answer.complete:
                self._end_answer()

    def _end_answer(self) -> None:
        if answer := self.answer:
            answer.finish()
            answer.exchange.ended_s, self.answer = perf_counter(), None

    async def _connect(self) -> None:
        url, loop = self._relay.server.url, asyncio.get_running_loop()
        try:
            _, self.other = await loop.create_connection(
                lambda: _Server(self),
                url.raw_host or "",
                url.port or 0,
                ssl=url.scheme == "https" or None,
            )
        except OSError:  # a close would cut off a client that is still sending, before it reads
            self._refused = True
            self._end_answer()
            self.transport.write(_UNREACHABLE)
            with suppress(OSError):
                self.transport.write_eof()
        else:
            self.other.transport.write(b"".join(self._early))
        self._early.clear()
        self.transport.resume_reading()


class _Server(_Side):
    def __init__(self, client: _Client) -> None:
        self.other = self._client = client

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        read_small(transport)

    def data_received(self, data: bytes) -> None:
        self._client.answered(data)
