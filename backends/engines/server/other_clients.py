"""Whether a server has counted more tokens than we asked it for."""

from contextlib import suppress
from time import sleep
from typing import NamedTuple

from energy.errors import EnergyError

from .client import Client, Tally
from .metrics import Metrics

SLACK_SHARE, SLACK_TOKENS = 0.005, 4  # a counter may lag behind the streams by a step
ROUNDING = 1e-5  # llama.cpp prints six digits
SETTLE_S = 0.25  # a gauge may lag too


class Counters(NamedTuple):
    new_tokens: str
    prompt_tokens: str
    running: str | None  # it shows a request whose tokens are booked only at its end


_KNOWN = (
    Counters("vllm:generation_tokens_total", "vllm:prompt_tokens_total", None),
    Counters(
        "llamacpp:tokens_predicted_total",
        "llamacpp:prompt_tokens_total",
        "llamacpp:requests_processing",
    ),
    Counters("sglang:generation_tokens_total", "sglang:prompt_tokens_total", None),
)


class OtherClients:
    def __init__(self, client: Client) -> None:
        self._client, self._names = client, None
        self._before: list[float] | None = None
        if metrics := self._metrics():
            self._names = next((names for names in _KNOWN if metrics.has(names.new_tokens)), None)

    @property
    def can_tell(self) -> bool:
        return self._names is not None

    def were_served(self) -> bool:
        """Since the last call. No request of ours may be in flight."""
        asked, self._client.tally = self._client.tally, Tally()
        before, self._before = self._before, None
        if not (names := self._names) or not (metrics := self._metrics()):
            return False
        self._before = now = [metrics.total(n) if metrics.has(n) else 0.0 for n in names[:2]]
        if before is None:
            return False
        if now[0] < before[0]:  # a balancer may answer from another replica each time
            self._names = None
            return False
        ours = asked.new_tokens, asked.prompt_tokens
        for was, total, most in zip(before, now, ours, strict=True):
            if total - was > most * (1 + SLACK_SHARE) + SLACK_TOKENS + ROUNDING * total:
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
    gauge = names.running
    return bool(metrics and gauge and metrics.has(gauge) and metrics.total(gauge))
