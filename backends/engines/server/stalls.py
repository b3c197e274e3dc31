"""Whether a server fell silent in a window for longer than its work explains."""

from collections.abc import Sequence

import numpy as np

from .loads import LoadInterval
from .request import Request

TIMES_USUAL = 2  # a stall is longer than so many usual silences, and by both of these:
LEAST_S, LEAST_SHARE = 0.5, 0.02  # of the window


def has_stalled(interval: LoadInterval, requests: Sequence[Request], alone: Request) -> bool:
    """Prefill silences every stream: at most that of all the requests in flight, one by one."""
    start_s, end_s = interval.start_s, interval.end_s
    heard = [request for request in requests if request.chunks_s]
    begins_s, ends_s = _silences(heard)
    lengths_s = ends_s - begins_s
    inside = np.flatnonzero((ends_s > start_s) & (begins_s < end_s))
    if not len(inside):
        return False
    worst = inside[lengths_s[inside].argmax()]
    in_flight = sum(r.sent_s < ends_s[worst] <= r.ended_s for r in heard)
    lone_s = float(np.diff([alone.sent_s, *alone.chunks_s]).max())
    usual_s = in_flight * lone_s
    if not interval.arrivals:  # its lead-in began with all of them at once, which is the worst case
        usual_s = min(usual_s, lengths_s[ends_s <= start_s].max(initial=0))
    least_s = max(LEAST_S, LEAST_SHARE * (end_s - start_s))
    return bool(lengths_s[worst] > TIMES_USUAL * max(usual_s, lone_s) + least_s)


def _silences(requests: Sequence[Request]) -> tuple[np.ndarray, np.ndarray]:
    """From each chunk to the next of any stream, less the time in which no request waited."""
    ends_s = np.sort(np.concatenate([request.chunks_s for request in requests]))
    last_s, sent_s = np.array(sorted((r.chunks_s[-1], r.sent_s) for r in requests)).T
    earliest_s = np.minimum.accumulate(sent_s[::-1])[::-1]  # of those that end then or later
    waiting_since_s = earliest_s[np.searchsorted(last_s, ends_s)]
    return np.maximum(np.r_[-np.inf, ends_s[:-1]], waiting_since_s), ends_s
