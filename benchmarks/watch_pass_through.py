"""What the pass-through adds to the first token, at 64 streams from a SIMULATED server."""

import asyncio
import json
import subprocess
import sys
import tempfile
from random import Random
from time import perf_counter

import aiohttp
import numpy as np
from simulated import TESTS

from fakes.openai_server import free_port

STREAMS, SECONDS, ROUNDS, STEP_S = 64, 5, 6, 0.02


async def first_tokens_ms(port: int) -> list[float]:
    """Each request has a connection of its own. The server sends its first chunk at once."""
    times_ms, rng, end_s = [], Random(0), perf_counter() + SECONDS + 1
    body = {"messages": [{"content": "Hello " * 200}], "stream_options": {"include_usage": True}}

    async def stream(session: aiohttp.ClientSession) -> None:
        await asyncio.sleep(rng.random())
        while (sent_s := perf_counter()) < end_s:
            asked = body | {"max_tokens": rng.randint(25, 75)}
            async with session.post(
                f"http://127.0.0.1:{port}/v1/chat/completions", json=asked
            ) as answer:
                await answer.content.readany()
                if sent_s > end_s - SECONDS:
                    times_ms.append(1000 * (perf_counter() - sent_s))
                await answer.read()
            await asyncio.sleep(rng.random() * STEP_S)  # or all would come with a step's tokens

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(stream(session) for _ in range(STREAMS)))
    return times_ms


def main(folder: str) -> None:
    pipe, mock = subprocess.PIPE, [sys.executable, TESTS / "fakes/openai_server.py"]
    through = free_port()
    with subprocess.Popen(
        [*mock, json.dumps({"step_s": STEP_S})], stdin=pipe, stdout=pipe
    ) as server:
        direct = int(server.stdout.readline())
        options = [f"--url=127.0.0.1:{direct}", f"--listen={through}", "--meter=estimate"]
        command = [sys.executable, "-m", "energy", "watch", *options]
        with subprocess.Popen(command, cwd=folder, stdout=pipe, stderr=pipe) as watch:
            try:
                watch.stderr.readline()
                found = {direct: [], through: []}
                for port in (direct, through, through, direct) * (ROUNDS // 2):
                    found[port] += asyncio.run(first_tokens_ms(port))
            finally:
                watch.kill()
    for name, statistic in (
        ("median", np.median),
        ("mean", np.mean),
        ("p99", lambda x: np.quantile(x, 0.99)),
    ):
        alone, passed = (statistic(times_ms) for times_ms in found.values())
        print(f"{name}: {alone:.2f} ms direct, {passed - alone:+.2f} ms through (target: under +2)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
