"""Each request's share of the energy. Requests in one batch have no energy of their own.

A moment's energy is divided equally among the requests that the server works on in it. What is
spent while there is none belongs to no request.
"""

import math
from collections import defaultdict, deque

from energy.watch.feed import Counts

REQUEST_FIELDS = ["setup", "time_s", "seconds", "prompt_tokens", "output_tokens", "attributed_j"]


class Attribution:
    def __init__(self) -> None:
        self._joules: dict[int, float] = defaultdict(float)  # of the requests that go on
        self._idle_w: deque[float] = deque(maxlen=10)

    def add(self, counts: Counts, seconds: float, joules: float) -> list[dict[str, object]]:
        """The requests that have ended. One that met a gap has no energy."""
        busy = sum(counts.shares.values())
        if not busy and joules >= 0:
            self._idle_w.append(joules / seconds)
        waiting_j = (1 - busy) * min(joules, seconds * min(self._idle_w, default=math.inf))
        for key, share in counts.shares.items():
            self._joules[key] += (joules - waiting_j) * share / (busy or 1)
        return [
            request._asdict() | {"attributed_j": self._joules.pop(request.key, math.nan)}
            for request in counts.ended
        ]
