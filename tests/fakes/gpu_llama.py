"""The real `llama-server` on the CPU, dressed as a GPU build, behind a proxy that sees its work.

GPU_LLAMA holds JSON: `real` (the program) and `record` (a file for what it was asked), and any of
`devices` and `log` (lines, in llama.cpp's own formats), `watts` (the simulated driver's true power
by batch size), `most_slots` and `most_batch` (past which memory runs out), `add` (to every
counter) and `extra_steps` (counted for each request).
"""

import json
import os
import re
import socket
import subprocess
import sys
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from time import perf_counter

from fakes import nvml

OUT_OF_MEMORY = "0.01.000.000 E ggml_backend_cuda: cudaMalloc failed: out of memory"


def install(folder, real, **behaviour):
    """Gives the program, and the environment that it needs."""
    program = Path(folder, "gpu-llama-server")
    program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S -m fakes.gpu_llama "$@"\n')
    program.chmod(0o755)
    behaviour |= {"real": real, "record": str(Path(folder, "record"))}
    return program, {"GPU_LLAMA": json.dumps(behaviour)}


def recorded(folder, kind):
    entries = map(json.loads, Path(folder, "record").read_text().splitlines())
    return [entry[kind] for entry in entries if kind in entry]


def record(**entry):
    with Path(AS["record"]).open("a") as file:
        file.write(json.dumps(entry) + "\n")


def die(words):
    print(words, flush=True)
    os._exit(1)


class Proxy(BaseHTTPRequestHandler):
    steps_added = 0

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))) or None
        prompts = json.loads(body).get("prompt") if body else []
        batch = len(prompts) if prompts and isinstance(prompts[0], list) else 0
        if batch > AS.get("most_batch", batch):
            die(OUT_OF_MEMORY)
        if batch and "watts" in AS:
            nvml.draw(AS["watts"][str(batch)])
        real = HTTPConnection("127.0.0.1", INNER_PORT)
        try:
            real.request(self.command, self.path, body, dict(self.headers))
        except ConnectionError:
            return self.send_error(503)
        response = real.getresponse()
        answer = response.read()
        if batch:
            made = sum(map(int, re.findall(rb'"predicted_n":(\d+)', answer)))
            record(done={"time_s": perf_counter(), "tokens": made})
            Proxy.steps_added += AS.get("extra_steps", 0)
        if self.path == "/metrics":
            answer = re.sub(rb"(?m)^(\S+_total) (\S+)", self._counter, answer)
        self.send_response(response.status)
        self.end_headers()
        self.wfile.write(answer)

    do_POST = do_GET

    def _counter(self, line):
        added = AS.get("add", 0) + (self.steps_added if b"n_decode" in line[1] else 0)
        return b"%s %g" % (line[1], float(line[2]) + added)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    AS, words = json.loads(os.environ["GPU_LLAMA"]), sys.argv[1:]
    if words == ["--list-devices"]:
        sys.exit(print("Available devices:", *AS.get("devices", []), sep="\n  "))
    if "--port" not in words:
        os.execv(AS["real"], [AS["real"], *words])
    record(start={"words": words, "visible": os.environ.get("CUDA_VISIBLE_DEVICES")})
    given = {word: words[at + 1] for at, word in enumerate(words[:-1])}
    print(*AS.get("log", []), "llama_context: n_seq_max", sep="\n", flush=True)
    if int(given["--parallel"]) > AS.get("most_slots", 256):
        die(OUT_OF_MEMORY)
    print("new slot", flush=True)
    if "watts" in AS:
        nvml.place(os.getpid(), 0)
    with socket.create_server(("127.0.0.1", 0)) as free:
        INNER_PORT = free.getsockname()[1]
    for flag, value in {"--port": INNER_PORT, "--device": "none", "--verbosity": 1}.items():
        words[words.index(flag) + 1] = str(value)
    subprocess.Popen([AS["real"], *words])
    HTTPServer(("127.0.0.1", int(given["--port"])), Proxy).serve_forever()
