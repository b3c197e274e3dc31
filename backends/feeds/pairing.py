"""Which GPUs are whose, in a Prometheus that scrapes many. What is in doubt is left out."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from energy.power.trace import Trace
from energy.watch.samples import GAUGES, Mask, joules_at

from ..engines.server.counters import Counters, Labels

HOST_LABELS = ("hostname", "Hostname", "node", "nodename", "kubernetes_node", "host")
_LOOPBACK = re.compile(r"localhost|127\..*|\[::1\]|0\.0\.0\.0")
# The correlation of a GPU's power with the server's work: surely its own, and surely not.
FOLLOWS, UNMOVED = 0.7, 0.3
LEAST_SWING = 0.1  # of the watts that the work moves the leading GPU by; a ripple follows by chance
LEAST_BLOCKS = 8
ALIKE = 0.7  # the GPUs of one server draw at least this share of the busiest one's power

NO_GPU = "no GPU is labelled with its pod or host"
UNCLEAR = "it is unclear which of its host's GPUs it uses"
SHARED = "another server ran on the same host or GPU"


@dataclass(frozen=True, eq=False)
class Server:
    labels: Labels
    counters: Counters
    model: str
    table: pd.DataFrame  # a row for each time of the grid; `time_s` is NaN without a new scrape

    @cached_property
    def alive(self) -> Mask:
        return self.table["time_s"].notna().to_numpy()


@dataclass(frozen=True, eq=False)
class Device:
    key: str  # of the board, under whichever pod
    labels: Labels
    power: Trace
    alive: Mask
    sampled: bool  # its power is from a gauge


@dataclass
class Pairing:
    pairs: list[tuple[Server, list[Device]]] = field(default_factory=list)
    left_out: Counter[tuple[str, str]] = field(default_factory=Counter)  # servers, by model and why


def pod_of(labels: Labels) -> tuple[str, str] | None:
    """Prometheus renames the exporter's labels where the exporter has a pod of its own."""
    prefix = "exported_" if labels.get("exported_pod") else ""
    pod = labels.get(f"{prefix}pod")
    return (f"{labels.get('cluster')}/{labels.get(f'{prefix}namespace')}", pod) if pod else None


def hosts_of(labels: Labels) -> set[str]:
    """Every host is its own loopback, so that counts only where there is no other name."""
    names = [labels.get(n, "") for n in (*HOST_LABELS, "instance")]
    names = [re.sub(r":\d+$", "", name).lower() for name in names if name]
    own = [re.sub(r"(?<=.)\.[a-z].*", "", n) for n in names if not _LOOPBACK.fullmatch(n)]
    return {f"{labels.get('cluster')}/{name}" for name in own or ["localhost"]}


def pair(
    servers: Sequence[Server], by_pod: Sequence[Device], boards: Sequence[Device], block: int
) -> Pairing:
    """`by_pod` has a board once for each pod that has had it. `block` times of the grid are long
    against the sensor's delay.
    """
    pods, hosts, result = defaultdict(list), defaultdict(list), Pairing()
    own_pods = {pod_of(server.labels) for server in servers} - {None}
    for device in by_pod:
        if pod := pod_of(device.labels):  # the workers of a model on several nodes are LEADER-N
            leader = pod[0], re.sub(r"-\d+$", "", pod[1])
            pods[pod if pod in own_pods else leader].append(device)
    for device in boards:
        for host in hosts_of(device.labels):
            hosts[host].append(device)
    found = []
    for server in servers:
        if (pod := pod_of(server.labels)) and own_pods & pods.keys():
            devices = [d for d in pods[pod] if d.alive[server.alive].mean() > 0.5]
            found.append((server, devices, True))
        else:
            devices = list({d: None for host in hosts_of(server.labels) for d in hosts[host]})
            found.append((server, devices, False))
    for server, devices, sure in _alone(_replicas_joined(found), result):
        why = UNCLEAR if devices else NO_GPU
        if not sure and len(devices) > 1:
            devices = _following(server, devices, block, strict=False)
        elif not sure and not devices and len(servers) == 1:
            devices = _following(server, boards, block, strict=True)
        if devices:
            result.pairs.append((server, devices))
        else:
            result.left_out[server.model, why] += 1
    return result


_Found = tuple[Server, list[Device], bool]  # with whether the labels name those GPUs as its own


def _replicas_joined(found: Sequence[_Found]) -> Iterator[_Found]:
    """Servers of one model that share a host's GPUs all the time count as one."""
    groups = defaultdict(list)
    for place, (server, devices, sure) in enumerate(found):
        same = server.counters.engine, server.model, frozenset(device.key for device in devices)
        groups[same if server.model and devices else place].append((server, devices, sure))
    for group in groups.values():
        alive = np.array([server.alive for server, _, _ in group])
        if not group[1:] or alive.all(axis=0).sum() < 0.8 * alive.any(axis=0).sum():
            yield from group
            continue
        tables = [server.table for server, _, _ in group]
        table = sum(tables[1:], tables[0])
        table[["time_s", GAUGES[1]]] /= len(tables)
        yield replace(group[0][0], table=table), *group[0][1:]


def _alone(found: Iterator[_Found], result: Pairing) -> Iterator[_Found]:
    """Each server for the time in which no other may have used its GPUs."""
    every, users = list(found), defaultdict[str, Any](int)
    for server, devices, _ in every:
        running = server.table["time_s"].ffill(limit=3, limit_area="inside").notna().to_numpy()
        for device in devices:
            users[device.key] = users[device.key] + running
    for server, devices, sure in every:
        shared = np.any([np.greater(users[d.key], 1) for d in devices], axis=0) & server.alive
        if shared.sum() > server.alive.sum() / 2:
            result.left_out[server.model, SHARED] += 1
        else:
            yield replace(server, table=server.table.assign(shared=shared)), devices, sure


def _following(server: Server, devices: Sequence[Device], block: int, strict: bool) -> list[Device]:
    """The GPUs whose power follows the server's work. If that does not show, and unless `strict`,
    all of them, provided that they draw alike.
    """
    table = server.table[server.alive].iloc[::block]
    time_s = table["time_s"].to_numpy(float)
    if not devices or len(time_s) < 2:
        return []
    watts = pd.DataFrame([joules_at(d.power, time_s) / np.diff(time_s) for d in devices]).T
    live = table["sequence_steps"].fillna(table["output_tokens"]).to_numpy(float)
    work = pd.Series(np.diff(live) / np.diff(time_s))
    with np.errstate(invalid="ignore", divide="ignore"):
        follows = watts.corrwith(work**0.5, min_periods=LEAST_BLOCKS).fillna(0)
    if follows.max() >= FOLLOWS:
        swings_w = (follows * watts.std()).fillna(0)
        own = follows >= (FOLLOWS if strict else UNMOVED)
        own &= swings_w >= LEAST_SWING * swings_w[follows >= FOLLOWS].max()
        return [device for device, is_own in zip(devices, own, strict=True) if is_own]
    alike = watts.mean().min() >= ALIKE * watts.mean().max()
    return list(devices) if alike and not strict else []
