"""A server that is watched: what it is, and where its processes are by now."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from time import perf_counter

import psutil

from energy.backend import Description
from energy.errors import EnergyError
from energy.settings import Settings

from ..engines.server.client import Client
from ..engines.server.discover import describe, model_name, share_on_gpu
from ..engines.server.engine import address_of, placed, unplaced
from ..placement import first_gpu

TIMEOUT_S = 20.0  # llama.cpp answers between two steps, and one of prefill may take that long
LOOK_AGAIN_S = 60.0


class WatchedServer:
    """It is asked only for pages that cost it no work."""

    def __init__(self, settings: Settings, on_demand: bool) -> None:
        self._on_demand = on_demand
        settings = replace(settings, url=re.sub(r"/metrics/?$", "", settings.url or ""))
        self._settings, self.address = settings, address_of(settings)
        self.client = Client(self.address, TIMEOUT_S)
        self.target, self._flags = unplaced(self.address), dict[str | None, frozenset[str]]()
        self.identify()

    def identify(self, engine: str | None = None) -> None:
        """Raises only if it cannot be reached."""
        self._description = describe(self.client, engine)
        self._look_s: dict[str | None, float] = {}  # when each model is to be looked for again

    def described(self, models: Collection[str]) -> Description:
        columns, names = self._description.columns, sorted(set(map(model_name, models)))
        given = self._settings.model and model_name(self._settings.model)
        name = " + ".join(names) or columns.get("model") or given
        flags = [self._flags.get(one, self._flags[None]) for one in models] or [self._flags[None]]
        return replace(
            self._description, columns=columns | {"model": name}, flags=frozenset().union(*flags)
        )

    def place(self, model: str | None = None) -> None:
        """One that loads its models on demand, and has none, is expected on the first GPU."""
        self._look_s[model], columns = perf_counter() + LOOK_AGAIN_S, self._description.columns
        share = share_on_gpu(self.client, model) if columns["engine"] == "ollama/server" else None
        target, self._flags[model] = placed(unplaced(self.address), self._settings, share, True)
        unloaded = self._on_demand and not (model or columns.get("model")) and share is None
        if unloaded and target.kind == "cpu" and not self._settings.meter:
            target = first_gpu(target.pids) or target
        # Its helpers come and go, and are found through it.
        lasts = self.target.pids and not self.is_gone()
        self.target = replace(target, pids=self.target.pids) if lasts else target

    def worked(self, model: str | None = None) -> None:
        """Only now is its model sure to be on its devices."""
        if perf_counter() > self._look_s.get(model, 0):
            with suppress(EnergyError):  # it then stays where it was last seen
                self.place(model)

    def is_gone(self) -> bool:
        """Have the processes that are being followed ended?"""
        return bool(self.target.pids) and not any(map(psutil.pid_exists, self.target.pids))
