"""vLLM's real asynchronous scheduler behind the gate, on a simulated device. For vLLM's Python.

Its argument is a JSON list of `simulate`'s options. For each, it prints the gate's own lines, and
then what every step did. The loop keeps two steps in flight, as vLLM's does on a GPU.
"""

import json
import sys
from collections import deque
from time import perf_counter, sleep

import energy_gate
import torch
from vllm import SamplingParams
from vllm.config import CacheConfig, ModelConfig, SchedulerConfig, VllmConfig
from vllm.utils.hashing import sha256
from vllm.v1 import kv_cache_interface as caches
from vllm.v1.core import kv_cache_utils, single_type_kv_cache_manager
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager

MODEL, PROMPT_TOKENS, STATE_TOKENS = "HuggingFaceTB/SmolLM2-135M-Instruct", 33, 784


def cache_groups(hybrid):
    """Two attention layers of 2 heads of 64 values; in a hybrid, two recurrent layers as well."""
    block, managers = STATE_TOKENS if hybrid else 16, single_type_kv_cache_manager
    keys = caches.AttentionSpec(block_size=block, num_kv_heads=2, head_size=64, dtype=torch.half)
    layers = {"attention": managers.FullAttentionManager.layer_config(keys)}
    if hybrid:
        state = caches.MambaSpec(block_size=block, shapes=((block * 256,),), dtypes=(torch.half,))
        layers["state"] = managers.MambaManager.layer_config(
            state, enable_prefix_caching=True, num_speculative_blocks=0
        )
    return [
        caches.KVCacheGroup.from_layers({f"{name}.{number}": layer for number in range(2)})
        for name, layer in layers.items()
    ]


def build(room, blocks, hybrid, unit):
    config = VllmConfig(
        model_config=ModelConfig(MODEL, dtype="bfloat16", max_model_len=2048, enforce_eager=True),
        scheduler_config=SchedulerConfig(
            max_num_seqs=room,
            max_num_batched_tokens=1 << 16,
            max_model_len=2048,
            is_encoder_decoder=False,
        ),
        cache_config=CacheConfig(block_size=32, enable_prefix_caching=True),
    )
    config.scheduler_config.async_scheduling = True  # a CPU build has switched it off
    config.cache_config.block_size = STATE_TOKENS if hybrid else 16
    config.cache_config.num_gpu_blocks, config.cache_config.prefix_match_unit = blocks, unit
    cache = caches.KVCacheConfig(blocks, [], cache_groups(hybrid))
    block, hashed = kv_cache_utils.resolve_kv_cache_block_sizes(cache, config)
    cache.hash_block_size = cache.cache_hit_alignment_tokens = hashed
    scheduler = energy_gate.Scheduler(
        vllm_config=config,
        kv_cache_config=cache,
        structured_output_manager=StructuredOutputManager(config),
        block_size=block,
        hash_block_size=hashed,
    )
    assert isinstance(scheduler, AsyncScheduler)
    kv_cache_utils.init_none_hash(sha256)
    return scheduler, kv_cache_utils.get_request_block_hasher(hashed, sha256)


def simulate(batch, steps, room, segments=3, step_s=0.0, blocks=20_000, hybrid=False, unit=None):
    scheduler, hasher = build(room, blocks, hybrid, unit)

    def send(segment, new_tokens):
        gate = {energy_gate.SEGMENT: segment, energy_gate.SIZE: batch}
        for row in range(batch):
            asked = SamplingParams(max_tokens=new_tokens, ignore_eos=True, extra_args=gate)
            prompt = list(range(row, row + PROMPT_TOKENS))
            scheduler.add_request(
                Request(f"{segment} {row}", prompt, asked, None, block_hasher=hasher)
            )

    def run():
        done, in_flight, free_s = [], deque(), perf_counter()
        while scheduler.has_requests() or in_flight:
            if scheduler.has_requests():
                step, now_s = scheduler.schedule(), perf_counter()
                names = list(step.num_scheduled_tokens)
                if names:
                    busy = any(earlier.num_scheduled_tokens for earlier, _, _ in in_flight)
                    tokens, idle_s = step.total_num_scheduled_tokens, max(now_s - free_s, 0)
                    done.append({"tokens": tokens, "overlapped": busy, "idle_s": idle_s})
                    free_s = max(free_s, now_s) + step_s
                sampled = [[] if scheduler.requests[n].is_prefill_chunk else [7] for n in names]
                output = ModelRunnerOutput(req_ids=names, sampled_token_ids=sampled)
                in_flight.appendleft((step, output, free_s))
                if len(in_flight) < 2 and names:
                    continue
            step, output, end_s = in_flight.pop()
            sleep(max(end_s - perf_counter(), 0))
            scheduler.update_from_output(step, output)
        return done

    send(-1, 1)  # fills the cache
    run()
    print("begin", flush=True)
    for segment in range(segments):
        send(segment, steps)
    print("steps", json.dumps(run()), flush=True)


if __name__ == "__main__":
    for options in json.loads(sys.argv[1]):
        simulate(**options)
