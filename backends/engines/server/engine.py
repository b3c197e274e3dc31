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
        if not settings.url:
            raise UsageError("The server backend needs a server.", f"Add `--url {EXAMPLE}`.")
        address = Address.parse(settings.url, "--url", EXAMPLE)
        key = os.environ.get(KEY_VARIABLE, "").strip()
        if not re.fullmatch(r"[ -~]*", key):
            raise UsageError(f"{KEY_VARIABLE} holds a character that no key has.", "Set it again.")
        remote = address.is_remote()
        pids = () if remote else address.server_pids()
        self.target = Target("any", remote=remote, pids=pids, presumed=True)
        self._address, self._settings = address.with_key(key), settings
        self._serving = Serving(settings)

    def load(self) -> Description:
        """Some servers load their model only when they are asked, so it is looked for last."""
        family = machine.Family(self.target.pids)
        began_s, before_s = perf_counter(), family.cpu_s()
        description = self._serving.attach(self._address, self._settings.model, shared=True)
        cores = (family.cpu_s() - before_s) / (perf_counter() - began_s)
        if self.target.remote or self._settings.meter == ("none",):
            return description
        share, flags = self._serving.share_on_gpu(), set(description.flags)
        on_gpu = None if share is None else share > 0
        target, whole = locate(self.target.pids, self._settings, on_gpu, cores > COMPUTING_CORES)
        local = all(meter_traits(name).local for name in named_meters(self._settings))
        if not local and (target.presumed or not target.gpu_uuids):
            return description  # it may well pass requests on to the machines that are metered
        self.target = target
        flags |= set() if whole else {"unmetered_gpus"}
        flags |= {"partial_offload"} if share and share < 1 else set()
        return replace(description, flags=frozenset(flags))

    def pace(self, batch: int) -> Pace:
        return self._serving.pace(batch)

    def window(self, visit: Visit) -> Window:
        return self._serving.window(visit)

    def conditions(self) -> Conditions:
        return self._serving.conditions()

    def close(self) -> None:
        pass
