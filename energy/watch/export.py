"""A watch's totals, served for Prometheus. All are counters, so any range can be asked for."""

import sys

from prometheus_client import CollectorRegistry, Counter, disable_created_metrics, start_http_server
from prometheus_client.exposition import ThreadingWSGIServer

from energy.errors import EnergyError
from energy.flags import flag_named, join_flags
from energy.watch.feed import Listen
from energy.watch.samples import STOPPED, Step

LABELS = ("model", "meter", "boundary", "conditions")
_MEANINGS = {
    "joules": "Energy, idle power included.",
    "waiting_joules": "Energy in the seconds in which the server had no work.",
    "seconds": "Time that the other counters cover.",
    "output_tokens": "Generated tokens.",
    "prompt_tokens": "Prompt tokens, cached ones included where the server tells them.",
    "cached_tokens": "Prompt tokens that came from a cache.",
    "steps": "Passes through the model.",
    "sequence_steps": "Passes, counted once for each sequence in them.",
}


class Exporter:
    def __init__(self, listen: Listen) -> None:
        registry = CollectorRegistry()
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._counters = {
            name: Counter(name, meaning, LABELS, "energy", "watch", registry=registry)
            for name, meaning in _MEANINGS.items()
        }
        meaning = "Time that is left out of the other counters."
        self._gaps = Counter(
            "gap_seconds", meaning, ["cause"], "energy", "watch", registry=registry
        )
        self._gaps.labels(STOPPED)
        # On Windows, this option would let a second watch share the port unnoticed.
        ThreadingWSGIServer.allow_reuse_address = sys.platform != "win32"
        try:
            self._server, _ = start_http_server(listen.port, listen.host, registry)
        except OSError as error:
            raise EnergyError(
                f"Cannot serve --export on port {listen.port}: {error.strerror}.",
                "Choose a free port, and an address of this machine.",
            ) from None

    def add(self, step: Step) -> None:
        if step.gap:
            return self._gaps.labels(step.gap).inc(max(step.seconds, 0))
        conditions = join_flags(name for name in step.setup.flags if flag_named(name).in_setup)
        labels = [step.setup.columns.get(name) or "" for name in LABELS[:-1]]
        energy = {"joules": step.joules, "waiting_joules": 0 if step.works else step.joules}
        for name, amount in (step.counts | energy | {"seconds": step.seconds}).items():
            if name in self._counters:  # a rounded one may seem to fall
                self._counters[name].labels(*labels, conditions).inc(max(amount, 0))

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
