"""From what a user calls a GGUF model to its files: a file or a part, a folder, REPO:QUANT."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from energy.errors import EnergyError, NotHere, UsageError
from energy.specs.downloads import announce_download
from energy.specs.hub_errors import fetching
from energy.specs.revisions import hub_revision, split_revision, with_revision
from energy.words import listed

MAGIC = b"GGUF"
_ON_HUB = re.compile(r"(?:(?:https://)?(?:hf|huggingface)\.co/)?(\w[\w.-]*/[\w.-]+)(?::([\w.-]+))?")
_PART = re.compile(r"-(\d{5})-of-(\d{5})(?=\.gguf$)")
_QUANT = re.compile(r"(?<![^-._/])((?:UD-)?[IT]?Q\d\w*|B?FP?\d\d|[MN][XV]FP4\w*)$", re.IGNORECASE)
_EXAMPLE = "Give a GGUF file, or REPO:QUANT as in Qwen/Qwen2.5-1.5B-Instruct-GGUF:Q4_0."


def is_gguf(model: str) -> bool:
    """By its name, or else by its first bytes: Ollama's files have no suffix."""
    model = split_revision(model)[0]
    if model.lower().endswith(".gguf"):
        return True
    with suppress(OSError, ValueError):
        if (path := _path(model)).exists():
            return has_magic(path) if path.is_file() else bool(_in_folder(path))
    named = _ON_HUB.fullmatch(model)
    return bool(named and (named[2] or named[1].lower().endswith("-gguf")))


def has_magic(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def hub_name(model: str) -> tuple[str, str] | None:
    """The repository and the quantisation, which may be empty; None for a path."""
    model = hub_revision(model)[0]
    named = _ON_HUB.fullmatch(model)
    if not named or model.lower().endswith(".gguf") or os.path.lexists(model):
        return None
    return named[1], named[2] or ""


def local_files(model: str) -> list[Path]:
    """Every part of a model on this machine, in order, as absolute paths."""
    path = _path(model)
    if inside := _in_folder(path):
        if len(inside) > 1:
            cause = f"{model} holds {len(inside)} GGUF models."
            raise UsageError(cause, f"Add the file to the path: {listed(inside, 'or')}.")
        path /= inside[0]
    if not os.path.isfile(path):  # noqa: PTH113 (never raises)
        what = "is not a file" if os.path.lexists(path) else "does not exist"
        raise NotHere(f"{model} {what}.", _EXAMPLE)
    parts = [path.with_name(name) for name in _parts_of(path.name)]
    if missing := next((part for part in parts if not part.is_file()), None):
        raise EnergyError(
            f"{missing.name}, a part of this model, is missing.", "Put all parts in one folder."
        )
    return parts


def gguf_files(model: str) -> list[Path]:
    """As `local_files`, downloading a model of the hub unless it is in the hub's cache."""
    if not (named := hub_name(model)):
        return local_files(model)
    (repo, quant), revision = named, split_revision(model)[1]
    with fetching(with_revision(repo, revision)):
        return _cached(repo, quant, revision or "main") or _downloaded(repo, quant, revision)


def stem_of(file: str) -> str:
    return re.sub(r"\.gguf$", "", _PART.sub("", file), flags=re.IGNORECASE)


def without_quant(stem: str) -> str:
    return _QUANT.sub("", stem).rstrip("-._") or stem


def _path(model: str) -> Path:
    """Links are kept: the parts of a split file find each other by name."""
    return Path(os.path.expanduser(model)).absolute()  # noqa: PTH111 (never raises)


def _in_folder(path: Path) -> list[str]:
    """The first part of each model, unless the folder has weights for another engine too."""
    with suppress(OSError, ValueError):
        names = [file.name for file in path.iterdir()]
        if not any(name.endswith((".safetensors", ".bin")) for name in names):
            return sorted(parts[0] for parts in models_among(names).values())
    return []


def _parts_of(file: str) -> list[str]:
    if not (part := _PART.search(file)):
        return [file]
    return [_PART.sub(f"-{n + 1:05}-of-{part[2]}", file) for n in range(int(part[2]))] or [file]


def models_among(files: Iterable[str]) -> dict[str, list[str]]:
    """The parts of each model, by its stem. One file is preferred to the same model in parts."""
    # macOS leaves a ._ file beside each on a disk of another system.
    weights = (f for f in files if re.fullmatch(r"(?!\._|.*mmproj).*\.gguf", f, re.IGNORECASE))
    return {stem_of(file): _parts_of(file) for file in sorted(weights, key=len, reverse=True)}


def quant_of(stem: str) -> str:
    return found[1] if (found := _QUANT.search(stem)) else stem.rpartition("/")[2]


def _matching(models: Iterable[str], quant: str) -> list[str]:
    """QUANT is a file's quantisation or, where two files share that, the end of its name."""
    exact = [stem for stem in models if quant_of(stem).lower() == quant.lower()]
    ending = re.compile(rf"(?<![^-./]){re.escape(quant)}$", re.IGNORECASE)
    return (exact or list(filter(ending.search, models))) if quant else []


def _cached(repo: str, quant: str, revision: str) -> list[Path]:
    from huggingface_hub import CacheNotFound, scan_cache_dir  # slow to import

    with suppress(CacheNotFound):
        repos = (r for r in scan_cache_dir().repos if (r.repo_type, r.repo_id) == ("model", repo))
        for cached in (one for found in repos for one in found.revisions):
            if revision in (cached.commit_hash, *cached.refs):
                folder = cached.snapshot_path
                models = models_among(f.relative_to(folder).as_posix() for f in folder.rglob("*"))
                match _matching(models, quant):
                    case [stem] if quant_of(stem).lower() in quant.lower():
                        parts = [folder / name for name in models[stem]]
                        return parts if all(part.is_file() for part in parts) else []
    return []


def _downloaded(repo: str, quant: str, revision: str | None) -> list[Path]:
    from huggingface_hub import hf_hub_download, list_repo_files

    models = models_among(list_repo_files(repo, revision=revision))
    if not models:
        raise UsageError(f"{repo} has no GGUF file.", _EXAMPLE)
    match _matching(models, quant):
        case [stem]:
            announce_download(with_revision(repo, revision), models[stem])
            paths = (hf_hub_download(repo, name, revision=revision) for name in models[stem])
            return [Path(path).absolute() for path in paths]
        case []:
            cause = f"has no {quant} file" if quant else "needs a quantisation"
            choices = {quant_of(stem) for stem in models}
        case several:
            cause = f"has {len(several)} {quant} files"
            choices = {stem.rpartition("/")[2] for stem in several}
    raise UsageError(f"{repo} {cause}.", f"Write {repo}: and then {listed(sorted(choices), 'or')}.")
