"""How a server wants to be asked."""

import secrets
from dataclasses import dataclass
from itertools import count
from typing import Any, Literal

COMPLETIONS, CHAT = "/completions", "/chat/completions"

Prompt = str | list[dict[str, str]]  # a text, or the messages of a conversation
CacheBypass = Literal["cache_salt", "cache_prompt", "tag"]
# Six digits, which tokenizers split alike whatever they are. The step visits them all. The start
# is not seeded, since a server's cache outlives a run.
_TAGS = (100_000 + n % 900_000 for n in count(secrets.randbelow(900_000), 556_231))


def tagged(text: str) -> str:
    """A cache matches from the start, so nothing after a new tag can."""
    return f"{next(_TAGS)}. {text}"


@dataclass(frozen=True)
class Dialect:
    model: str
    route: str
    ignore_eos: bool
    running_usage: bool = False  # it can give its token count with every chunk
    bypass: CacheBypass | None = None  # how prompts that repeat are kept from its prefix cache

    def body(self, prompt: Prompt, new_tokens: int) -> dict[str, Any]:
        # No `seed`: mlx_lm.server serves a request that has one alone.
        body = {"model": self.model, "max_tokens": new_tokens, "temperature": 0, "stream": True}
        running = {"continuous_usage_stats": True} if self.running_usage else {}
        body["stream_options"] = {"include_usage": True} | running
        if self.ignore_eos:
            body["ignore_eos"] = True
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        if self.bypass == "cache_salt":
            body["cache_salt"] = secrets.token_hex(16)
        elif self.bypass == "cache_prompt":
            body["cache_prompt"] = False
        elif self.bypass == "tag":
            messages = [messages[0] | {"content": tagged(messages[0]["content"])}, *messages[1:]]
        if self.route == CHAT:
            return body | {"messages": messages}
        return body | {"prompt": messages[0]["content"]}
