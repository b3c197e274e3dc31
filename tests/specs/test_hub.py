"""The real huggingface_hub client against a stand-in hub, so that its own errors are raised."""

import errno
import json
from functools import partial
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from types import SimpleNamespace

import huggingface_hub
import pytest

from energy.errors import EnergyError
from energy.settings import Settings
from energy.specs.hub_errors import fetching
from energy_backends import catalog
from energy_backends.engines import hub
from energy_backends.engines.launched.vllm.kind import VLLM

COMMIT = "a" * 40
FILE_PATH = "/{repo_id}/resolve/{revision}/{filename}"
SMALL_FILES = {"config.json", "tokenizer.json"}
REPOSITORIES = {
    "both": {*SMALL_FILES, "model.safetensors", "pytorch_model.bin", "model.onnx", "code.py"},
    "older": {*SMALL_FILES, "pytorch_model.bin"},
    "gguf": {"model.gguf"},
    "large": {"model-1.safetensors", "model-2.safetensors", "pytorch_model.bin"},
}
SIZES = {"model-1.safetensors": 3_000_000_000, "model-2.safetensors": 87_000_000}
REFUSALS = {"gated": (403, "GatedRepo"), "absent": (404, "RepoNotFound"), "proxied": (403, "")}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        name, file = path.split("/org/")[1].split("/")[0], path.rpartition("/")[2]
        files = REPOSITORIES.get(name, ())
        status, code, body = 200, "", "x"
        if name in REFUSALS:
            status, code = REFUSALS[name]
        elif "/nowhere" in path:
            status, code = 404, "RevisionNotFound"
        elif "/tree/" in path:
            body = json.dumps(
                [{"type": "file", "path": f, "size": 1, "oid": _tag(f)} for f in files]
            )
        elif path.startswith("/api/"):
            siblings = [{"rfilename": f} for f in files]
            body = json.dumps({"id": f"org/{name}", "sha": COMMIT, "siblings": siblings})
        elif file not in files:
            status, code = 404, "EntryNotFound"
        self.send_response(status)
        headers = {"X-Error-Code": code, "X-Repo-Commit": COMMIT, "ETag": _tag(file)}
        for header in (headers | {"Content-Length": SIZES.get(file, len(body))}).items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body.encode())

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def _tag(file):
    return sha1(file.encode()).hexdigest()


@pytest.fixture
def client(monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        where = {"endpoint": f"http://127.0.0.1:{server.server_port}", "cache_dir": "cache"}
        where["token"] = False
        for name, value in {
            "ENDPOINT": where["endpoint"],
            "HUGGINGFACE_CO_URL_TEMPLATE": where["endpoint"] + FILE_PATH,
            "HF_HUB_CACHE": "cache",
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }.items():
            monkeypatch.setattr(huggingface_hub.constants, name, value)
        monkeypatch.setattr(huggingface_hub, "model_info", huggingface_hub.HfApi().model_info)
        monkeypatch.setattr(hub, "snapshot_download", partial(hub.snapshot_download, **where))
        yield partial(huggingface_hub.hf_hub_download, **where)
        server.shutdown()


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        ("org/gated", {}, "is gated"),
        ("org/absent", {}, "has no model org/absent"),
        ("org/proxied", {}, "has no model org/proxied"),
        ("org/gguf", {}, "has no file config.json"),
        ("org/both", {"revision": "nowhere"}, "no such revision"),
        ("org/two words", {}, "neither a folder nor a hub name"),
        ("org/both", {"local_files_only": True}, "is not downloaded"),
    ],
)
def test_the_hubs_refusals_are_explained(client, model, options, cause, wrapped):
    with pytest.raises(EnergyError, match=cause), fetching(model):
        try:
            client(model, "config.json", **options)
        except Exception as error:
            if wrapped:
                raise OSError("as transformers words it") from error
            raise


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), "disk has no room"),
        (MemoryError(), "does not fit in memory"),
        (ModuleNotFoundError("No module named 'bitsandbytes'"), "bitsandbytes.*Install"),
        (ValueError("bad header"), "bad header. Check the model's files"),
    ],
)
def test_local_failures_are_explained(error, message):
    with pytest.raises(EnergyError, match=message), fetching("org/model"):
        raise error


@pytest.mark.parametrize(
    ("model", "trusted", "expected"),
    [
        ("org/both", False, {"model.safetensors"}),
        ("org/both", True, {"model.safetensors", "code.py"}),
        ("org/older", False, {"pytorch_model.bin"}),
    ],
)
def test_fetch_takes_one_copy_of_the_weights(client, model, trusted, expected):
    hub.fetch(Settings(model=model, trust_remote_code=trusted))
    assert {path.name for path in Path("cache").glob("*/snapshots/*/*")} == SMALL_FILES | expected


@pytest.mark.parametrize(
    ("fetch", "model", "options", "refs"),
    [
        (hub.fetch, "org/both@v1", (), {"both/v1"}),
        (VLLM.fetch, "org/both@v1", (), {"both/v1"}),
        (VLLM.fetch, "org/both", ("revision=v1",), {"both/v1"}),
        (VLLM.fetch, "org/both", ("code-revision=v2",), {"both/main", "both/v2"}),
        (VLLM.fetch, "org/both", ("tokenizer=org/older",), {"both/main", "older/main"}),
        (VLLM.fetch, "org/both@v1", ("tokenizer-revision=v2",), {"both/v1", "both/v2"}),
    ],
)
def test_fetch_takes_the_revisions_that_will_be_loaded(client, fetch, model, options, refs):
    fetch(Settings(model=model, engine_option=options))
    cached = Path("cache").glob("*/refs/*")
    assert {f"{ref.parts[1].split('--')[-1]}/{ref.name}" for ref in cached} == refs


@pytest.mark.parametrize(
    ("model", "cause"), [("org/gguf", "has no weights"), ("org/gated", "gated")]
)
def test_fetch_refuses_what_could_not_be_loaded_later(client, model, cause):
    with pytest.raises(EnergyError, match=cause):
        hub.fetch(Settings(model=model))


@pytest.mark.parametrize("model", [None, "random:tiny", "folder"])
def test_folders_and_shapes_need_no_fetching(client, model):
    Path("folder").mkdir()
    Path("folder/config.json").write_text("{}")
    hub.fetch(Settings(model=model))
    assert not Path("cache").exists()


def test_a_download_is_announced_with_the_size_of_what_the_cache_lacks(client, caplog):
    snapshot = Path("cache/models--org--large/snapshots", COMMIT)
    snapshot.mkdir(parents=True)
    for file in SIZES:
        hub.announce("org/large@v1")
        (snapshot / file).touch()
    hub.announce("org/large@v1")
    assert caplog.messages == [
        f"Downloading org/large@v1 ({size}) from Hugging Face to cache."
        for size in ("3.09 GB", "87.0 MB")
    ]


@pytest.mark.parametrize("model", ["org/gated", "org/absent", "org/gguf", "random:tiny"])
def test_nothing_is_announced_that_will_not_be_downloaded(client, caplog, model):
    hub.announce(model)
    assert caplog.messages == []


@pytest.mark.parametrize("backend", [catalog.CPU, catalog.CUDA, catalog.ROCM, catalog.APPLE])
def test_an_engine_announces_its_download_before_it_loads(client, caplog, monkeypatch, backend):
    engines = SimpleNamespace(TorchEngine=id, MlxEngine=id, announce=hub.announce)
    monkeypatch.setattr(catalog, "import_module", lambda *_: engines)
    backend.engine(Settings(model="org/large"))
    assert "Downloading org/large (3.09 GB)" in caplog.text
