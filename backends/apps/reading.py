"""An app's own JSON, from a file or its server. What is missing or damaged reads as empty."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..address import NETWORK_ERRORS, Address

ANSWER_S = 3.0
_NO_GENERATOR = re.compile(r"embed|rerank|bert\b", re.IGNORECASE)


def read_json(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(path.read_bytes()))
    return {}


def ask(address: Address, path: str, body: Mapping[str, str] | None = None) -> dict[str, Any]:
    sent = json.dumps(body).encode() if body else None
    with suppress(*NETWORK_ERRORS, ValueError, TypeError):
        return dict(json.loads(address.fetch(address.path + path, sent, timeout_s=ANSWER_S)[1]))
    return {}


def entries(document: Mapping[str, Any], key: str) -> list[dict[str, Any]]:
    found = document.get(key)
    return [one for one in found if isinstance(one, dict)] if isinstance(found, list) else []


def refusal_for(name_and_family: str) -> str:
    return "makes embeddings, not tokens" if _NO_GENERATOR.search(name_and_family) else ""
