"""What became of one request: when its tokens came, and how many there were."""

import json
import math
from array import array
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from energy.errors import EnergyError

SEE_LOG = "See the server's log."
_REASONING_FIELDS = ("reasoning_content", "reasoning")
_TEXT_FIELDS = ("content", "tool_calls", *_REASONING_FIELDS)
_MARKS = 4  # chunks that may hold no token, such as the one that closes the reasoning
_LEEWAY = 1.05  # a speculative step may overshoot


class Failure(EnergyError):
    """One request failed. Others may not."""

    def __init__(self, cause: str, remedy: str = SEE_LOG, status: int | None = None) -> None:
        super().__init__(cause, remedy)
        self.status = status


class TooLong(Failure):
    """The request does not fit the server's context."""


class BrokenOff(Failure):
    """The server sent an error in place of the rest of an answer."""


@dataclass(eq=False)
class Request:
    """Its times are on the `perf_counter` clock."""

    sent_s: float
    chunks_s: "array[float]" = field(default_factory=lambda: array("d"))  # those with tokens
    ended_s: float = math.inf
    backlog_s: float = 0.0  # how long it waited for its turn in the client's event loop
    max_tokens: int = 0
    prompt_tokens: int = 0
    counted: int | None = None  # the new tokens by the server's `usage`, once the answer is whole
    new_tokens: int = 0  # the same, unless `max_tokens` and the chunks agree on another number
    first_tokens: int = 0  # up to the first chunk; 0 if the server does not say
    reasoned: bool = False  # it streamed its reasoning
    finish_reason: str = ""
    fingerprint: str = ""
    failure: Failure | None = None

    @property
    def heard_s(self) -> float:
        return self.chunks_s[-1] if self.chunks_s else self.sent_s

    @property
    def streamed(self) -> bool:
        """Did the tokens arrive over time, as against in one piece?"""
        return bool(self.chunks_s) and self.chunks_s[-1] > self.chunks_s[0]

    def take(self, event: dict[str, Any], now_s: float) -> None:
        self.fingerprint = str(event.get("system_fingerprint") or self.fingerprint)
        if self.finish_reason or not event.get("choices"):
            return
        choice = event["choices"][0]
        delta, self.finish_reason = choice.get("delta") or {}, choice.get("finish_reason") or ""
        if self.finish_reason in ("abort", "error"):
            raise Failure("The server aborted an answer.")
        if self.chunks_s and not self.finish_reason:  # even without text: a special token has none
            self.chunks_s.append(now_s)
        elif holds_text(choice):
            if not self.chunks_s:
                self.first_tokens = int((event.get("usage") or {}).get("completion_tokens") or 0)
                self.reasoned = any(map(delta.get, _REASONING_FIELDS))
            self.chunks_s.append(now_s)

    def count(self, usage: Any, unread: bytes) -> None:
        """`unread` is the last event that was taken for a plain token, if none since had counts."""
        if unread:
            usage = json.loads(unread[5:].decode(errors="replace")).get("usage") or usage
        counts: list[Any] = [(usage or {}).get(f"{n}_tokens") for n in ("prompt", "completion")]
        if not all(isinstance(count, int) and count >= 0 for count in counts):
            raise Failure(
                "The server gave no token counts (`usage`), and a chunk is not a token.",
                "Update it to a version that honours `stream_options.include_usage`.",
            )
        prompt, completion = counts
        self.prompt_tokens, self.counted = prompt, generated_tokens(usage, len(self.chunks_s))
        self.new_tokens = self._checked(self.counted, completion, bool(_thought(usage)))
        if not self.chunks_s:  # the answer had no text
            self.chunks_s.append(perf_counter())

    def _checked(self, counted: int, completion: int, thought: bool) -> int:
        """A chunk holds a token at least, and only reasoning may go past `max_tokens`."""
        chunks, most = len(self.chunks_s), self.max_tokens
        one_each = self.finish_reason == "length" and most <= chunks <= most + _MARKS
        if one_each and (self.reasoned or not thought):
            return counted if most <= counted <= chunks else most
        if chunks and not counted:
            raise Failure("The server sent text, but counted no tokens in it.", "Update it.")
        if self.reasoned and chunks > counted + _MARKS:
            raise Failure(
                "The server streams reasoning that it leaves out of its token counts.",
                "Update it, or switch the model's reasoning off.",
            )
        too_many = completion > _LEEWAY * most + _MARKS and not (thought or self.reasoned)
        if too_many or chunks > _LEEWAY * counted + _MARKS:
            raise self.miscount()
        return counted

    def miscount(self) -> Failure:
        return Failure(
            f"The server's `usage` counts {self.counted:,} tokens in an answer of "
            f"{len(self.chunks_s):,} chunks, where `max_tokens` was {self.max_tokens:,}.",
            "Update it, or any proxy in front of it.",
        )


def generated_tokens(usage: dict[str, Any], chunks: int) -> int:
    """OpenAI counts reasoning within `completion_tokens`. Others count it beside them, or only in
    the total. Some add the cached prompt tokens to that total.
    """
    completion, thought = usage["completion_tokens"], _thought(usage)
    beside = thought if thought > completion or chunks > completion + _MARKS else 0
    in_total = (usage.get("total_tokens") or 0) - usage["prompt_tokens"]
    if in_total - completion == (usage.get("prompt_tokens_details") or {}).get("cached_tokens"):
        in_total = 0
    return int(max(completion + beside, in_total))


def _thought(usage: dict[str, Any]) -> int:
    return (usage.get("completion_tokens_details") or usage).get("reasoning_tokens") or 0


def holds_text(choice: dict[str, Any]) -> bool:
    return bool(choice.get("text")) or any(map((choice.get("delta") or {}).get, _TEXT_FIELDS))


def is_plain_token(line: bytes) -> bool:
    return b'"finish_reason":null' in line or b'"finish_reason": null' in line
