"""What may be stored of a value that can hold a path, a host, a serial number or a key."""

import hmac
import json
import os
import re
import secrets
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from platformdirs import user_config_path

from energy.specs.revisions import split_revision

WITHHELD = "(withheld)"
_PRIVATE_KEY = re.compile(
    r"(^|[.-])(keys?|token|secret|password|host|address|addr|ip|url|endpoint|rpc|hft)($|[.-])"
)
_PRIVATE_VALUE = re.compile(r"://|@|\d+(\.\d+){3}|GPU-[0-9a-f]{8}|[{\[,].*[/\\]|[/\\].*,")
_HOME = re.compile(r"(^|[/\\])(home|users)[/\\][^/\\]+$", re.IGNORECASE)
# Variables that hold a key, or say where things are, which differs between two starts of a job.
_PLACE = re.compile(
    r"_(KEY|TOKEN|SECRET|PASSWORD|HOST|IP|ADDR|PORT|URL|IFNAME|VISIBLE_DEVICES|CACHE|HOME|DIR|ROOT)$"
)
_HOME_OR_URL = re.compile(r"://|[/\\](home|users|root)[/\\]", re.IGNORECASE)
_ADDRESS_OR_PATH = re.compile(
    r"\w+://\S+|(?<![\w.])(~|[A-Za-z]:)?([/\\][^\s/\\'\"`]+){2,}|\b(\d+\.){3}\d+\b"
)
_MOST_NESTED = 100
_DIGEST = re.compile(r"digest:([0-9a-f]{6})-[0-9a-f]{12}")


def withheld(_: str) -> str:
    return WITHHELD


def model_name(model: str) -> str:
    """A hub name as it is; of a path, only the last part."""
    name, revision = split_revision(model)
    if revision and model_name(name) == name:  # a revision may hold slashes too
        return model
    path = Path(model.replace("\\", "/"))
    if path.is_dir():
        return path.resolve().name
    is_path = len(path.parts) > 2 or model.startswith(("/", "~", ".")) or path.exists()
    return path.name if is_path else model


def url(address: str) -> str:
    """Only a bare address of this machine: a key can stand in any other part."""
    from yarl import URL  # too slow an import for `energy --help`

    try:
        parts = URL(address)
    except ValueError:
        return WITHHELD
    local = parts.host in ("localhost", "127.0.0.1", "::1") and "@" not in address
    bare = parts.path.rstrip("/") in ("", "/v1") and not parts.query_string and not parts.fragment
    return address if local and bare else WITHHELD


def gpus(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name if name.isdigit() else WITHHELD for name in names)


def engine_options(pairs: tuple[str, ...]) -> tuple[str, ...]:
    split = (pair.split("=", 1) for pair in pairs)
    return tuple(f"{key}={_engine_value(key, text)}" for key, text in split)


def cut_engine_values(pairs: tuple[str, ...]) -> str:
    """Without their keys, since an engine has several spellings of one."""
    split = (pair.split("=", 1) for pair in pairs)
    return repr(sorted(tidy_json(text) for key, text in split if _engine_value(key, text) != text))


def real_path(path: str) -> str:
    """Links are kept: a program in a virtual environment finds its libraries from its own name."""
    return os.path.abspath(os.path.expanduser(path))  # noqa: PTH100, PTH111 (never raises)


def variables(pattern: str, environment: Mapping[str, str] = os.environ) -> dict[str, str]:
    """The environment variables with such names that may change how an engine works."""
    return {
        name: value if _engine_value(name, value) == value else digest(value)
        for name, value in sorted(environment.items())
        if re.match(pattern, name) and value and not _PLACE.search(name)
    }


def fact(value: Any) -> Any:
    """For a fact that goes into every row of a table."""
    return WITHHELD if isinstance(value, str) and _HOME_OR_URL.search(value) else value


def message(text: str, known: Iterable[str]) -> str:
    """Free text, less what is `known` to be private, and whatever looks like an address or path."""
    for secret in sorted(filter(None, known), key=len, reverse=True):
        alone = r"(?<!\w){}(?!\w)" if len(secret) < 8 else "{}"  # a short one occurs inside words
        text = re.sub(alone.format(re.escape(secret)), "...", text, flags=re.IGNORECASE)
    return _ADDRESS_OR_PATH.sub("...", text)


def tidy_json(text: str) -> str:
    """One spelling for equal JSON objects. Any other text stays as it is."""
    parsed = _parsed(text)
    return text if parsed is None else json.dumps(parsed, separators=(",", ":"), sort_keys=True)


def digest(text: str) -> str:
    """Equal for equal texts of one user. Without that user's key, no guess can be tested."""
    key = _user_key()
    owner, mark = (hmac.digest(key, part, "sha256").hex() for part in (b"", ascii(text).encode()))
    return f"digest:{owner[:6]}-{mark[:12]}"


def is_digest(text: object) -> bool:
    return bool(_DIGEST.fullmatch(str(text)))


def are_comparable(one: object, other: object) -> bool:
    """Two digests are, if one key made them. An earlier release's had no key."""
    first, second = (_DIGEST.fullmatch(str(text)) for text in (one, other))
    return bool(first and second and first[1] == second[1])


def _user_key() -> bytes:
    path = user_config_path("energy-per-token", appauthor=False) / "digest.key"
    with suppress(OSError):
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as draft:
                draft.write(secrets.token_hex().encode())
                os.link(draft.name, path)  # of jobs that start together, the first one wins
    with suppress(OSError):
        return path.read_bytes()
    return secrets.token_bytes()  # with nowhere to keep one, no two digests compare


def _engine_value(key: str, text: str) -> str:
    if (parsed := _parsed(text)) is None:
        return str(_public(key, text))
    public = _public(key, parsed)
    if public == parsed:
        return text
    return WITHHELD if public == WITHHELD else tidy_json(json.dumps(public))


def _parsed(text: str) -> dict[str, Any] | list[Any] | None:
    with suppress(ValueError):
        parsed = json.loads(text) if text.count("[") + text.count("{") < _MOST_NESTED else None
        return parsed if isinstance(parsed, dict | list) else None
    return None


def _public(key: str, value: Any) -> Any:
    """Of a JSON value, only the private leaves are withheld."""
    if _is_private(key):
        return WITHHELD
    if isinstance(value, dict):
        return {_public("", name): _public(name, item) for name, item in value.items()}
    if isinstance(value, list):
        return [_public(key, item) for item in value]
    if not isinstance(value, str) or not value:
        return value
    path = value.rstrip("/\\")
    if _PRIVATE_VALUE.search(value) or _HOME.search(path):
        return WITHHELD
    return re.split(r"[/\\]", path)[-1] or WITHHELD


def _is_private(key: str) -> bool:
    return bool(_PRIVATE_KEY.search(key.lower().replace("_", "-")))
