"""An event loop on a simulated clock, which jumps ahead whenever there is nothing to do."""

import asyncio
import selectors
from types import SimpleNamespace


class _JumpingSelector(selectors.DefaultSelector):
    now_s = 1000.0

    def select(self, timeout=None):
        if not (ready := super().select(0)):
            self.now_s += timeout
        return ready


class _End(asyncio.Transport):
    """One end of a connection in memory. What is written in one go arrives in one piece."""

    def __init__(self, loop, protocol):
        super().__init__()
        self._loop, self._protocol, self._unread, self._closed = loop, protocol, b"", False
        self.other = None

    def write(self, data):
        if not self._closed:
            self.other._unread += bytes(data)
            self._loop.call_soon(self.other._read)

    def _read(self):
        data, self._unread = self._unread, b""
        if data and not self._closed:
            self._protocol.data_received(data)

    def is_closing(self):
        return self._closed

    def close(self):
        if not self._closed:
            self._closed = True
            self._loop.call_soon(self._protocol.connection_lost, None)
            self._loop.call_soon(self.other.close)

    abort = close

    def pause_reading(self):
        """Memory holds any answer."""

    resume_reading = pause_reading


class SimulatedLoop(asyncio.SelectorEventLoop):
    """Work takes no time. Its Unix sockets are in memory, since Windows' Python has none."""

    def __init__(self):
        self._jumping, self._servers = _JumpingSelector(), {}
        super().__init__(self._jumping)
        self._clock_resolution = 1e-9  # not the real clock's, which is 16 ms on Windows

    def time(self):
        return self._jumping.now_s

    def hold_up(self, seconds):
        self._jumping.now_s += seconds

    async def create_unix_server(self, protocol_factory, path, **_):
        self._servers[path] = protocol_factory
        return SimpleNamespace(close=lambda: self._servers.pop(path, None))

    async def create_unix_connection(self, protocol_factory, path):
        if path not in self._servers:
            raise ConnectionRefusedError
        client, server = protocol_factory(), self._servers[path]()
        near, far = _End(self, client), _End(self, server)
        near.other, far.other = far, near
        server.connection_made(far)
        client.connection_made(near)
        await asyncio.sleep(0)
        return near, client
