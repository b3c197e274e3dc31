"""A stand-in for the `vllm` program, which loads the real gate as vLLM would.

Like vLLM, it hands the prompts of a request to its scheduler one by one, between steps. FAKE_VLLM
holds JSON that changes BEHAVIOUR. FAKE_VLLM_STARTED names a file for its flags and environment.
"""

import argparse
import json
import os
import queue
import sys
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from pkgutil import resolve_name
from time import sleep
from types import SimpleNamespace as Fields
from zlib import crc32

from fakes import nvml

BEHAVIOUR = {
    "version": "0.35.0",
    "platform": "cpu",
    "cache_tokens": 1 << 30,
    "rewinds": True,  # a recurrent model's cache does not
    "answer_s": 0.0,  # how long the web server takes over each answer
    "short": 0,  # tokens that each sequence lacks
    "crash": "",  # printed before it ends with status 1
    "state_tokens": 0,  # a hybrid's block, which is as large as its recurrent state
    "matches_in_blocks": True,  # it accepts `--prefix-match-unit` for a hybrid
    "hangs": False,  # while it starts
    "quantization": None,
    "quantization_config": None,
} | json.loads(os.environ.get("FAKE_VLLM", "{}"))
OURS = ("VLLM_", "NCCL_", "GLOO_")
BLOCK, STEP_S = 16, 0.001
counts, arrivals = Counter(), queue.Queue()


class Scheduler:
    max_num_running_reqs = 0  # as it is not asynchronous, no step overlaps another

    def __init__(self, vllm_config, block_size, kv_cache_config):
        self._sequences, self._cached = [], set()
        self._unit = flags.prefix_match_unit or block_size

    @property
    def running(self):
        return self._sequences

    def schedule(self):
        return Fields(total_num_scheduled_tokens=len(self._sequences))

    def add_request(self, request):
        self._sequences.append(request)

    def get_num_unfinished_requests(self):
        return len(self._sequences)

    def update_from_output(self, step):
        room, ended = BEHAVIOUR["cache_tokens"], []
        for sequence in self._sequences:
            if (room := room - len(sequence.prompt) - sequence.wanted) < 0:
                break
            if not sequence.made:
                whole = (len(sequence.prompt) - 1) // self._unit * self._unit
                blocks = tuple(sequence.prompt[:whole])
                hit = (
                    flags.enable_prefix_caching and BEHAVIOUR["rewinds"] and blocks in self._cached
                )
                counts["prompt"] += len(sequence.prompt) - (len(blocks) if hit else 0)
                self._cached.add(blocks)
            sequence.made += 1
            counts["new"] += 1
            if sequence.made >= sequence.wanted - BEHAVIOUR["short"]:
                ended.append(sequence)
        counts["steps"] += 1
        self._sequences = [s for s in self._sequences if not any(s is end for end in ended)]
        return ended


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._reply(
            f'vllm:generation_tokens_total{{engine="0"}} {counts["new"]}\n'
            f'vllm:prompt_tokens_by_source_total{{source="local_compute"}} {counts["prompt"]}\n'
            'vllm:prompt_tokens_by_source_total{source="local_cache_hit"} 7\n'
            f"vllm:iteration_tokens_total_count {counts['steps']}\n"
            "vllm:num_preemptions_total 0\n"
        )

    def do_POST(self):
        assert self.headers["Authorization"] == f"Bearer {os.environ['VLLM_API_KEY']}"
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/tokenize":
            tokens = [crc32(word.encode()) % 50_000 for word in asked["prompt"].split()]
            return self._reply(json.dumps({"tokens": tokens}))
        assert len(set(map(tuple, asked["prompt"]))) == len(asked["prompt"]) and asked["ignore_eos"]
        ended = threading.Semaphore(0)
        for prompt in asked["prompt"]:
            extra = Fields(extra_args=asked.get("vllm_xargs"))
            wanted = asked["max_tokens"]
            arrivals.put(
                Fields(prompt=prompt, wanted=wanted, made=0, sampling_params=extra, ended=ended)
            )
        for _ in asked["prompt"]:
            ended.acquire()
        sleep(BEHAVIOUR["answer_s"])
        self._reply("{}")

    def _reply(self, text):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def parse():
    parser = argparse.ArgumentParser("vllm")
    parser.add_argument("--version", action="version", version=BEHAVIOUR["version"])
    parser.add_argument("words", nargs=2)
    texts = "host scheduler-cls dtype seed max-model-len generation-config load-format revision"
    for name in [*texts.split(), "distributed-executor-backend"]:
        parser.add_argument(f"--{name}")
    numbers = {"port": 0, "tensor-parallel-size": 1, "max-num-seqs": 16, "block-size": BLOCK}
    for name, default in (
        numbers | {"max-num-batched-tokens": 2048, "prefix-match-unit": None}
    ).items():
        parser.add_argument(f"--{name}", type=int, default=default)
    for name in ("enable-prefix-caching", "enforce-eager"):
        parser.add_argument(f"--{name}", action=argparse.BooleanOptionalAction)
    parser.add_argument("--cudagraph-capture-sizes", type=int, nargs="+")
    return parser.parse_args()


def configuration():
    platform = Fields(device_type=BEHAVIOUR["platform"], is_rocm=lambda: False)
    sys.modules["vllm"] = Fields(__version__=BEHAVIOUR["version"])
    sys.modules["vllm.platforms"] = Fields(current_platform=platform)
    sizes = None if flags.enforce_eager else flags.cudagraph_capture_sizes
    return Fields(
        model_config=Fields(
            dtype=f"torch.{flags.dtype.replace('auto', 'bfloat16')}",
            quantization=BEHAVIOUR["quantization"],
            hf_config=Fields(quantization_config=BEHAVIOUR["quantization_config"]),
            revision=flags.revision,
            max_model_len=4096,
        ),
        parallel_config=Fields(world_size=flags.tensor_parallel_size),
        cache_config=Fields(cache_dtype="auto", prefix_match_unit=flags.prefix_match_unit),
        scheduler_config=Fields(**vars(flags), get_scheduler_cls=lambda: Scheduler),
        compilation_config=Fields(cudagraph_capture_sizes=sizes),
    )


def start_workers():
    """A child on each GPU that it would take."""
    visible = os.environ["CUDA_VISIBLE_DEVICES"].split(",")[: flags.tensor_parallel_size]
    for name in visible:
        if not (pid := os.fork()):
            threading.Event().wait()
        nvml.place(pid, int(name) if name.isdigit() else list(map(nvml.uuid, range(8))).index(name))


if __name__ == "__main__":
    flags = parse()
    if started := os.environ.get("FAKE_VLLM_STARTED"):
        env = {name: value for name, value in os.environ.items() if name.startswith(OURS)}
        Path(started).write_text(json.dumps({"flags": vars(flags), "env": env}))
    if BEHAVIOUR["crash"]:
        sys.exit(BEHAVIOUR["crash"])
    if flags.prefix_match_unit and not BEHAVIOUR["matches_in_blocks"]:
        sys.exit("ValueError: Invalid prefix_match_unit=16; partial cache hits would be disabled")
    while BEHAVIOUR["hangs"]:
        pass
    if BEHAVIOUR["platform"] == "cuda" and "FAKE_NVML_LOAD" in os.environ:
        start_workers()
    print("(Worker pid=1) INFO Model loading took 1.5 GiB memory and 2.0 seconds")
    scheduler = resolve_name(flags.scheduler_cls)(
        vllm_config=configuration(),
        block_size=BEHAVIOUR["state_tokens"] or flags.block_size,
        kv_cache_config=Fields(kv_cache_groups=[None] * (2 if BEHAVIOUR["state_tokens"] else 1)),
    )
    server = ThreadingHTTPServer((flags.host, flags.port), Handler, bind_and_activate=False)
    server.request_queue_size = 64
    server.server_bind()
    server.server_activate()
    threading.Thread(target=server.serve_forever, daemon=True).start()
    while True:
        if not scheduler.get_num_unfinished_requests() or not arrivals.empty():
            scheduler.add_request(arrivals.get())
        if scheduler.get_num_unfinished_requests():
            step = scheduler.schedule()
            sleep(STEP_S)
            for sequence in scheduler.update_from_output(step):
                sequence.ended.release()
