"""LM Studio's models: PUBLISHER/REPOSITORY folders, known by names that follow from those."""

import os
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from yarl import URL

from energy.backend import AppModel
from energy.machine import read_value
from energy.specs.gguf_files import models_among, quant_of

from ..address import Address
from .reading import ask, entries, read_json, refusal_for

PORT = 1234
HOMES = ("~/.lmstudio", "~/.cache/lm-studio")
POINTER = "~/.lmstudio-home-pointer"
_FORMAT = re.compile(r"[-_.]gguf$|(-mlx)?(-\d+bit|-bf16)?$")


@dataclass(frozen=True)
class _Variant:
    """One quantisation of a model."""

    repository: str
    quant: str
    files: list[Path]


def models() -> list[AppModel]:
    places = (read_value(os.path.expanduser(POINTER)).strip(), *HOMES)  # noqa: PTH111
    homes = (Path(os.path.expanduser(place)) for place in places if place)  # noqa: PTH111
    if not (home := next(filter(os.path.isdir, homes), None)):
        return []
    root = Path(str(read_json(home / "settings.json").get("downloadsFolder") or home / "models"))
    port = read_json(home / ".internal/http-server-config.json").get("port")
    server = Address(URL(f"http://127.0.0.1:{port if port in range(1, 1 << 16) else PORT}"))
    served = {entry.get("id") for entry in entries(ask(server, "/v1/models"), "data")}

    in_catalog = _catalog_names(home)
    keyed = [
        (in_catalog.get(one.repository.lower()) or _key(one.repository), one)
        for one in _variants(root)
    ]
    variants, found = Counter(key for key, _ in keyed), []
    for key, one in keyed:
        publisher = one.repository.partition("/")[0].lower()
        whole, own = f"{key}@{one.quant.lower()}", f"{publisher}/{key.rpartition('/')[2]}"
        # The bare key stands for whichever variant LM Studio prefers, so it names only a sole one.
        names = [key, own, whole] if variants[key] == 1 else [whole, f"{own}@{one.quant.lower()}"]
        name = next((name for name in names if name in served), names[0])
        file = one.files[0] if one.files[0].suffix.lower() == ".gguf" else None
        paths = (one.repository, file.relative_to(root).as_posix()) if file else ()
        found.append(
            AppModel(
                app="LM Studio",
                name=name,
                aliases=(key, own, *names, *paths),
                file=file,
                url=str(server.url) if name in served else None,
                how_to_serve="Load the model in LM Studio, and run `lms server start`",
                size_bytes=sum(path.stat().st_size for path in one.files),
                precision=None if one.quant == "mlx" else one.quant,
                refusal=refusal_for(key),
                folder=root / one.repository,
            )
        )
    return found


def _key(repository: str) -> str:
    return _FORMAT.sub("", repository.partition("/")[2].lower(), count=1)


def _catalog_names(home: Path) -> dict[str, str]:
    """By repository. A model from LM Studio's own catalogue has a name such as qwen/qwen3-8b."""
    return {
        f"{source.get('user')}/{source.get('repo')}".lower(): "/".join(path.parts[-3:-1])
        for path in sorted(home.glob("hub/models/*/*/manifest.json"), reverse=True)
        for dependency in entries(read_json(path), "dependencies")
        for source in entries(dependency, "sources")
    }


def _variants(root: Path) -> list[_Variant]:
    """Those whose download has ended."""
    found = []
    for folder in sorted(root.glob("[!.]*/[!.]*/")):
        repository = folder.relative_to(root).as_posix()
        with suppress(OSError):
            for stem, parts in sorted(models_among(os.listdir(folder)).items()):  # noqa: PTH208
                found.append(_Variant(repository, quant_of(stem), [folder / p for p in parts]))
            if weights := sorted(folder.glob("*.safetensors")):
                bits = re.search(r"(\d+bit|bf16)$", folder.name.lower())
                found.append(_Variant(repository, bits[1] if bits else "mlx", weights))
    return [variant for variant in found if all(map(os.path.isfile, variant.files))]
