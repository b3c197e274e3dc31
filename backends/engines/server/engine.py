"""The engine for a server that the user started."""

import os
import re
from dataclasses import replace
from time import perf_counter

from energy import machine
from energy.backend import Conditions, Description, Pace, Target, Visit, Window, meter_traits
from energy.errors import UsageError
from energy.metering.meters import named_meters
from energy.settings import Settings

from ...address import Address
from ...placement import locate
from .client import KEY_VARIABLE
from .serving import Serving

EXAMPLE = "http://localhost:8000"
COMPUTING_CORES = 0.3  # a server that uses fewer does not decode on the CPU


class ServerEngine:
    def __init__(self, settings: Settings) -> None:
        self._address, self._settings = address_of(settings), settings
        self.target = unplaced(self._address)
        self._serving = Serving(settings)

    def load(self) -> Description:
        """Some servers load their model only when they are asked, so it is looked for last."""
        family = machine.Family(self.target.pids)
        began_s, before_s = perf_counter(), family.cpu_s()
        description = self._serving.attach(self._address, self._settings.model, shared=True)
        cores = (family.cpu_s() - before_s) / (perf_counter() - began_s)
        share, computes = self._serving.share_on_gpu(), cores > COMPUTING_CORES
        self.target, flags = placed(self.target, self._settings, share, computes)
        return replace(description, flags=description.flags | flags)

    def pace(self, batch: int) -> Pace:
        return self._serving.pace(batch)

    def window(self, visit: Visit) -> Window:
        return self._serving.window(visit)

    def conditions(self) -> Conditions:
        return self._serving.conditions()

    def close(self) -> None:
        pass


def address_of(settings: Settings) -> Address:
    if not settings.url:
        raise UsageError("The server backend needs a server.", f"Add `--url {EXAMPLE}`.")
    address = Address.parse(settings.url, "--url", EXAMPLE)
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not re.fullmatch(r"[ -~]*", key):
        raise UsageError(f"{KEY_VARIABLE} holds a character that no key has.", "Set it again.")
    return address.with_key(key)


def unplaced(address: Address) -> Target:
    remote = address.is_remote()
    return Target("any", remote=remote, pids=() if remote else address.server_pids(), presumed=True)


def placed(
    server: Target, settings: Settings, share_on_gpu: float | None, computes: bool
) -> tuple[Target, frozenset[str]]:
    """On the devices that its processes use, with the flags for what those leave out."""
    if server.remote or settings.meter == ("none",):
        return server, frozenset()
    on_gpu = None if share_on_gpu is None else share_on_gpu > 0
    target, whole = locate(server.pids, settings, on_gpu, computes)
    local = all(meter_traits(name).local for name in named_meters(settings))
    if not local and (target.presumed or not target.gpu_uuids):
        return server, frozenset()  # it may well pass requests on to the machines that are metered
    raised = {"unmetered_gpus": not whole, "partial_offload": 0 < (share_on_gpu or 0) < 1}
    flags = frozenset(name for name in raised if raised[name])
    return replace(target, stated=on_gpu is not None), flags
