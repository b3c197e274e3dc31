"""Which of its host's GPUs are a server's, where only their power tells."""

import numpy as np
import pandas as pd
import pytest

from energy.power.trace import Trace
from energy_backends.engines.server.counters import KNOWN
from energy_backends.feeds.pairing import Device, Server, pair

STEP_S, STEPS = 30.0, 400
TIME_S = STEP_S * np.arange(STEPS + 1)
RNG = np.random.default_rng(0)
WORK, OTHER, MORE = RNG.uniform(0, 1, (3, STEPS))


def paired(*watts):
    tokens = np.r_[0, np.cumsum(1e4 * WORK**2)]
    table = pd.DataFrame({"time_s": TIME_S, "output_tokens": tokens, "sequence_steps": tokens})
    server, alive = Server({"instance": "host:8000"}, KNOWN[0], "m", table), TIME_S >= 0
    traces = (Trace(TIME_S[1:], own, np.full(STEPS, STEP_S)) for own in watts)
    boards = [Device(str(n), {"host": "host"}, one, alive, False) for n, one in enumerate(traces)]
    ((_, devices),) = pair([server], boards, boards, 1).pairs
    return [device.key for device in devices]


@pytest.mark.parametrize("ripple", [WORK + 2 * OTHER, WORK + OTHER / 2])
def test_a_busy_neighbour_whose_ripple_happens_to_follow_the_work_is_not_counted(ripple):
    assert paired(100 + 300 * WORK, 600 + 3 * ripple) == ["0"]


def test_gpus_that_move_together_are_one_servers_even_if_one_follows_the_counters_less():
    shared = WORK + 0.85 * OTHER  # prompts draw power too
    assert paired(100 + 150 * shared, 100 + 100 * (shared + 0.8 * MORE)) == ["0", "1"]
