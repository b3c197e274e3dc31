"""Whether a server has counted more tokens than we asked it for."""

from contextlib import suppress
from time import sleep

from energy.errors import EnergyError

from .client import Client, Tally
from .counters import KNOWN, Counters
from .metrics import Metrics

SLACK_SHARE, SLACK_TOKENS = 0.005, 4  # a counter may lag behind the streams by a step
SETTLE_S = 0.25  # a gauge may lag too


class OtherClients:
    def __init__(self, client: Client) -> None:
        self._client, self._names = client, None
        self._before: list[float] | None = None
        if metrics := self._metrics():
            self._names = next(
                (one for one in KNOWN if metrics.has(one.name("output_tokens"))), None
            )

    @property
    def can_tell(self) -> bool:
        return self._names is not None

    def were_served(self) -> bool:
        """Since the last call. No request of ours may be in flight."""
        asked, self._client.tally = self._client.tally, Tally()
        before, self._before = self._before, None
        if not (names := self._names) or not (metrics := self._metrics()):
            return False
        counted = map(names.name, ("output_tokens", "prompt_tokens"))
        self._before = now = [metrics.total(n) if metrics.has(n) else 0.0 for n in counted]
        if before is None:
            return False
        if now[0] < before[0]:  # a balancer may answer from another replica each time
            self._names = None
            return False
        ours = asked.new_tokens, asked.prompt_tokens
        for was, total, most in zip(before, now, ours, strict=True):
            if total - was > most * (1 + SLACK_SHARE) + SLACK_TOKENS + names.rounding * total:
                return True
        if asked.broken_off or not _is_busy(metrics, names):
            return False
        sleep(SETTLE_S)
        return _is_busy(self._metrics(), names)

    def _metrics(self) -> Metrics | None:
        with suppress(EnergyError):
            return Metrics(self._client.own_text("/metrics"))
        return None


def _is_busy(metrics: Metrics | None, names: Counters) -> bool:
    """That shows a request whose tokens are booked only at its end."""
    gauge = names.name("running")
    return bool(metrics and names.books_late and metrics.has(gauge) and metrics.total(gauge))
