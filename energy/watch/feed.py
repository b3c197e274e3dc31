"""What a watch needs of a server: its counters, as they are now or as they were."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from energy.backend import Description, Target, load_plugin
from energy.settings import Settings
from energy.watch.samples import Record

Say = Callable[[str], None]


class Listen(NamedTuple):
    host: str
    port: int

    @property
    def url(self) -> str:
        return f"http://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"


@dataclass(frozen=True)
class Served:
    description: Description
    books_late: bool = False  # these two are as in `Setup`
    rounding: float = 0.0


class EndedRequest(NamedTuple):
    key: int
    seconds: float
    prompt_tokens: int | None
    output_tokens: int


@dataclass(frozen=True)
class Counts:
    time_s: float  # as `read` gave it
    served: Served
    values: Mapping[str, float]  # the counters and gauges that it has
    gap: str = ""  # why the time since the counts before does not count
    # Since then: the share of the time that each request had, by key, and those that have ended.
    shares: Mapping[int, float] = field(default_factory=dict)
    ended: Sequence[EndedRequest] = ()


class Feed(Protocol):
    """Its constructor raises if the server cannot be watched. After that it outlasts any fault."""

    target: Target  # it changes when the server's processes or devices do
    served: Served  # by now

    def read(self) -> float | None:
        """Take the counts of this moment, and give its `perf_counter` time. None if that fails."""

    def settled(self, last: bool) -> list[Counts]:
        """Those that can no longer change, each once and in order. With `last`, all."""

    def stop(self) -> bool:
        """Take no more requests. Have all that it took ended?"""

    def close(self) -> None: ...


def open_feed(settings: Settings, listen: Listen | None, say: Say) -> Feed:
    if listen:
        feed: Feed = load_plugin("feed", "pass-through")(settings, listen, say)
    else:
        feed = load_plugin("feed", "counters")(settings, say)
    return feed


def read_history(settings: Settings, start_s: float, end_s: float) -> Record:
    record: Record = load_plugin("feed", "history")(settings, start_s, end_s)
    return record
