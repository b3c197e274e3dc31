"""What watching a real server costs: `python benchmarks/watch_cost.py URL`, of vLLM or llama.cpp.

The server should be on this machine and otherwise unused. Power is from the SIMULATED driver.
"""

import json
import signal
import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean
from time import perf_counter, sleep

import psutil
from simulated import run_on_driver

from energy.machine import Family
from energy.results.savings import half_width
from energy_backends.address import Address
from fakes import nvml

SECONDS, PAIRS, STREAMS, TOKENS = 60, 60, 4, 16


def speed(url: str, model: str) -> float:
    body = {"model": model, "prompt": "Once", "max_tokens": TOKENS, "ignore_eos": True}
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"{url}/v1/completions", json.dumps(body).encode(), headers)
    began_s = perf_counter()
    with ThreadPoolExecutor(STREAMS) as pool:
        list(pool.map(lambda _: urllib.request.urlopen(request).read(), range(STREAMS)))
    return STREAMS * TOKENS / (perf_counter() - began_s)


def cores(*families: Family) -> list[float]:
    before = [family.cpu_s() for family in families]
    sleep(SECONDS)
    return [(one.cpu_s() - was) / SECONDS for one, was in zip(families, before, strict=True)]


def main(url: str) -> None:
    pids = Address.parse(url, "URL", "").server_pids()
    nvml.place(pids[0], 0)
    model, server = (
        json.load(urllib.request.urlopen(f"{url}/v1/models"))["data"][0]["id"],
        Family(pids),
    )
    (unwatched,) = cores(server)
    command = [sys.executable, "-m", "energy", "watch", "--url", url]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as watch:
        try:
            sleep(10)
            own, watched = cores(Family([watch.pid]), server)
            print(f"The watch and its sampler take {own:.2%} of one core (target: under 1%)")
            print(f"Answering it takes the server {watched - unwatched:.2%} of one core")
            processes = [psutil.Process(watch.pid), *psutil.Process(watch.pid).children()]
            ratios = []
            for pair in range(PAIRS):
                speeds = {}
                for number in (signal.SIGCONT, signal.SIGSTOP)[:: 1 if pair % 2 else -1]:
                    for process in processes:
                        process.send_signal(number)
                    sleep(0.3)
                    speeds[number] = speed(url, model)
                ratios.append(speeds[signal.SIGCONT] / speeds[signal.SIGSTOP])
        finally:
            watch.kill()
    lost, half = 1 - fmean(ratios), half_width(ratios)
    print(f"The server loses {lost:.1%} ± {half:.1%} of its speed (target: under 1%)")


if __name__ == "__main__":
    if sys.argv[2:]:
        main(sys.argv[1])
    else:
        print(run_on_driver(__file__, sys.argv[1], "inside"), end="")
