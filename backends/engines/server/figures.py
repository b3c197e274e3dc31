"""From the requests of a visit to its window's tokens, columns and flags."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from statistics import fmean, median

import numpy as np
from numpy.typing import NDArray

from energy.backend import Window
from energy.errors import EnergyError

from .loads import LoadInterval
from .request import Request
from .stalls import has_stalled

# One answer's last chunk can arrive just after its successor's first. A count of requests that
# holds for less than this share of the busy time is put down to that.
PEAK_SHARE = 0.05
CLIENT_CPU = 0.9  # of a core
CLIENT_DELAY = 0.02  # of the latency
TIMER_SLACK_S = 0.002
TURNS = 2  # of the event loop, to connect and to send
DOUBT = 0.1  # of the tokens: if more may have come before their first chunk, no timing is given
LOST_SHARE = 0.01  # of the chunks, in answers that were broken off
SHORTFALL = 0.03  # of the arrivals


def window_of(
    interval: LoadInterval,
    requests: Sequence[Request],
    late_s: Sequence[float],
    new_tokens: int,
    natural: bool = False,
    alone: Request | None = None,
) -> Window:
    """`requests` are all that ended in the visit, and `late_s` how late the client's timer was.

    With `natural` lengths, the model may end an answer before `new_tokens`. `alone` is one that had
    the server to itself.
    """
    start_s, end_s = interval.start_s, interval.end_s
    answers = [request for request in requests if not request.failure]
    shares = [share_between(answer, start_s, end_s) for answer in answers]
    tokens = sum(share * a.new_tokens for share, a in zip(shares, answers, strict=True))
    if not tokens:
        raise EnergyError(
            "The server's answers were all empty.", "Use a server that honours `ignore_eos`."
        )

    inside = [answer for answer in answers if start_s < answer.ended_s <= end_s]
    latencies_s = [answer.chunks_s[-1] - answer.sent_s for answer in inside]
    step_s = time_between_tokens_s(inside, _tokens_per_chunk(alone))
    achieved, peak = decoding(answers, start_s, end_s, step_s or 0.0)
    columns = {
        "prompt_tokens": fmean(answer.prompt_tokens for answer in inside),
        # By the same shares as the tokens, so that J/token times this is the energy of a request.
        "new_tokens": round(tokens / sum(shares), 6),
        "ttft_ms": 1000 * fmean(answer.chunks_s[0] - answer.sent_s for answer in inside),
        "latency_s": fmean(latencies_s),
        "latency_p99_s": float(np.quantile(latencies_s, 0.99, method="inverted_cdf")),
        "errors": len(requests) - len(answers),
        "requests": len(inside),
    }
    if step_s:
        columns["ms_per_token"] = 1000 * step_s
        columns |= {"achieved_batch": achieved, "peak_batch": peak}

    failed = sum(start_s < r.ended_s <= end_s for r in requests if r.failure)
    behind = interval.arrivals - sum(shares) - failed
    lost = sum(start_s < time_s <= end_s for r in requests if r.failure for time_s in r.chunks_s)
    kept = sum(share * len(a.chunks_s) for share, a in zip(shares, answers, strict=True))
    raised = {
        "lost_tokens": lost > LOST_SHARE * kept,
        # Where tokens cannot be placed in time, a silence may be work.
        "stalled": bool(alone and step_s and has_stalled(interval, requests, alone)),
        "miscounted": any(answer.counted not in (None, answer.new_tokens) for answer in inside),
        "failed_requests": columns["errors"] > 0,
        "short_output": any(
            answer.new_tokens < new_tokens and (not natural or answer.finish_reason == "length")
            for answer in inside
        ),
        "uneven_stream": step_s is None and any(answer.new_tokens > 1 for answer in inside),
        "client_limited": interval.unsent > 0
        or interval.client_cpu_s > CLIENT_CPU * (end_s - start_s)
        or _client_delay_s(inside, late_s) > CLIENT_DELAY * columns["latency_s"],
        # The work in progress at the two edges differs by chance, by about its square root.
        "overloaded": behind > max(SHORTFALL * interval.arrivals, math.sqrt(achieved), 1)
        and not _ever_idle(requests, start_s, end_s),
    }
    return Window(start_s, end_s, tokens, columns, frozenset(filter(raised.get, raised)))


def _tokens_per_chunk(alone: Request | None) -> float | None:
    """Of a server whose chunks are known to be even. Only without a queue does that show."""
    even = alone and time_between_tokens_s([alone])
    return alone.new_tokens / len(alone.chunks_s) if alone and even else None


def time_between_tokens_s(
    answers: Sequence[Request], tokens_per_chunk: float | None = None
) -> float | None:
    """None if the streams do not show when the tokens were made."""
    decode_s = after_first = doubt = 0.0
    for answer in answers:
        tokens, chunks_s = answer.new_tokens, answer.chunks_s
        span_s, at_once = chunks_s[-1] - chunks_s[0], bisect_right(chunks_s, chunks_s[0])
        # The tokens outside the span are taken to be the first chunks' even share. At the least
        # each of those held one. At the most, all later ones did, as far as the time allows.
        outside = tokens * at_once / len(chunks_s)
        in_time = tokens * (1 - span_s / (answer.ended_s - answer.sent_s))
        least, most = at_once, min(tokens - len(chunks_s) + at_once, in_time)
        if answer.first_tokens and answer.streamed:
            outside = answer.first_tokens + at_once - 1
        elif not (answer.streamed and _is_near(tokens / len(chunks_s), tokens_per_chunk)):
            outside = min(outside, max(most, least))
            doubt += max(most - outside, outside - least, 0) if answer.streamed else tokens
        decode_s, after_first = decode_s + span_s, after_first + tokens - outside
    return decode_s / after_first if decode_s and doubt < DOUBT * after_first else None


def _is_near(value: float, other: float | None) -> bool:
    return other is not None and math.isclose(value, other, rel_tol=DOUBT)


def share_between(answer: Request, start_s: float, end_s: float) -> float:
    """The share of an answer's tokens that was made between two times.

    Each chunk has an equal share, made evenly since the chunk before. The first chunk's is made on
    arrival, since the wait for it is mostly queueing and prefill, unless that chunk is all we have.
    """
    chunks_s = answer.chunks_s
    if not answer.streamed:
        made = np.interp([start_s, end_s], [answer.sent_s, chunks_s[0]], [0, 1])
    else:
        shares = np.arange(1, len(chunks_s) + 1) / len(chunks_s)
        made = np.interp([start_s, end_s], chunks_s, shares, left=0)
    return float(made[1] - made[0])


def decoding(
    answers: Sequence[Request], start_s: float, end_s: float, step_s: float = 0.0
) -> tuple[float, int]:
    """The mean and the peak number of requests between their first and last token.

    Tokens that arrived together with the first were made before it arrived, one each `step_s`.
    """
    spans = []
    for answer in answers:
        chunks_s = answer.chunks_s
        at_once = answer.new_tokens * bisect_right(chunks_s, chunks_s[0]) / len(chunks_s)
        early_s = step_s * max(round(answer.first_tokens or at_once) - 1, 0)
        spans.append((max(chunks_s[0] - early_s, answer.sent_s), chunks_s[-1]))
    counts, seconds = _overlaps(spans, start_s, end_s)
    at_least_s = np.bincount(counts, seconds, minlength=2)[::-1].cumsum()[::-1][1:]
    peak = int((at_least_s > PEAK_SHARE * at_least_s[0]).sum())
    return float(counts @ seconds / (end_s - start_s)), peak


def _ever_idle(requests: Sequence[Request], start_s: float, end_s: float) -> bool:
    """Was there a moment without a request? Those abandoned were sent after all of these."""
    until_s = min(end_s, max(request.sent_s for request in requests))
    if until_s <= start_s:
        return False
    counts, seconds = _overlaps([(r.sent_s, r.ended_s) for r in requests], start_s, until_s)
    return bool(seconds[counts == 0].any())


def _overlaps(
    spans: Sequence[tuple[float, float]], start_s: float, end_s: float
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Cut the time at the spans' ends: how many cover each piece, and its length."""
    begins, ends = np.sort(np.clip(spans, start_s, end_s), axis=0).T
    cuts = np.unique([start_s, end_s, *begins, *ends])
    counts = begins.searchsorted(cuts[:-1], "right") - ends.searchsorted(cuts[:-1], "right")
    return counts, np.diff(cuts)


def _client_delay_s(answers: Sequence[Request], late_s: Sequence[float]) -> float:
    """What the client usually adds to a request: it wakes to the end of one, and sends the next.

    Medians, since a few pauses of the whole machine say nothing of the client's speed.
    """
    waking_s = max(median(late_s or [0.0]) - TIMER_SLACK_S, 0.0)
    return waking_s + TURNS * median(answer.backlog_s for answer in answers)
