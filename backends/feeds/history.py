"""A record of past traffic from Prometheus, with a set-up for each model on each kind of device."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from energy.errors import EnergyError, UsageError
from energy.findings.cost import JOULES_PER_KWH
from energy.findings.selection import some_of
from energy.metering.voids import asked_for
from energy.results.columns import TOOL
from energy.settings import Settings, private
from energy.version import VERSION
from energy.watch.lag import Lag, find_lag, joules_of
from energy.watch.samples import Record, Setup, samples_of
from energy.words import figure

from ..address import Address
from ..engines.server.engine import EXAMPLE
from ..meters.prometheus.meter import devices_seen
from ..meters.prometheus.promql import Prometheus, parse_query
from .pairing import Device, Pairing, Server, hosts_of, pair
from .stored import Stored

TIMEOUT_S = 130.0  # Prometheus gives up on a query after two minutes
LAG_MATTERS = 8  # in steps of fewer than so many of the sensor's periods
MOST_ALIGNED = 50  # servers
_SLICED = "it runs on a MIG slice, and only the whole GPU's power is known"
_NAME_THEM = (
    "Label each GPU's power metric with its server's `pod` or `node`. Or choose one server with "
    "--model or --url, and name its GPUs with --gpus or --query."
)


def read_history(settings: Settings, start_s: float, end_s: float) -> Record:
    query = parse_query(settings.query) if settings.query else None
    stored = Stored(Prometheus(settings.prometheus or "", TIMEOUT_S), query, start_s, end_s)
    servers, (by_pod, boards) = stored.servers(), stored.devices()
    chosen = _chosen(servers, settings)
    if settings.gpus:
        by_pod, boards = ([d for d in some if _is_named(d, settings)] for some in (by_pod, boards))
    block = round(max(4 * stored.update_s / stored.step_s, 1))
    if (named := _named(chosen, boards, settings)) is not None:
        pairing = Pairing([(chosen[0], named)])
    else:
        pairing = pair(servers, by_pod, boards, block)

    record, frames, wanted = Record(pd.DataFrame(), []), [], {id(one.labels) for one in chosen}
    pairs = [(server, devices) for server, devices in pairing.pairs if id(server.labels) in wanted]
    aligns = stored.step_s < LAG_MATTERS * stored.update_s and len(pairs) <= MOST_ALIGNED
    for server, devices in pairs:
        setup = _setup(server, devices, settings, query.boundary if query else None)
        if "mig_slice" in setup.flags and "mig_slice" not in asked_for(settings):
            pairing.left_out[server.model, _SLICED] += 1
            pairing.pairs.remove((server, devices))
            continue
        samples, setup.skew_s = _samples(server, devices, stored, aligns)
        frames.append(samples.assign(setup=_number(record.setups, setup, bool(server.model))))
    models = {server.model for server in chosen}
    record.notes = [
        f"Left out {number:,} server{'s' * (number > 1)} of {model or 'an unnamed model'}: {why}."
        for (model, why), number in pairing.left_out.items()
        if model in models
    ]
    if not frames:
        cause = " ".join(["No server could be matched to its GPUs.", *record.notes[:3]])
        raise EnergyError(cause, _NAME_THEM)
    record.notes += [_NAME_THEM] if record.notes else []
    record.notes += _unused(boards, pairing)
    record.samples = pd.concat(frames, ignore_index=True)
    return record


def _samples(
    server: Server, devices: list[Device], stored: Stored, aligns: bool
) -> tuple[pd.DataFrame, float]:
    """With the skew that is left between their energy and their counters."""
    counters, powers = server.table[server.alive], [device.power for device in devices]
    lag = Lag(stored.stale_s, stored.update_s / 2)
    if aligns:
        lag = find_lag(powers, counters, stored.update_s, lag.seconds)
    samples = samples_of(
        counters, joules_of(powers, counters["time_s"].to_numpy(float), lag.seconds)
    )
    if "shared" in counters:
        shared = counters["shared"].to_numpy(bool)
        samples["gap"] = samples["gap"].mask(shared | np.r_[False, shared[:-1]], "other_program")
    return samples, lag.skew_s


def _chosen(servers: Sequence[Server], settings: Settings) -> list[Server]:
    chosen = list(servers)
    if settings.url:
        url = Address.parse(settings.url, "--url", EXAMPLE).url
        host = hosts_of({"instance": url.host or ""})
        instances = {s: s.labels.get("instance", "") for s in servers}
        chosen = [
            server
            for server, name in instances.items()
            if name.endswith(f":{url.port}") and hosts_of({"instance": name}) == host
        ]
        if not chosen:
            raise UsageError(
                "Prometheus scraped no server at --url in that time.",
                f"Give one of its instances, or leave it out: {some_of(instances.values())}.",
            )
    if settings.model and any(server.model for server in chosen):
        names = [server.model for server in chosen]
        if not (chosen := [server for server in chosen if server.model == settings.model]):
            raise UsageError(
                f"Prometheus has no server of the model {settings.model} in that time.",
                f"Choose from {some_of(filter(None, names))}.",
            )
    return chosen


def _is_named(device: Device, settings: Settings) -> bool:
    return bool({device.labels.get("gpu"), device.labels.get("UUID")} & set(settings.gpus))


def _named(chosen: list[Server], boards: list[Device], settings: Settings) -> list[Device] | None:
    """The devices that the user has named for one server. GPUs' numbers are those of its host."""
    if len(chosen) != 1 or not (settings.gpus or settings.query):
        return None
    if len(boards) > len(settings.gpus) > 0:
        boards = [d for d in boards if hosts_of(d.labels) & hosts_of(chosen[0].labels)]
    if settings.gpus and len(boards) != len(settings.gpus):
        raise UsageError(
            "Prometheus lacks some of those GPUs, or has them on several hosts.",
            "Give the values of their `UUID` label as --gpus.",
        )
    return boards or None


def _setup(server: Server, devices: list[Device], settings: Settings, stated: str | None) -> Setup:
    boundary, seen, flags = devices_seen([device.labels for device in devices], stated)
    if sampled := any(device.sampled for device in devices):
        flags.add("sampled_power")
    columns = {"label": settings.label, "source": TOOL, "tool_version": VERSION, **seen}
    columns |= {"engine": f"{server.counters.engine}/server", "meter": "prometheus"}
    given = settings.model and private.model_name(settings.model)
    columns |= {"model": server.model or given, "boundary": boundary}
    note, counters = "power gauge" if sampled else "energy counter", server.counters
    return Setup(dict(columns), sorted(flags), note, 0.0, counters.books_late, counters.rounding)


def _number(setups: list[Setup], setup: Setup, is_named: bool) -> int:
    """Servers that do not name their model may each have another."""
    for number, known in enumerate(setups if is_named else ()):
        if (known.columns, known.flags) == (setup.columns, setup.flags):
            known.skew_s = max(known.skew_s, setup.skew_s)
            return number
    setups.append(setup)
    return len(setups) - 1


def _unused(boards: list[Device], pairing: Pairing) -> list[str]:
    used = {device.key for _, devices in pairing.pairs for device in devices}
    if not (others := [board.power for board in boards if board.key not in used]):
        return []
    kwh = sum(power.span(-np.inf, np.inf).joules for power in others) / JOULES_PER_KWH
    which = f"{len(others):,} of the {len(boards):,} devices"
    return [f"Not counted: {figure(kwh)} kWh of {which}, for which no server was found."]
