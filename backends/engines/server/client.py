"""Asking an OpenAI-compatible server: its pages, and one streamed answer."""

import json
import math
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import aiohttp

from energy.errors import EnergyError

from ...address import NETWORK_ERRORS, Address, network_reason
from .dialect import CHAT, COMPLETIONS
from .request import SEE_LOG, BrokenOff, Failure, Request, TooLong, is_plain_token

KEY_VARIABLE = "ENERGY_API_KEY"  # OPENAI_API_KEY usually holds a key that no other server may see
MOST_THOUGHT = 1 << 17  # some servers do not count reasoning toward `max_tokens`
_WITHOUT_IGNORE_EOS = " If it cannot go past the end of a turn (`ignore_eos`), use --prompts."
_REMEDIES = {
    404: "Check --url and --model.",
    429: "Raise the server's rate limit, or lower --batch or --rate.",
    503: "Wait until it has loaded its model, or lower --batch or --rate.",
}


@dataclass
class Tally:
    """The most that our requests can have added to the server's counters."""

    new_tokens: float = 0
    prompt_tokens: float = 0
    broken_off: bool = False  # the server may still be working on one

    def add(self, request: Request) -> None:
        if request.counted is None:
            self.new_tokens += max(request.max_tokens, len(request.chunks_s))
            self.prompt_tokens, self.broken_off = math.inf, True
        else:
            self.new_tokens += max(request.new_tokens, request.counted)
            self.prompt_tokens += request.prompt_tokens


class Client:
    """It streams only while it is `connected`."""

    def __init__(self, address: Address, timeout_s: float) -> None:
        self._address, self.timeout_s = address, timeout_s
        self.tally = Tally()
        root = re.sub(r"(/chat)?/completions$|/models$", "", address.path)
        self._root = root if re.search(r"/v\d", root) else f"{root}/v1"
        self.named_route = next((r for r in (CHAT, COMPLETIONS) if address.path.endswith(r)), None)

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        async with aiohttp.ClientSession(
            # A connection for each request: an idle one holds one of llama-server's threads, and
            # any server may close it just as it is used again.
            connector=aiohttp.TCPConnector(limit=0, force_close=True),
            headers=self._address.headers,
            timeout=aiohttp.ClientTimeout(),  # a queued request is silent for any length of time
            cookie_jar=aiohttp.DummyCookieJar(),  # or a balancer could tie us to one replica
        ) as self._session:
            yield

    def models(self) -> list[dict[str, Any]]:
        """The models that the server lists; none if it has no such list."""
        try:
            listed = json.loads(self._page(f"{self._root}/models"))["data"]
            return [model for model in listed if isinstance(model["id"], str)]
        except Failure as failure:
            if failure.status not in (404, 405, 501):
                raise
        except (ValueError, KeyError, TypeError):
            pass
        return []

    def own_page(self, path: str) -> dict[str, Any]:
        """A page that this kind of server has beside OpenAI's; empty if it is not shown to us."""
        with suppress(EnergyError, ValueError, TypeError):
            return dict(json.loads(self.own_text(path)))
        return {}

    def own_text(self, path: str) -> str:
        return self._page(re.sub(r"/v\d.*", "", self._root) + path).decode(errors="replace")

    def stalled(self) -> EnergyError:
        return EnergyError(
            f"The server has stalled: it sent nothing for {self.timeout_s:g} s.",
            "See its log. If it is only slow, raise --timeout.",
        )

    async def stream(self, request: Request, route: str, body: dict[str, Any]) -> None:
        """Fill in the request as its answer arrives. Raises Failure unless the answer is whole."""
        request.backlog_s = perf_counter() - request.sent_s
        usage, parsed, rest, unread = None, False, b"", b""
        chunks_s, most_chunks = request.chunks_s, 2 * request.max_tokens + 16
        try:
            async with self._post(self._root + route, body) as response:
                while data := await response.content.readany():
                    now_s = perf_counter()
                    *lines, rest = (rest + data).split(b"\n")
                    for line in lines:
                        if not line.startswith(b"data:"):
                            continue
                        # Nearly every event is one more token, and parsing them all would be the
                        # client's largest cost.
                        if chunks_s and not request.finish_reason and is_plain_token(line):
                            chunks_s.append(now_s)
                            unread = line
                        elif (payload := line[5:].strip()) == b"[DONE]":
                            return request.count(usage, unread)
                        elif payload:
                            event, parsed = json.loads(payload.decode(errors="replace")), True
                            self._check(event, body)
                            if event.get("usage"):
                                usage, unread = event["usage"], b""
                            request.take(event, now_s)
                    if len(chunks_s) > most_chunks + request.reasoned * MOST_THOUGHT:
                        raise Failure("The server went on past `max_tokens`.", "Update it.")
            if not parsed:
                raise Failure(
                    "The server answered, but not with a stream of tokens.",
                    "Check that --url is an OpenAI-compatible API that can stream.",
                )
            if not request.finish_reason:
                raise _cut()
            request.count(usage, unread)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise Failure("The server's stream is not in OpenAI's format.") from None
        finally:
            self.tally.add(request)

    def _check(self, event: dict[str, Any], body: dict[str, Any]) -> None:
        if event.get("error") or event.get("object") == "error":
            remedy = SEE_LOG + (_WITHOUT_IGNORE_EOS if body.get("ignore_eos") else "")
            raise BrokenOff(f"The server broke off an answer: {self._words(event)}.", remedy)

    def _page(self, path: str) -> bytes:
        deadline_s = perf_counter() + self.timeout_s

        def check_time() -> None:
            if perf_counter() > deadline_s:
                raise TimeoutError

        try:
            status, page = self._address.fetch(path, timeout_s=self.timeout_s, watch=check_time)
        except TimeoutError:
            raise self.stalled() from None
        except NETWORK_ERRORS as error:
            raise _unreachable(error) from None
        if status != 200:
            raise self._refusal(status, page)
        return page

    @asynccontextmanager
    async def _post(self, path: str, body: dict[str, Any]) -> AsyncIterator[aiohttp.ClientResponse]:
        url, response = self._address.at(path), None
        try:
            # A redirect could lead to another machine than the one that is metered.
            async with self._session.post(url, json=body, allow_redirects=False) as response:
                if response.status != 200:
                    raise self._refusal(response.status, await response.content.read(1 << 14))
                read_small(response.connection and response.connection.transport)
                yield response
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            raise (_unreachable(error) if response is None else _cut()) from None

    def _refusal(self, status: int, body: bytes) -> Failure:
        if status in (401, 403):  # not quoted: such a message may show part of the key
            remedy = f"Set {KEY_VARIABLE} to its key. OPENAI_API_KEY is not read."
            if (self._address.authorization or "").startswith("Basic"):
                remedy = "Check the user and password in --url."
            what = "our key" if self._address.authorization else "us without a key"
            return Failure(f"The server refused {what} (status {status}).", remedy, status)
        if 300 <= status < 400:
            return Failure(f"The server redirects (status {status}).", "Give the final --url.")
        try:
            said = f": {self._words(json.loads(body))}"
        except (ValueError, AttributeError):
            said = ""
        cause = f"The server answered with status {status}{said}."
        if re.search(r"context|length|too long|max_model_len|max_total_tokens|max_seq_len", said):
            remedy = "Lower --prompt-tokens or --new-tokens, or give the server more context."
            return TooLong(cause, remedy, status)
        return Failure(cause, _REMEDIES.get(status, SEE_LOG), status)

    def _words(self, answer: dict[str, Any]) -> str:
        error = answer.get("error") or answer
        if isinstance(error, dict):
            error = error.get("message") or error.get("detail") or "no reason given"
        return self._address.quote(error)


def read_small(transport: Any) -> None:
    """asyncio reads each token into a new 256 KiB buffer, which glibc maps and unmaps each time."""
    if hasattr(transport, "max_size"):
        transport.max_size = 1 << 14


def _unreachable(error: Exception) -> Failure:
    return Failure(
        f"Cannot reach the server: {network_reason(error)}.",
        "Check that it is running, and that --url has its address and port.",
    )


def _cut() -> Failure:
    return Failure(
        "The server cut a stream before its end.",
        "See its log for a crash, and any proxy in front of it for a time limit.",
    )
