"""The user's own prompts, from JSON lines. Their text goes to the server, and nowhere else."""

import hashlib
import json
import re
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any

from energy.backend import Facts
from energy.errors import EnergyError
from energy.readers.files import SizeLimit, open_file

from .dialect import Prompt

LIMIT = SizeLimit("prompts", 100_000_000, "Take a sample: a sweep sends only some thousands.")
_FORMS = (
    'Write each line as {"prompt": "TEXT"} or {"messages": [{"role": "user", "content": "TEXT"}]}.'
)
_BLANK = re.compile(r"[\s\ufeff\x1a]*")


class OwnPrompts:
    """Drawn in one shuffled order, which goes on from window to window."""

    def __init__(self, path: str, seed: int) -> None:
        with open_file(Path(path).expanduser(), LIMIT) as file:
            prompts = list(_read(file.name, "".join(file.pieces())))
            digest = hashlib.sha256(file.path.read_bytes()).hexdigest()
        if not prompts:
            raise EnergyError(f"{path} holds no prompts.", _FORMS)
        lengths = [len(text_of(prompt)) for prompt in prompts]
        self.longest = prompts[lengths.index(max(lengths))]
        self.need_chat = not all(isinstance(prompt, str) for prompt in prompts)
        self.facts: Facts = {
            "prompts_sha256": digest,
            "prompts": len(prompts),
            "prompt_chars_min": min(lengths),
            "prompt_chars_mean": round(fmean(lengths), 1),
            "prompt_chars_max": max(lengths),
        }
        Random(seed).shuffle(prompts)
        self._order = cycle(prompts)

    def draw(self) -> Prompt:
        return next(self._order)


def text_of(prompt: Prompt) -> str:
    return prompt if isinstance(prompt, str) else "".join(turn["content"] for turn in prompt)


def _read(name: str, text: str) -> Iterator[Prompt]:
    """One JSON value after another, so an array or indented objects serve as well as lines."""
    decoder, end = json.JSONDecoder(), 0
    while (blank := _BLANK.match(text, end)) and (start := blank.end()) < len(text):
        try:
            value, end = decoder.raw_decode(text, start)
            is_list = isinstance(value, list) and not _is_conversation(value)
            yield from map(_prompt, value if is_list else [value])
        except (ValueError, RecursionError) as error:
            fault = "is not JSON" if type(error) is not ValueError else error
            line = text.count("\n", 0, getattr(error, "pos", start)) + 1
            raise EnergyError(f"Line {line} of {name} {fault}.", _FORMS) from None


def _prompt(value: Any) -> Prompt:
    if isinstance(value, dict):
        fields = _lowered(value)
        if isinstance(fields.get("body"), dict):  # a file for OpenAI's batch API
            fields = _lowered(fields["body"])
        value = fields.get("messages") or fields.get("prompt")
        if value is None:
            raise ValueError('has neither "prompt" nor "messages"')
    if _is_conversation(value):
        turns = list(map(_turn, value))
        while turns and turns[-1]["role"] == "assistant":  # the answer is the server's to give
            turns.pop()
        value = turns
    elif not isinstance(value, str):
        raise ValueError("has a prompt that is not text")
    if not text_of(value).strip():
        raise ValueError("has an empty prompt")
    prompt: Prompt = value
    return prompt


def _is_conversation(value: Any) -> bool:
    turns = value if isinstance(value, list) else []
    return bool(turns) and all(
        isinstance(turn, dict) and "role" in _lowered(turn) for turn in turns
    )


def _turn(message: dict[str, Any]) -> dict[str, str]:
    fields = _lowered(message)
    role, content = fields["role"], fields.get("content")
    if isinstance(content, list) and all(isinstance(p, dict) and "text" in p for p in content):
        content = "\n".join(str(part["text"]) for part in content)
    if not isinstance(role, str) or not isinstance(content, str):
        raise ValueError("has a message that is not text")
    return {"role": role.strip().lower(), "content": content}


def _lowered(fields: dict[str, Any]) -> dict[str, Any]:
    return {key.strip().lower(): value for key, value in fields.items()}
