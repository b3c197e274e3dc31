"""Properties over generated inputs. The seeds are fixed."""

import json
import math
import plistlib
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import energy
from energy.readers.logs.integrate import LogWindow, find_window, integrate_log
from energy.readers.logs.options import LogOptions
from energy.readers.logs.read import read_log

seeded = settings(
    derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)


def lines(header, row, count=6):
    return (header + "".join(row.format(t=t, gpu=t % 2) for t in range(count))).encode()


RAILS = {"cpu_power": 2, "gpu_power": 5, "ane_power": 0, "sys_power": 20}
SAMPLES = [
    lines("timestamp, index, power.draw [W]\n", "2025/07/28 08:00:0{t}.000, {gpu}, 1{t}.50 W\n"),
    lines("", "2025/07/28 08:00:0{t}.000, 1{t}.50 W\n"),
    lines("# gpu  pwr\n# Idx    W\n", "    {gpu}   1{t}\n"),
    lines("", "Time,07-28-2025 08:00:0{t}.000,Watts,9{t}.0,Ch1,Watts,4{t}.0\n"),
    lines("Date;Time;Power (kW)\n", "1.2.2025;8:0:{t};0,{t}5\n"),
    lines("time,sensor,watts\n", "175368960{t},plug,{t}\n"),
    lines("when,power\n", "2025-07-28T08:00:0{t}+02:00,{t}\n"),
    lines("", '{{"timestamp":"2025-07-28T08:00:0{t}Z",' + json.dumps(RAILS)[1:] + "}\n"),
    lines(
        "",
        "*** Sampled system activity (Mon Jul 28 08:00:0{t} 2025 +0200) (1000.00ms elapsed) ***\n"
        "CPU Power: 15 mW\nGPU Power: 5 mW\nANE Power: 0 mW\n",
        count=2,
    ),
    plistlib.dumps(
        {"elapsed_ns": 10**9, "timestamp": datetime(2025, 7, 28), "gpu": {"gpu_energy": 5}}
    ),
    lines("Model,Batch size,tok/s,Power (W),mJ/token\n", "m{gpu},{t}1,20{t},100,500\n"),
    lines("run_id,round,batch,tok/s per user,tokens/J\n", "a,{gpu},{t}1,20,5\n"),
    lines("", '{{"pp": 8, "tg": 8, "pl": 1{t}, "speed_tg": 5.5}}\n'),
    lines("entity_id,state,last_changed\n", "sensor.a_power,{t},2025-07-28T08:00:0{t}Z\n"),
    lines("time_s,metric,value,unit\n", "{t},m{gpu},{t}0,J\n"),
    lines("time_s,energy_j\n", "{t},{t}00\n", count=9),
    lines("trial,batch,tok/s,status\nstd,1,2,\n", "{t},1,20,ok\n"),
    lines("", '{{"request_rate": 2, "max_concurrency": 1{t}, "output_throughput": 5}}\n'),
    lines("", '{{"aiperf_version": 1, "output_token_throughput": {{"avg": 5}}}}', count=2),
    lines("Metadata|Out Tok/sec||\nBenchmark|mean|p99|p50\n", "concurrent@1{t}|5|6|7\n"),
    lines(
        "",
        "Maximum request concurrency: 1{t}\n== Serving Benchmark Result ==\n"
        "Successful requests: 8\nTotal input tokens: 9\nOutput token throughput (tok/s): 5\n",
        count=2,
    ),
]
PIECES = [*(bytes([byte]) for byte in b'\n\r\0",;\t| #-.:09e'), b"", b"\xff", b"\xef\xbb\xbf"]
PIECES += [b"1e999", b"9" * 30, b"nan", b"N/A", b"power", b"time", b"batch", "²٣".encode()]


@st.composite
def damaged(draw):
    data = draw(st.sampled_from(SAMPLES))
    for _ in range(draw(st.integers(1, 4))):
        at, length = draw(st.integers(0, len(data))), draw(st.sampled_from([0, 1, 2, 9, 999]))
        data = data[:at] + draw(st.sampled_from(PIECES)) + data[at + length :]
    return data


@pytest.mark.filterwarnings("error")
@settings(seeded, max_examples=300)
@given(st.one_of(damaged(), damaged(), st.binary(max_size=60)))
def test_no_input_makes_a_parser_crash(data):
    path, options = Path("any.txt"), LogOptions()
    path.write_bytes(data)
    with suppress(energy.EnergyError):
        log = read_log(path, options)
        window = find_window(log, None, None, options)
        result = integrate_log(log, window)
        assert 0 <= result.joules < math.inf and result.seconds > 0
        assert log.clock.spell(window.start_s) and log.clock.spell(window.end_s)
    with suppress(energy.EnergyError):
        assert not (energy.load(path)["j_per_token"] < 0).any()


@settings(seeded, max_examples=100)
@given(
    st.lists(st.tuples(st.sampled_from([1, 1, 2, 9, 500]), st.integers(0, 999)), min_size=2),
    st.lists(st.integers(0, 1000), min_size=3, max_size=3, unique=True),
)
def test_energy_adds_up_over_adjacent_windows(readings, shares):
    time_s, text = 0, "time_s,power_w\n"
    for step_s, watts in readings:
        time_s += step_s
        text += f"{time_s},{watts}\n"
    Path("log.csv").write_text(text)
    log = read_log(Path("log.csv"), LogOptions())
    a, b, c = (log.start_s + share / 1000 * (log.end_s - log.start_s) for share in sorted(shares))

    def joules(start_s, end_s):
        try:
            return integrate_log(log, LogWindow(start_s, end_s)).joules
        except energy.EnergyError as error:
            assert "lies in a gap" in error.cause
            return 0.0

    assert joules(a, b) + joules(b, c) == pytest.approx(joules(a, c), abs=1e-6)
