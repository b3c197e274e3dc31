"""Telling a model's files on this machine from others that have the same name."""

import hashlib
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from energy.errors import EnergyError
from energy.specs.gguf_files import local_files

SAMPLES, SAMPLE_BYTES = 2048, 4096  # of each file: reading 40 GB would take a minute
_WEIGHTS = (".safetensors", ".bin", ".pt", ".pth", ".gguf", ".onnx", ".npz")


def files_digest(model: str) -> str | None:
    """Of a file with its other parts, or of a folder's weights and config. None for a hub name."""
    folder = Path(os.path.expanduser(model))  # noqa: PTH111 (never raises)
    with suppress(EnergyError, OSError, ValueError):
        if model and folder.is_dir():
            paths = [p for p in folder.iterdir() if p.suffix in _WEIGHTS or p.name == "config.json"]
        else:
            paths = local_files(model)
        samples = [_sampled(path.absolute(), path.stat().st_ctime_ns) for path in sorted(paths)]
        return hashlib.sha256(b"".join(samples)).hexdigest()[:16] if samples else None
    return None


@cache
def _sampled(path: Path, _changed_ns: int) -> bytes:
    size = path.stat().st_size
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb", buffering=0) as file:
        for start in range(0, size, max(size // SAMPLES, SAMPLE_BYTES)):
            file.seek(start)
            digest.update(file.read(SAMPLE_BYTES))
    return digest.digest()
