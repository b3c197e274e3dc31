"""The output of Apple's `powermetrics`: a stream of plists, or text."""

import math
import plistlib
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any
from xml.parsers.expat import ExpatError

from energy.errors import EnergyError, NoSensor
from energy.power.sensor import DeviceState
from energy.readers.logs.programs.apple import CHIP, Capture, Sample, apple_format, boundaries_in

SLACK_S = 0.05  # a record is stamped a moment after its counters are read

_END = b"</plist>"
_LONGEST_RECORD = 1 << 24
_ARRAY = re.compile(rb"<(/?)array>")
_HEADING = re.compile(r"\*\*\* (\w+) system activity \((.*)\) \(([\d.]+)ms elapsed\)")
_POWER = re.compile(r"(CPU|Clusters Total|GPU|ANE|DRAM) Power: (\S+) mW")


def is_plist(head: str) -> bool:
    return "<plist" in head and "<key>elapsed_ns</key>" in head


def is_text(head: str) -> bool:
    return _HEADING.search(head) is not None


class PlistStream:
    """Turns the bytes of a plist stream into samples as they come. Times are whole seconds."""

    def __init__(self) -> None:
        self.skipped = 0
        self.summaries: list[Sample] = []
        self._pending = bytearray()

    def feed(self, data: bytes) -> list[Sample]:
        # The NUL between records comes with the next one, so waiting for it would be a record late.
        searched = max(len(self._pending) - len(_END), 0)
        self._pending += data
        if self._pending.find(_END, searched) < 0:
            if len(self._pending) > _LONGEST_RECORD:
                self.finish()
            return []
        *records, self._pending = self._pending.split(_END)
        return [sample for record in records for sample in self._read(bytes(record))]

    def finish(self) -> None:
        """Drop the half of a record that a stopped sampler leaves."""
        self.skipped += bool(self._pending.strip(b"\0 \t\r\n"))
        self._pending.clear()

    def _read(self, record: bytes) -> Iterator[Sample]:
        self.skipped += max(record.count(b"<plist") - 1, 0)  # cut off, then appended to
        try:
            body = _without_arrays(record[record.rindex(b"<plist") :]) + _END
            fields = plistlib.loads(body, fmt=plistlib.FMT_XML)
            sample = _plist_sample(fields)
        except (ExpatError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError):
            self.skipped += 1
            return
        if fields.get("is_delta", True):
            yield sample
        else:
            self.summaries.append(sample)


def parse_plist(chunks: Iterable[bytes]) -> Capture:
    """A whole plist log, given in pieces of any size."""
    stream = PlistStream()
    samples = [sample for chunk in chunks for sample in stream.feed(chunk)]
    stream.finish()
    return _capture(samples or stream.summaries, stream.skipped)


def parse_text(lines: Iterable[str]) -> Capture:
    """A whole text log, from macOS 11 on."""
    periodic: list[Sample] = []
    summaries: list[Sample] = []
    skipped = 0
    watts: dict[str, float] = {}
    for raw in lines:
        line = raw.replace("\xa0", " ").lstrip()  # as pasted from a web page
        if heading := _HEADING.search(line):
            watts = {}  # filled by the lines that follow
            try:
                sample = Sample(_unix_time(heading[2]), float(heading[3]) / 1e3, watts)
            except (ValueError, OverflowError):
                skipped += 1
            else:
                # A summary covers the whole run again, so it counts only where it stands alone.
                (periodic if heading[1] == "Sampled" else summaries).append(sample)
        elif line.startswith("Machine model:"):
            watts = {}
        elif power := _POWER.match(line):
            rail = power[1].lower().replace("clusters total", "cpu")
            # The GPU's own section repeats its power, over a slightly different time.
            watts.setdefault(rail, _number(power[2]) / 1e3)
        elif line.startswith("Intel energy model"):
            raise intel_mac()
    return _capture(periodic or summaries, skipped)


def intel_mac() -> NoSensor:
    return NoSensor(
        "This is an Intel Mac, whose powermetrics gives no CPU, GPU and ANE power.",
        "Use a Mac with Apple Silicon, or a wall meter's log with `energy integrate`.",
    )


def _without_arrays(record: bytes) -> bytes:
    """Nearly all of a record is tables of clock states and tasks, which are slow to parse."""
    kept, depth, start = [], 0, 0
    for tag in _ARRAY.finditer(record):
        if depth == 0:
            kept.append(record[start : tag.start()] + b"<array/>")
        depth += -1 if tag[1] else 1
        start = tag.end()
    return b"".join(kept) + record[start:]


def _plist_sample(fields: dict[str, Any]) -> Sample:
    processor = fields.get("processor", {})
    if "package_joules" in processor or "package_watts" in processor:
        raise intel_mac()
    millijoules = {rail: processor.get(f"{rail}_energy") for rail in (*CHIP, "dram")}
    if not processor:  # `gpu.gpu_energy` is a second reading of the same GPU, never an addition
        millijoules["gpu"] = fields.get("gpu", {}).get("gpu_energy")
    seconds = fields["elapsed_ns"] / 1e9
    watts = {rail: mj / 1e3 / seconds for rail, mj in millijoules.items() if mj is not None}
    pressure = fields.get("thermal_pressure")
    end_utc_s = fields["timestamp"].replace(tzinfo=UTC).timestamp()
    gpu = fields.get("gpu", {})
    busy_pct = 100 * (1 - gpu["idle_ratio"]) if "idle_ratio" in gpu else None
    state = DeviceState(clock_mhz=gpu.get("freq_hz"), utilisation_pct=busy_pct)  # it is in MHz
    return Sample(end_utc_s, seconds, watts, str(pressure).lower() if pressure else None, state)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _unix_time(text: str) -> float:
    moment = parsedate_to_datetime(text)  # strptime would follow the locale
    if moment.tzinfo is None:
        raise ValueError(text)
    return moment.timestamp()


def _capture(samples: Sequence[Sample], skipped: int) -> Capture:
    rails = {rail for sample in samples for rail in sample.watts}
    if not samples:
        raise EnergyError(
            "The powermetrics log holds no complete sample.", "Let it run for longer."
        )
    timed = _anchored([s for s in samples if 0 < s.seconds < math.inf])
    whole = [s for s in timed if s.possible and s.watts.keys() == rails]
    skipped += len(samples) - len(whole)
    if whole and rails == {"gpu"}:
        return Capture(whole, {"gpu": ("gpu",)}, skipped, frozenset({"memory_excluded"}))
    if not whole or not rails >= set(CHIP):
        raise EnergyError(
            "The powermetrics log holds no sample with CPU, GPU and ANE power.",
            "Record it with `--samplers cpu_power,gpu_power`.",
        )
    return Capture(whole, boundaries_in(whole, "powermetrics"), skipped)


def _anchored(samples: Sequence[Sample]) -> list[Sample]:
    """The samples with exact times. Each begins where the last ended, while the stamps allow it."""
    placed: list[Sample] = []
    for run, earliest_s, latest_s in _unbroken_runs(samples):
        time_s = (earliest_s + latest_s) / 2
        if placed:
            last_s = placed[-1].end_utc_s
            if latest_s < last_s - 2:
                raise EnergyError(
                    "The times in the powermetrics log overlap or go backwards.",
                    "Give one recording at a time, made without `--show-usage-summary`.",
                )
            # Over hours the two clocks drift apart, which ends a run but loses no time.
            time_s = last_s if earliest_s - SLACK_S <= last_s else time_s
        for sample in run:
            time_s += sample.seconds
            placed.append(replace(sample, end_utc_s=time_s))
    return placed


def _unbroken_runs(samples: Sequence[Sample]) -> Iterator[tuple[list[Sample], float, float]]:
    """Runs of samples that one start time explains, each with the range in which that start lies.

    A stamp is its sample's end, rounded down to the second, so each narrows the range.
    """
    run: list[Sample] = []
    earliest_s, latest_s, length_s = -math.inf, math.inf, 0.0
    for sample in samples:
        start_s = sample.end_utc_s - sample.seconds - length_s
        if max(earliest_s, start_s) > min(latest_s, start_s + 1) + SLACK_S:
            yield run, earliest_s, latest_s
            start_s += length_s
            run, earliest_s, latest_s, length_s = [], -math.inf, math.inf, 0.0
        earliest_s, latest_s = max(earliest_s, start_s), min(latest_s, start_s + 1)
        run.append(sample)
        length_s += sample.seconds
    if run:
        yield run, earliest_s, latest_s


FORMATS = [
    apple_format(
        "powermetrics plist", is_plist, lambda f: parse_plist(map(str.encode, f.pieces()))
    ),
    apple_format("powermetrics text", is_text, lambda f: parse_text(f.lines())),
]
