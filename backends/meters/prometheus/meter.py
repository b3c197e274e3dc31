"""Power from a Prometheus server: DCGM's metric, or any query that gives watts."""

import json
import threading
from collections import defaultdict, deque
from collections.abc import Iterable
from statistics import fmean
from time import perf_counter, sleep

from energy import machine
from energy.backend import Conditions, Meter, MeterTraits, Target
from energy.errors import EnergyError, UsageError
from energy.findings.selection import some_of
from energy.power.sensor import Reading, Sensor
from energy.settings import Settings
from energy.words import command_line

from .promql import Labels, Prometheus, Timing, parse_query, timing

DCGM_POWER, DCGM_POWER_BEFORE_4_9 = "DCGM_FI_DEV_BOARD_POWER_WATTS", "DCGM_FI_DEV_POWER_USAGE"
DEFAULT_QUERY = f"{DCGM_POWER} or {DCGM_POWER_BEFORE_4_9}"
POLL_S = (0.1, 2.0)  # the least and the most
OUTAGE_S = 15.0  # a shorter one only leaves a gap
RECHECK_S = 5.0  # how often to look for the update period, while it is unknown
MOST_BOARD_W = 5_000.0
MOST_W = 1e9  # DCGM writes a missing value as a number above this
# These differ between the slices of one MIG board, each of which reports the whole board's power.
_SLICE_LABELS = {"GPU_I_ID", "GPU_I_PROFILE", "pod", "namespace", "container", "hpc_job"}
_HOST_LABELS = ("hostname", "Hostname", "instance")
MOST_LISTED = 40

Device = tuple[tuple[str, str], ...]  # the labels that tell it from the others


class PrometheusMeter(Meter):
    """Polls from a thread, and stamps each answer with our clock: the cluster's may differ."""

    traits = MeterTraits(local=False, chosen_by="prometheus", sets_window=True)

    def __init__(self, target: Target, settings: Settings) -> None:
        if not settings.prometheus:
            raise UsageError("The prometheus meter needs an address.", "Add `--prometheus URL`.")
        self._server = Prometheus(settings.prometheus)
        self._query = parse_query(settings.query or DEFAULT_QUERY)
        # Left to itself, the default query gives every GPU of the cluster.
        self._gpus = set(settings.gpus or (() if settings.query else map(_uuid, target.gpu_uuids)))
        self._server.now(self._query.text)  # so that a mistake is reported in the user's own text
        self._timing = self._first_timing(settings.timeout)

        found = self._server.now(self._fresh_query())
        if missing := self._gpus - {labels.get(n) for labels, _ in found for n in ("gpu", "UUID")}:
            raise EnergyError(
                f"Prometheus has no power for {len(missing)} of the GPUs to measure.",
                "Give values of its `gpu` or `UUID` label as --gpus, or choose with --query.",
            )
        self._devices = {_device(labels): labels for labels, _ in found if self._wanted(labels)}
        if not settings.query and not any(name.startswith("GPU-") for name in self._gpus):
            _check_one_host(self._devices.values())
        self._rails = {device: f"series{i}" for i, device in enumerate(sorted(self._devices))}
        self._dropped = 0
        self._readings = deque(self._readings_of(found))
        if not self._readings:
            raise self._nothing() if not found else _not_watts()

        self._error: EnergyError | None = None
        self._stop = threading.Event()
        threading.Thread(target=self._work, name="energy-prometheus", daemon=True).start()

    def sensor(self) -> Sensor:
        devices = self._devices.values()
        boundary, columns, flags = devices_seen(list(devices), self._query.boundary)
        kind = "series" if not columns else "GPUs" if len(devices) > 1 else "GPU"
        note = f"{len(devices)} {kind}"
        if (hosts := len(set(map(_host, devices)))) > 1:
            note += f" on {hosts} hosts"
        note += (
            f", {'updated' if self._timing.update_s else 'scraped'} every {self._update_s:.3g} s"
        )
        return Sensor(
            "prometheus",
            {boundary: tuple(self._rails.values())},
            self._poll_s,
            update_s=self._update_s,
            # A value also waits for its scrape, which delays it as an average would.
            average_s=self._query.average_s + self._timing.scrape_s,
            flags=frozenset(flags),
            dropped=self._dropped,
            note=note,
            columns=columns,
        )

    def poll(self) -> list[Reading]:
        if self._error and not self._readings:
            raise self._error
        return [self._readings.popleft() for _ in range(len(self._readings))]

    def conditions(self) -> Conditions:
        cards = (
            labels.get("UUID") or f"{_host(labels)} {labels.get('gpu', '')}"
            for labels in self._devices.values()
            if "UUID" in labels or _host(labels)
        )
        return Conditions(cards=tuple(cards))

    def close(self) -> None:
        self._stop.set()

    @property
    def _update_s(self) -> float:
        return max(self._timing.update_s or 0.0, self._timing.scrape_s)

    @property
    def _poll_s(self) -> float:
        return min(max(self._update_s / 4, POLL_S[0]), POLL_S[1])

    def _first_timing(self, timeout_s: float) -> Timing:
        """A Prometheus that has only just started needs its second scrape."""
        deadline_s = perf_counter() + timeout_s
        while history := self._server.history(self._query.selectors):
            if found := timing(history):
                return found
            if perf_counter() > deadline_s:
                break
            sleep(POLL_S[0])
        raise self._nothing()

    def _fresh_query(self) -> str:
        """Prometheus repeats a last value for five minutes, so ask for recent ones only."""
        oldest_s = 3 * self._timing.scrape_s + 2
        # Only a bare metric keeps its samples' times, so each side of an `or` is asked by itself.
        return " or ".join(
            f"(({text}\n) and (time() - timestamp(({text}\n)) < {oldest_s:.3f}))"
            for text in self._query.alternatives
        )

    def _work(self) -> None:
        whole_s = checked_s = perf_counter()  # when every device last reported; the last recheck
        while not self._stop.wait(self._poll_s):
            try:
                readings = self._readings_of(self._server.now(self._fresh_query()))
                self._readings.extend(readings)
                if len(readings) < len(self._rails):
                    raise EnergyError(
                        f"Prometheus has power for only {len(readings)} "
                        f"of the {len(self._rails)} devices that it began with.",
                        "Check the exporters on its Targets page.",
                    )
                whole_s = perf_counter()
                if not self._timing.update_s and whole_s - checked_s > RECHECK_S:
                    history, checked_s = self._server.history(self._query.selectors), whole_s
                    self._timing = timing(history) or self._timing
            except EnergyError as error:
                if isinstance(error, UsageError) or perf_counter() - whole_s > OUTAGE_S:
                    self._error = error
                    return

    def _readings_of(self, found: list[tuple[Labels, float]]) -> list[Reading]:
        now_s, values = perf_counter(), defaultdict(list)
        for labels, watts in found:
            if not self._wanted(labels):
                continue
            if (rail := self._rails.get(_device(labels))) is None:
                raise UsageError(
                    "The query now returns another device too, which would change the total power.",
                    "Name the server's hosts in --query.",
                )
            if 0 <= watts <= (MOST_BOARD_W if "UUID" in labels else MOST_W):
                values[rail].append(watts)
            else:
                self._dropped += 1
        return [Reading(rail, now_s, fmean(copies)) for rail, copies in values.items()]

    def _wanted(self, labels: Labels) -> bool:
        return not self._gpus or bool(self._gpus & {labels.get("gpu"), labels.get("UUID")})

    def _nothing(self) -> EnergyError:
        what = DEFAULT_QUERY if self._query.text == DEFAULT_QUERY else "--query"
        remedy = "Check that it scrapes the exporter, or name another metric with --query."
        if what == "--query" and "DCGM" in self._query.text:
            remedy += (
                f" From 4.9, dcgm-exporter calls {DCGM_POWER_BEFORE_4_9} {DCGM_POWER}, "
                "and from 4.8.3 its label `Hostname` is `hostname`."
            )
        return EnergyError(f"Prometheus has no recent values for {what}.", remedy)


def devices_seen(
    devices: list[Labels], boundary: str | None
) -> tuple[str, dict[str, str | float], set[str]]:
    """The boundary, the columns and the flags that these series show. Only GPUs have columns."""
    boards = all("UUID" in labels or "gpu" in labels for labels in devices)
    names = sorted({labels.get("modelName", "") for labels in devices})
    columns: dict[str, str | float] = {"n_devices": len(devices)} if boards else {}
    if boards and all(names):
        columns["device"] = device = " + ".join(names)
        columns["device_class"] = machine.device_class(device, here=False)
    flags = set() if boundary or boards else {"assumed_boundary"}
    if any("GB10" in name for name in names):
        flags.add("memory_excluded")
    if any("GPU_I_ID" in labels for labels in devices):
        flags |= {"mig_slice", "sharing_unknown"}  # the other slices may serve someone else
    return boundary or "gpu", columns, flags


def _device(labels: Labels) -> Device:
    """A board is one device, however many slices, pods and scrape jobs report it."""
    if "UUID" in labels:
        name = labels.get("__name__", "").replace(DCGM_POWER_BEFORE_4_9, DCGM_POWER)
        return (("__name__", name), ("UUID", labels["UUID"]))
    ignored = _SLICE_LABELS if "GPU_I_ID" in labels else set()
    return tuple(sorted(item for item in labels.items() if item[0] not in ignored))


def _host(labels: Labels) -> str:
    return next(filter(None, map(labels.get, _HOST_LABELS)), "")


def _check_one_host(devices: Iterable[Labels]) -> None:
    """The default query gives every GPU of the cluster, and the server's are not known."""
    by_host = {_host(labels): labels for labels in devices}
    if len(hosts := sorted(by_host)) < 2:
        return
    labels = by_host[hosts[-1]]
    name = next(name for name in _HOST_LABELS if labels.get(name))
    query = f"{labels.get('__name__', DCGM_POWER)}{{{name}={json.dumps(labels[name])}}}"
    raise UsageError(
        f"Prometheus has the GPUs of {len(hosts)} hosts: {some_of(hosts, MOST_LISTED)}.",
        f"Choose the host that runs the model, as in: --query {command_line(query)}",
    )


def _uuid(name: str) -> str:
    return name if name.startswith(("GPU-", "MIG-")) else f"GPU-{name}"  # torch gives no prefix


def _not_watts() -> EnergyError:
    return EnergyError(
        "The values from Prometheus are impossible as watts.",
        "Scale them in --query, as in `METRIC / 1000` for milliwatts.",
    )
