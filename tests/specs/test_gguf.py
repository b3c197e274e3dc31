"""A GGUF model's files, and its sizes, which are counted by hand here."""

import json
from functools import partial
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import gguf
import huggingface_hub
import pytest

from energy.errors import EnergyError
from energy.specs.gguf import open_gguf
from energy.specs.gguf_files import gguf_files, is_gguf
from fakes.gguf_model import write_tiny

ATTENTION, FEED_FORWARD, REST = 2 * 12_288, 2 * 3 * 64 * 128, 2 * 258 * 64 + 5 * 64
PARAMS = ATTENTION + FEED_FORWARD + REST
ON_HUB = [
    *("README.md", "m-q4_0.gguf", "m-Q4_0_4_4.gguf", "m-IQ4_XS.gguf", "m-BF16.gguf"),
    *("mmproj-F16.gguf", "Q8_0/m-Q8_0-00001-of-00002.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf"),
    *("m-UD-Q4_K_XL.gguf", "m-Q2_K.gguf", "other-Q2_K.gguf"),
]


def test_sizes_come_from_the_tensors(tiny_gguf):
    model = open_gguf(str(tiny_gguf))
    assert (model.params, model.active_params, model.weight_bytes) == (PARAMS, PARAMS, 4 * PARAMS)
    assert (model.name, model.precision, model.kv_values_per_token) == ("Tiny", "F32", 2 * 2 * 32)


def test_a_token_skips_the_other_experts():
    write_tiny("moe.gguf", fields={"expert_count": 4, "expert_used_count": 2})
    model, routers = open_gguf("moe.gguf"), 2 * 4 * 64
    assert model.params == PARAMS + routers + 3 * FEED_FORWARD
    assert model.active_params == PARAMS + routers + FEED_FORWARD


def test_the_file_not_its_name_gives_the_precision_and_a_blobs_name():
    model = write_tiny("sha256-" + "0" * 64)
    assert is_gguf(model) and open_gguf(model).name == "Tiny"
    assert open_gguf(write_tiny("m-Q4_0.gguf")).precision == "F32"


def test_any_part_names_a_split_model_and_all_are_needed():
    write_tiny("m.gguf", split_max_tensors=8)
    parts = sorted(Path().glob("m-*.gguf"))
    model = open_gguf(str(parts[1]))
    assert (len(parts), model.path.name, model.name, model.params) == (
        3,
        parts[0].name,
        "Tiny",
        PARAMS,
    )
    parts[0].rename("renamed.gguf")
    with pytest.raises(EnergyError, match=r"m-00001-of-00003\.gguf, a part .* is missing"):
        open_gguf(str(parts[1]))
    with pytest.raises(EnergyError, match="one of 3 parts"):
        open_gguf("renamed.gguf")


@pytest.mark.parametrize("kept", [4, 20, 200, 1500, 4000, 100_000, -1])
def test_a_truncated_file_is_refused(tiny_gguf, kept):
    Path("cut.gguf").write_bytes(tiny_gguf.read_bytes()[:kept])
    with pytest.raises(EnergyError, match=r"truncated.*Download"):
        open_gguf("cut.gguf")


def test_other_files_are_refused():
    Path("page.gguf").write_text("<html>")
    with pytest.raises(EnergyError, match="not a GGUF file"):
        open_gguf("page.gguf")
    writer = gguf.GGUFWriter("clip.gguf", "clip")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    with pytest.raises(EnergyError, match="no language model"):
        open_gguf("clip.gguf")


def test_only_gguf_models_are_claimed():
    Path("folder-GGUF").mkdir()
    assert all(map(is_gguf, ["a.GGUF", "org/m:Q4_0", "hf.co/org/m:q8_0", "org/m-GGUF"]))
    assert not any(map(is_gguf, ["org/m", "random:tiny", "folder-GGUF", "x" * 5000, "~nobody/m"]))


def test_the_roofline_takes_the_files_own_bytes(cli, tiny_gguf):
    done = cli("roofline", "--model", tiny_gguf, "--bandwidth", 100, "--format", "json")
    roofs = json.loads(done.stdout)
    assert roofs["max_tokens_per_s_batch1"] == pytest.approx(100e9 / (4 * PARAMS))
    assert (roofs["kv_bytes_per_token"], roofs["assumed"]) == (256, {})


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        listing = [{"type": "file", "path": name, "size": 1, "oid": "0"} for name in ON_HUB]
        body = json.dumps(listing) if "/tree/" in self.path else "x"
        self.send_response(200)
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("ETag", sha1(self.path.encode()).hexdigest())
        self.send_header("Content-Length", len(body))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body.encode())

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Points the real client at a stand-in. Gives the list of what it was asked."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.asked = []
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        api = huggingface_hub.HfApi(f"http://127.0.0.1:{server.server_port}", token=False)
        for name, call in {
            "list_repo_files": api.list_repo_files,
            "hf_hub_download": partial(api.hf_hub_download, cache_dir=tmp_path / "hub"),
            "scan_cache_dir": partial(huggingface_hub.scan_cache_dir, tmp_path / "hub"),
        }.items():
            monkeypatch.setattr(huggingface_hub, name, call)
        yield server.asked
        server.shutdown()


def test_only_the_named_quantisation_is_fetched_and_only_once(hub):
    wanted = {
        "Q4_0": ["m-q4_0.gguf"],
        "q8_0": ["m-Q8_0-00001-of-00002.gguf", "m-Q8_0-00002-of-00002.gguf"],
        "UD-Q4_K_XL": ["m-UD-Q4_K_XL.gguf"],
        "other-Q2_K": ["other-Q2_K.gguf"],
    }
    for _ in range(2):
        hub.clear()
        for quant, names in wanted.items():
            assert [path.name for path in gguf_files(f"org/m:{quant}")] == names
    assert not hub and len(list(Path("hub").rglob("*.gguf"))) == 5


def test_a_revision_is_fetched_and_then_found_by_its_name_or_commit(hub):
    (fetched,) = gguf_files("org/m:Q4_0@v1")
    assert hub and all("/v1" in asked for asked in hub)
    hub.clear()
    assert gguf_files("org/m:Q4_0@v1") == gguf_files(f"org/m:Q4_0@{'a' * 40}") == [fetched]
    assert not hub
    gguf_files("org/m:Q4_0")
    assert hub  # for main, which may be another


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("org/m:F16", "has no F16 file.*BF16, IQ4_XS, Q2_K"),
        ("org/m:Q4_XS", "has no Q4_XS file"),
        ("org/m", "needs a quantisation"),
        ("org/m:Q2_K", "has 2 Q2_K files.*m-Q2_K or other-Q2_K"),
    ],
)
def test_a_quantisation_is_never_guessed(hub, model, words):
    with pytest.raises(EnergyError, match=words):
        gguf_files(model)


@pytest.mark.parametrize(
    ("title", "name"),
    [
        ("Tiny Chat", "Tiny Chat"),
        ("/home/me/models/tiny-chat/", "tiny-chat"),
        ("C:\\Users\\me\\tiny-chat", "tiny-chat"),
        ("/home/me", "m"),
        (".", "m"),
        ("0123456789abcdef" * 3, "m"),
    ],
)
def test_one_model_has_one_name_in_every_quantisation_and_no_path(title, name):
    files = [write_tiny(f"m-{quant}.gguf", title=title) for quant in ("Q4_K_M", "f16")]
    assert [open_gguf(file).name for file in files] == [name, name]
