"""`energy watch`."""

import math
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict, astuple, dataclass, replace
from pathlib import Path
from time import time
from typing import Annotated, Any

from energy.cli.live_view import LiveView
from energy.cli.options import (
    CoversOption,
    FileGroup,
    Format,
    FormatOption,
    LogGroup,
    PriceGroup,
    QueryOption,
    option,
    plot_kind,
    positive,
    refuse_given,
    setting,
    with_groups,
)
from energy.cli.printing import say
from energy.cli.traffic import show_watch
from energy.errors import UsageError
from energy.findings.cost import tariff_of
from energy.settings import Settings, private
from energy.settings.options import parse_options
from energy.watch import folder as folders
from energy.watch.feed import Listen, read_history
from energy.watch.live import LiveWatch
from energy.watch.log import read_traffic
from energy.watch.period import length_s, moment_s
from energy.watch.samples import Record
from energy.watch.usage import analyse

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class ServerGroup:
    url: Annotated[str | None, option("URL", "The server to watch. No prompts are sent to it.")] = (
        None
    )
    prometheus: Annotated[
        str | None,
        option(
            "URL", "The Prometheus that has the history. With a remote --url, it gives the power."
        ),
    ] = None
    query: QueryOption = None
    meter: Annotated[
        str | None,
        option(
            "NAMES",
            "Power sensors that `energy doctor` lists. Default: that of the server's devices.",
        ),
    ] = None
    gpus: Annotated[
        str | None,
        option("LIST", "The GPUs whose power counts. Default: those that the server uses."),
    ] = None
    model: Annotated[
        str | None,
        option("NAME", "Which model, if the history has several; or a name for an unnamed one."),
    ] = None
    label: Annotated[str | None, setting("label")] = None


@dataclass(frozen=True)
class LiveGroup:
    listen: Annotated[
        str | None,
        option(
            "[HOST:]PORT", "Count tokens as a proxy on this port, for a server without counters."
        ),
    ] = None
    duration: Annotated[
        str | None, option("TIME", "How long: 600 (seconds), 30m or 8h. Default: until Ctrl-C.")
    ] = None
    export: Annotated[
        str | None,
        option("[HOST:]PORT", "Serve the totals on this port, for Prometheus to collect."),
    ] = None


@dataclass(frozen=True)
class WatchFiles(FileGroup):
    kind: Annotated[str | None, plot_kind("trace", "energy", "batches")] = None


@with_groups
def watch(
    *,
    server: ServerGroup,
    live: LiveGroup,
    since: Annotated[
        str | None, option("TIME", "Read the history from then on: 24h, 7d or a date.")
    ] = None,
    until: Annotated[str | None, option("TIME", "Read it up to then. Default: now.")] = None,
    log: Annotated[
        Path | None, option("FILE", "Instead, read a table of times, token counts and watts.")
    ] = None,
    power_log: Annotated[
        Path | None, option("FILE", "The power log for --log, if that has no watts.")
    ] = None,
    out: Annotated[
        Path | None,
        option("DIR", "Where to store the watch. Name it again to continue. Default: under runs/."),
    ] = None,
    idle_w: Annotated[
        float | None, positive("W", "The server's idle power, if it was never idle while watched.")
    ] = None,
    boundary: CoversOption = None,
    prices: PriceGroup,
    files: WatchFiles,
    output: FormatOption = Format.table,
    reading: LogGroup,
) -> None:
    """Give --url of a running server, --prometheus with --since, or --log."""
    settings = Settings(**parse_options(asdict(server)))
    options, past = reading.log_options(boundary), {"since": since, "until": until}
    if not log:
        own = {n: v for n, v in asdict(reading).items() if not since or n not in ("zone", "dates")}
        refuse_given(own | {"power_log": power_log}, "belongs to --log.", "Leave it out.")
    if log:
        others = asdict(replace(server, model=None, label=None)) | asdict(live) | past
        refuse_given(others, "does not go with --log.", "Leave one out.")
        folders.check_out(out, live=False)
        record = read_traffic(log, power_log, options)
        for columns in (setup.columns for setup in record.setups):
            named = settings.model and private.model_name(settings.model)
            columns |= {"model": columns["model"] or named, "label": settings.label}
        folder = _store(record, out, idle_w)
    elif since and server.prometheus:
        meter = None if server.meter == "prometheus" else server.meter
        unused = asdict(live) | {"boundary": boundary, "meter": meter}
        refuse_given(unused, "does not go with --since.", "Leave one out.")
        now_s = time()
        start_s, end_s = (moment_s(t or "now", f"--{n}", now_s, options) for n, t in past.items())
        if not start_s < min(end_s, now_s):
            raise UsageError(
                f"--since {since} is not before {until or 'now'}.", "Give an earlier --since."
            )
        folders.check_out(out, live=False)
        folder = _store(read_history(settings, start_s, min(end_s, now_s)), out, idle_w)
    elif server.url:
        refuse_given(past, "needs --prometheus and --since.", "Give both, or leave it out.")
        ports = _address("--listen", live.listen), _address("--export", live.export)
        folder = _watch(LiveWatch(settings, *ports, boundary, out, idle_w), live.duration)
    else:
        raise UsageError(
            "There is nothing to watch.",
            "Give `--url http://localhost:8000`, `--prometheus URL --since 24h` or `--log FILE`.",
        )
    findings = folders.open_watch(folder)
    show_watch(findings, folder, tariff_of(*astuple(prices)), files, output, keep=True)


def _store(record: Record, out: Path | None, idle_w: float | None) -> Path:
    analyse(record, "", idle_w)  # what it refuses leaves no folder behind
    folder = folders.new_folder(
        out, record.setups[0].columns.get("model") if not record.setups[1:] else ""
    )
    folders.store(record, folder, idle_w)
    return folder


def _watch(live: LiveWatch, duration: str | None) -> Path:
    duration_s = None if duration is None else length_s(duration)
    if duration_s is not None and not duration_s < math.inf:
        raise UsageError(f"--duration cannot be {duration!r}.", "Write it like 600, 30m or 8h.")
    folders.check_out(live.out, live=True)
    with ExitStack() as stack:
        watcher = live.start(stack, say, stack.enter_context(closing(LiveView())).add)
        stop = stack.enter_context(_stop_on_signal())
        if live.listen:
            say(f"Point clients at {live.listen.url}. Only their requests are counted.")
        if live.export:
            say(f"Serving {live.export.url}/metrics")
        say(f"Recording to {watcher.writer.folder}. Press Ctrl-C to stop and see the report.")
        with suppress(KeyboardInterrupt):
            watcher.run(stop, duration_s)
    return watcher.writer.folder


def _address(name: str, text: str | None) -> Listen | None:
    if text is None:
        return None
    host, _, port = text.strip().rpartition(":")
    if not (port.isascii() and port.isdigit() and 0 < int(port[:6]) < 65536) or "/" in host:
        raise UsageError(f"{name} cannot be {text!r}.", "Give a port, as in 9000, or HOST:PORT.")
    return Listen(host.strip("[]") or LOOPBACK, int(port))


@contextmanager
def _stop_on_signal() -> Iterator[threading.Event]:
    """The first one asks for an orderly end, and a second one interrupts."""
    stop = threading.Event()

    def handle(*_: Any) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()

    before = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
