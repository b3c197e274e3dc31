"""The two loads, and where a window of each begins and ends.

A server's speed and power vary over the life of a request: prefill, then a growing context. So
both loads repeat themselves, and a window is a whole number of repeats, wherever it opens.
"""

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from random import Random
from time import perf_counter, thread_time

from energy.backend import Visit

from .request import Request
from .traffic import TICK_S, Traffic

# A thousand requests that begin together end together, and their slots would stand empty while the
# client replaced them.
STAGGER_S = 0.01
RETRY_S = 0.25  # a server that refuses at once must not be asked in a tight loop
# A fixed number of arrivals queues a little less than an endless stream does. A pattern as long as
# 50 requests in a row keeps the mean latency of one slot at half load within 5%.
PATTERN_SERVICES = 50
PATTERN_ARRIVALS = (3, 30)  # the least, and the most that the above may ask for
WARM_LATENCIES = 3  # under a rate, lead in for this many of the longest latency so far...
WARM_SERVICES = 20  # ...or, as an overload has no longest, this many of a lone request's


@dataclass(frozen=True)
class LoadInterval:
    start_s: float
    end_s: float
    client_cpu_s: float
    arrivals: int = 0  # under a rate: the requests that were due...
    unsent: int = 0  # ...and how many found the client without a free connection


async def hold_concurrency(
    traffic: Traffic, send: Callable[[], Request], visit: Visit, alone_s: float
) -> LoadInterval:
    """Replace each request as it ends. One repeat is `batch` answers.

    `alone_s` is the latency of a request that has the server to itself.
    """
    batch = visit.batch or 1
    answers: asyncio.Queue[Request] = asyncio.Queue()
    holding, last_failure_s = True, 0.0

    def replace(request: Request) -> None:
        nonlocal last_failure_s
        if request.failure:
            last_failure_s = request.ended_s
            asyncio.get_running_loop().call_later(RETRY_S, lambda: holding and send())
        else:
            answers.put_nowait(request)
            send()

    try:
        traffic.on_end = replace
        began_s = perf_counter()
        for number in range(batch):
            due_s = began_s + number * min(STAGGER_S, alone_s / batch)
            if (early_s := due_s - perf_counter()) > 0:
                await asyncio.sleep(early_s)
            full_s = send().sent_s
        # The first requests find the queue short, so all of them belong to the lead-in.
        while True:
            await answers.get()
            now_s = perf_counter()
            if traffic.oldest_s(now_s) > full_s and now_s - full_s >= visit.lead_in_s:
                break

        start_s, cpu_s, answered = visit.edge(), thread_time(), 0
        while True:
            answer = await answers.get()
            answered += answer.ended_s > start_s
            whole = answered % batch == 0 or last_failure_s > start_s  # failures break the cycle
            if whole and answer.ended_s - start_s >= visit.seconds:
                break
        interval = LoadInterval(start_s, visit.edge(), thread_time() - cpu_s)
        await until_reported(visit, interval.end_s)
        return interval
    finally:
        holding = False


async def hold_rate(
    traffic: Traffic,
    send: Callable[[], Request],
    visit: Visit,
    alone_s: float,
    most_in_flight: int,
    rng: Random,
) -> LoadInterval:
    """Send requests at random times, whatever became of earlier ones. One repeat is the pattern."""
    rate = visit.rate_per_s or 1.0
    least, most = PATTERN_ARRIVALS
    wanted = max(rate * visit.seconds, min(rate * alone_s * PATTERN_SERVICES, most), least)
    pattern = arrival_pattern(math.ceil(wanted), rate, rng)
    period_s = len(pattern) / rate
    began_s, longest_s, unsent = perf_counter(), alone_s, 0

    async def arrive() -> None:
        nonlocal unsent
        now_s = began_s
        for number in count():
            repeat, place = divmod(number, len(pattern))
            if (due_s := began_s + repeat * period_s + pattern[place]) > now_s:
                await asyncio.sleep(due_s - perf_counter())
                now_s = perf_counter()
            if len(traffic.in_flight) < most_in_flight:
                send()
            else:
                unsent += 1

    arriving = asyncio.create_task(arrive())
    try:
        await asyncio.sleep(visit.lead_in_s)
        while not unsent:
            now_s = perf_counter()
            longest_s = max(longest_s, now_s - traffic.oldest_s(now_s))
            if now_s - began_s >= min(WARM_LATENCIES * longest_s, WARM_SERVICES * alone_s):
                break
            await asyncio.sleep(TICK_S)

        start_s, cpu_s, before, repeats = visit.edge(), thread_time(), len(traffic.ended), 0
        while all(request.failure for request in traffic.ended[before:]):
            repeats += 1
            await asyncio.sleep(start_s + repeats * period_s - perf_counter())
        end_s, cpu_s = visit.edge(), thread_time() - cpu_s
        interval = LoadInterval(start_s, end_s, cpu_s, repeats * len(pattern), unsent)
        await until_reported(visit, interval.end_s)
        return interval
    finally:
        arriving.cancel()


def arrival_pattern(arrivals: int, rate_per_s: float, rng: Random) -> list[float]:
    """The times of a Poisson process, given that it has exactly its mean number of arrivals.

    Left to chance, that number would swing a quiet server's energy per token by tens of percent.
    """
    period_s = arrivals / rate_per_s
    times = sorted(rng.uniform(0, period_s) for _ in range(arrivals))
    # Begin where arrivals have fallen furthest behind their mean. A queue that keeps up is empty
    # there, so the first repeat is like all later ones.
    first = max(range(arrivals), key=lambda i: times[i] - i / rate_per_s)
    return sorted((time - times[first]) % period_s for time in times)


async def until_reported(visit: Visit, time_s: float) -> None:
    while not visit.reported(time_s):
        await asyncio.sleep(TICK_S)
