"""Ollama's models: a manifest for each name, which points to a GGUF file without a suffix."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from energy.backend import AppModel
from energy.errors import UsageError

from ..address import Address
from .reading import ask, entries, read_json, refusal_for

PORT = 11434
# The user's own, and those of the Linux service as its makers and the distributions install it.
STORES = (
    "~/.ollama/models",
    "/usr/share/ollama/.ollama/models",
    "/var/lib/ollama/.ollama/models",
    "/var/lib/ollama",
    "/var/snap/ollama/common/models",
)
_LAYER = "application/vnd.ollama.image."


@dataclass(frozen=True)
class _Manifest:
    name: str
    digest: str  # by which the server lists it
    file: Path | None
    config: dict[str, Any]
    size_bytes: int


def models() -> list[AppModel]:
    """Those of the running server, as `ollama list` shows them; without one, those on disk."""
    own = os.environ.get("OLLAMA_MODELS")
    stores = [Path(os.path.expanduser(place)) for place in ([own] if own else STORES)]  # noqa: PTH111
    in_use = os.environ.get("OLLAMA_HOST") or shutil.which("ollama")
    server = _address() if in_use or any(map(os.path.exists, stores)) else None
    page = ask(server, "/api/tags") if server else {}
    on_disk = _manifests(stores)
    if not server or "models" not in page:
        by_name = {manifest.name: manifest for manifest in reversed(on_disk)}
        return [_model(name, by_name[name], {}, None) for name in sorted(by_name)]

    listed = {str(entry.get("name")): entry for entry in entries(page, "models")}
    by_digest = {manifest.digest: manifest for manifest in on_disk}
    local = (name for name, entry in listed.items() if not entry.get("remote_host"))
    if elsewhere := next((n for n in local if listed[n].get("digest") not in by_digest), None):
        by_digest |= {one.digest: one for one in _manifests(_store_of(server, elsewhere))}
    return [
        _model(name, by_digest.get(str(entry.get("digest"))), entry, str(server.url))
        for name, entry in sorted(listed.items())
    ]


def _model(name: str, found: _Manifest | None, listed: dict[str, Any], url: str | None) -> AppModel:
    details = listed.get("details")
    told = (found.config if found else {}) | listed | (details if isinstance(details, dict) else {})
    family = told.get("family") or told.get("model_family")
    precision = told.get("quantization_level") or told.get("file_type")
    in_cloud = "runs in Ollama's cloud, where no meter of yours sees it"
    return AppModel(
        app="Ollama",
        name=name,
        aliases=(name.removesuffix(":latest"),),
        file=found.file if found else None,
        url=url,
        how_to_serve="Start Ollama, as with `OLLAMA_NUM_PARALLEL=8 ollama serve`",
        size_bytes=found.size_bytes if found else int(listed.get("size") or 0),
        precision=None if precision in (None, "", "unknown") else str(precision),
        refusal=in_cloud if told.get("remote_host") else refusal_for(f"{name} {family}"),
    )


def _address() -> Address | None:
    """By OLLAMA_HOST, which may lack the host or the port. None if that is another machine."""
    text = os.environ.get("OLLAMA_HOST", "").strip("\"' ")
    host = re.sub(r"^(\w+://)?(0\.0\.0\.0|\[::\])?(?=:\d|/|$)", r"\g<1>127.0.0.1", text, count=1)
    with suppress(UsageError):
        address = Address.parse(host, "OLLAMA_HOST", "")
        if "://" not in host and not address.url.explicit_port:
            address = Address(address.url.with_port(PORT))
        return None if address.is_remote() else address
    return None


def _store_of(server: Address, name: str) -> list[Path]:
    """The server's own settings may name another folder than ours do."""
    modelfile = str(ask(server, "/api/show", {"model": name}).get("modelfile"))
    return list(map(Path, re.findall(r"^FROM (.+)[/\\]blobs[/\\]sha256", modelfile, re.M)[:1]))


def _manifests(stores: Iterable[Path]) -> list[_Manifest]:
    found = []
    for store in stores:
        with suppress(OSError):
            for path in sorted(store.glob("manifests/*/*/*/[!.]*")):
                with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
                    found.append(_manifest(store, path))
    return found


def _manifest(store: Path, path: Path) -> _Manifest:
    def blob(layer: dict[str, str]) -> Path:
        return store.absolute() / "blobs" / re.sub(r"\W", "-", layer["digest"])

    manifest = json.loads(data := path.read_bytes())
    layers = manifest["layers"] or []
    weights = [one for one in layers if one["mediaType"] in (f"{_LAYER}model", f"{_LAYER}adapter")]
    # With an adapter, the file alone is another model.
    file = blob(weights[0]) if len(weights) == 1 else None
    *place, tag = path.parts[-4:]
    return _Manifest(
        name=re.sub(r"^registry\.ollama\.ai/(library/)?", "", f"{'/'.join(place)}:{tag}"),
        digest=hashlib.sha256(data).hexdigest(),
        file=file if file and os.access(file, os.R_OK) else None,
        config=read_json(blob(manifest["config"])),
        size_bytes=sum(int(layer["size"]) for layer in layers),
    )
