"""Finding out what a server serves, and how to ask it."""

import math
import re
import textwrap
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from energy.backend import Description, Facts
from energy.errors import UsageError
from energy.settings import Settings, private
from energy.specs.revisions import split_revision

from ..prompts.text import prompt_set
from .client import Client
from .dialect import CHAT, COMPLETIONS, CacheBypass, Dialect, Prompt
from .fitted_prompts import FittedPrompts
from .own_prompts import OwnPrompts
from .request import BrokenOff, Failure, Request
from .traffic import probe, with_traffic

Listed = dict[str, Any]  # an entry of /v1/models

# By `owned_by`. Any other owner is left out, since it may be a person.
_ENGINES = {
    "llamacpp": "llama.cpp",
    "vllm": "vllm",
    "sglang": "sglang",
    "tensorrt_llm": "tensorrt-llm",
}
# The path, its key, and the fact that it gives.
_OWN_PAGES = {
    "llama.cpp": ("/props", "total_slots", "slots"),
    "vllm": ("/version", "version", "server_version"),
}
_MLX_DEFAULT = "default_model"  # mlx_lm.server's name for the model that it was started with
_MLX_VERSION = re.compile(r"(\d+\.\d+\.\d+)-\d+\.\d+\.\d+\S*-(?:macOS|Linux)-.*")
_LLAMA_VERSION = re.compile(r"b\d+-[0-9a-f]+")
_VLLM_VERSION = re.compile(r"vllm-(\d[\w.+]*)((?:-[tpd]p\d+|-ep)*)-\w+")
_GGUF_TYPE = re.compile(r"[-._:](I?Q\d(?:_[0-9A-Z]+)+|B?F16|F32|MXFP4)$", re.IGNORECASE)
_NOT_UNDERSTOOD = (400, 404, 405, 422, 500, 501)  # a gateway answers 500 for a route that it lacks
_SLOTS = {
    "ollama": "Start it with OLLAMA_NUM_PARALLEL set to the largest batch. "
    "It serves some model families one request at a time even so.",
    "llama.cpp": "Start it with a larger --parallel, and a --ctx-size to match.",
    "vllm": "Start it with a larger --max-num-seqs, or give its KV cache more memory.",
    "sglang": "Start it with a larger --max-running-requests, or give its KV cache more memory.",
    "tensorrt-llm": "Start it with a larger --max_batch_size, or give its KV cache more memory.",
    "mlx-lm": "Start it with a larger --decode-concurrency, without --kv-bits or a draft model.",
}
_ANY_SLOTS = (
    "Raise its limit on parallel requests. In LM Studio that is Max Concurrent Predictions."
)
LEAST_SUMMED = 8  # in so many chunks, a count that is the sum of 1, 2, 3, ... is no chance


@dataclass(frozen=True)
class ServerProfile:
    dialect: Dialect
    prompts: FittedPrompts | OwnPrompts
    alone: Request  # one that had the server to itself
    engine: str
    columns: Facts
    facts: Facts

    @property
    def alone_s(self) -> float:
        return self.alone.ended_s - self.alone.sent_s

    @property
    def more_slots(self) -> str:
        """How to let it serve more requests at once."""
        return _SLOTS.get(self.engine, _ANY_SLOTS)


def discover(client: Client, settings: Settings, own: OwnPrompts | None) -> ServerProfile:
    listed = client.models()
    if not settings.model and _is_mlx(client, listed):
        asked, model = _MLX_DEFAULT, _mlx_model(listed)
    else:
        model = _chosen(listed, settings.model)
        asked = model["id"]
    # llama-server answers to any name, and then serves the one model that it has.
    if len(listed) == 1 and listed[0].get("owned_by") == "llamacpp":
        model = listed[0]
    dialect, fingerprint = _dialect(client, asked, own)
    engine, facts = _software(client, str(model.get("owned_by")), fingerprint)
    dialect = replace(dialect, running_usage=engine in ("vllm", "sglang"))

    prompts = own or FittedPrompts(dialect, settings.prompt_tokens, settings.seed)
    if isinstance(prompts, OwnPrompts):
        dialect = replace(dialect, bypass=_bypass(engine, fingerprint))
        facts |= prompts.facts | {"cache_bypass": dialect.bypass}
    else:
        facts["prompt_set"] = prompt_set()

    if isinstance(prompts, FittedPrompts):
        with_traffic(client, prompts.begin)
    # If the longest prompt fits the server's context, all do.
    ask = partial(_ask_alone, client, lambda: own.longest if own else prompts.draw(), settings)
    try:
        alone = ask(dialect)
    except BrokenOff:
        if not dialect.ignore_eos:
            raise
        alone = ask(dialect := replace(dialect, ignore_eos=False))
    columns: Facts = {
        "engine": f"{engine}/server",
        "model": model_name(settings.model or model["id"]),
    }
    facts |= {
        "served_model": model_name(model["id"]),
        "route": dialect.route,
        "ignore_eos": dialect.ignore_eos,
    }
    return ServerProfile(dialect, prompts, alone, engine, columns | _sizes(model), facts)


def _ask_alone(
    client: Client, prompt: Callable[[], Prompt], settings: Settings, dialect: Dialect
) -> Request:
    alone = with_traffic(
        client, lambda traffic: traffic.ask(dialect, prompt(), settings.new_tokens)
    )
    # Some gateways add up a running count. Only an answer that reaches `max_tokens` corrects that.
    chunks = len(alone.chunks_s)
    if (
        chunks >= LEAST_SUMMED
        and alone.new_tokens == chunks * (chunks + 1) // 2 != alone.max_tokens
    ):
        raise alone.miscount()
    return alone


def describe(client: Client, engine: str | None = None) -> Description:
    """What a server tells without a prompt. Raises only if it cannot be reached."""
    try:
        listed = client.models()
    except Failure as failure:
        if not failure.status:
            raise
        listed = []
    owner = str(listed[0].get("owned_by")) if listed else ""
    engine = engine or _ENGINES.get(owner)
    if not engine and "models" in client.own_page("/api/ps"):
        engine = "ollama"
    columns: Facts = {"engine": f"{engine or 'openai-compatible'}/server"}
    if len(listed) == 1 and owner in _ENGINES:  # others list what they could load
        columns |= {"model": model_name(listed[0]["id"])} | _sizes(listed[0])
    return Description(columns, facts=_own_facts(client, engine or ""))


def share_on_gpu(client: Client, model: str | None) -> float | None:
    """Of the memory of a model of Ollama's, which moves what does not fit to the CPU."""
    with suppress(LookupError, TypeError, ZeroDivisionError):
        for loaded in client.own_page("/api/ps").get("models") or ():
            if not model or loaded["name"] in (model, f"{model}:latest"):
                return float(loaded["size_vram"] / loaded["size"])
    return None


def _software(client: Client, owner: str, fingerprint: str) -> tuple[str, Facts]:
    """The engine's name, and what it tells of its version and set-up."""
    if vllm := _VLLM_VERSION.fullmatch(fingerprint):
        return "vllm", {
            "server_version": vllm[1],
            "parallelism": vllm[2].removeprefix("-") or None,
            "gpus_used": math.prod(map(int, re.findall(r"\d+", vllm[2]))) if vllm[2] else None,
        }
    if mlx := _MLX_VERSION.fullmatch(fingerprint):
        return "mlx-lm", {"server_version": mlx[1]}
    engine = "ollama" if fingerprint == "fp_ollama" else _ENGINES.get(owner, "openai-compatible")
    facts: Facts = {
        "server_version": fingerprint if _LLAMA_VERSION.fullmatch(fingerprint) else None
    }
    return engine, facts | _own_facts(client, engine)


def _own_facts(client: Client, engine: str) -> Facts:
    if engine not in _OWN_PAGES:
        return {}
    path, key, fact = _OWN_PAGES[engine]
    value = client.own_page(path).get(key)
    return {fact: value} if re.fullmatch(r"\d[\w.+]*", str(value)) else {}


def _bypass(engine: str, fingerprint: str) -> CacheBypass:
    """A switch only where it is known to work: servers ignore the fields that they lack."""
    if _VLLM_VERSION.fullmatch(fingerprint):
        return "cache_salt"
    return "cache_prompt" if engine == "llama.cpp" else "tag"


def _dialect(client: Client, model: str, own: OwnPrompts | None) -> tuple[Dialect, str]:
    """The first way of asking that the server accepts, and the fingerprint of its answer."""
    named, routes = client.named_route, [COMPLETIONS, CHAT]
    if named == CHAT or (own and own.need_chat):
        routes = [CHAT]
    elif own and not named:  # without its chat template, a model does not know when to stop
        routes = [CHAT, COMPLETIONS]
    failures = []
    for route in routes:
        for ignore_eos in (False,) if own else (True, False):
            dialect = Dialect(model, route, ignore_eos)
            try:
                return dialect, probe(client, dialect).fingerprint
            except Failure as failure:
                if failure.status not in _NOT_UNDERSTOOD:
                    raise
                failures.append(failure)
    telling = (f for status in (400, 422, 500) for f in reversed(failures) if f.status == status)
    raise next(telling, failures[0])


def _is_mlx(client: Client, listed: list[Listed]) -> bool:
    if any("owned_by" in model for model in listed):
        return False
    with suppress(Failure):
        dialect = Dialect(_MLX_DEFAULT, client.named_route or COMPLETIONS, False)
        return bool(_MLX_VERSION.fullmatch(probe(client, dialect).fingerprint))
    return False


def _mlx_model(listed: list[Listed]) -> Listed:
    """It lists its download cache, and would load any model named. Only a folder is its own."""
    if listed and listed[-1]["id"].startswith("/"):
        return listed[-1]
    raise UsageError(
        "mlx_lm.server lists its download cache, and does not say which model it has loaded.",
        "Give the name that it was started with as --model.",
    )


def _chosen(listed: list[Listed], wanted: str | None) -> Listed:
    if wanted:
        exact = [model for model in listed if model["id"] == wanted]
        alike = [model for model in listed if model_name(model["id"]) == wanted]
        if listed and not (exact or alike) and split_revision(wanted)[1]:
            raise UsageError(
                f"The server does not list {model_name(wanted)}, and takes no revision from us.",
                "Start it at that revision, and give --model without the @.",
            )
        return (exact or alike or [{"id": wanted}])[0]
    if len(listed) == 1:
        return listed[0]
    if not listed:
        raise UsageError(
            "The server lists no model under /v1/models.",
            "Check that --url is its OpenAI-compatible API, or name the model with --model.",
        )
    names = textwrap.shorten(
        ", ".join(model_name(m["id"]) for m in listed), 300, placeholder=" ..."
    )
    raise UsageError(f"The server lists {len(listed)} models: {names}.", "Choose one with --model.")


def model_name(model: str) -> str:
    if model.lower().endswith(".gguf"):
        return re.split(r"[/\\]", model)[-1][: -len(".gguf")]
    return private.model_name(model)


def _sizes(model: Listed) -> Facts:
    """What llama-server tells of its model."""
    meta, found = model.get("meta"), dict[str, Any]()
    if model.get("owned_by") == "llamacpp" and isinstance(meta, dict):
        if isinstance(meta.get("n_params"), int) and isinstance(meta.get("size"), int):
            found = {"params_b": meta["n_params"] / 1e9, "weight_bytes": meta["size"]}
        if named := _GGUF_TYPE.search(model_name(model["id"])):
            found["precision"] = named[1].upper()
    return found
