"""Runs fakes/vllm_device.py in vLLM's environment, and reads what it and the gate print."""

import json
import subprocess
from pathlib import Path
from types import SimpleNamespace

from energy_backends.engines.launched.vllm import command
from energy_backends.engines.launched.vllm.report import printed, read_report


def simulate(program, cases):
    script = Path(__file__).with_name("vllm_device.py")
    words = [Path(program).with_name("python"), "-P", script, json.dumps(cases)]
    env = command.environment(remote=False)
    done = subprocess.run(words, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    found, rest = [], done.stdout
    for _ in cases:
        before, _, rest = rest.partition("begin\n")
        during, _, rest = rest.partition("steps [")
        line, _, rest = rest.partition("\n")
        idle = printed(during, "idle")[1:]  # the first is the wait for the first segment
        steps = json.loads(f"[{line}")
        found.append(SimpleNamespace(report=read_report(before), idle=idle, steps=steps))
    return found
