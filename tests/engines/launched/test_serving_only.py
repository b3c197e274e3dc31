"""The manual's example of an engine that only serves, on the real `llama-server`."""

import re
from pathlib import Path

import psutil

import energy
from energy.store.folder import read_manifest
from energy.sweep import choice

MANUAL = Path(__file__).parents[3] / "docs/developers/backends.md"


def test_the_manuals_example_is_measured_and_ended(llama_server, tiny_gguf, monkeypatch):
    example = {}
    exec(re.findall(r"```python\n(.*?)```", MANUAL.read_text("utf-8"), re.S)[-1], example)
    monkeypatch.setattr(choice, "find_engine", lambda _: example["PLAIN"])
    before = set(psutil.Process().children())
    short = {"batch": 2, "new_tokens": 4, "window": 0.05, "repeats": 1, "meter": "none"}
    options = {"engine": "plain", "engine_option": {"threads": 1}, "out": "run"}
    row = energy.run(model=tiny_gguf, **short, **options).iloc[0]
    assert (row.engine, row.model, row.new_tokens, row.errors) == ("plain/cpu", "tiny", 4, 0)
    assert read_manifest(Path("run")).facts["engine_version"] == example["PLAIN"].check()
    assert set(psutil.Process().children()) <= before
