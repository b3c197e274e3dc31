"""Ollama's models by their names: a real Ollama, and stores that are laid out as it does."""

import hashlib
import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest

import energy
from energy.errors import EnergyError, NotHere, UsageError
from energy.settings.options import parse_options
from energy.specs.gguf import open_gguf
from energy.store.folder import read_manifest
from energy.sweep.apps import app_models, find_app_model
from energy.sweep.choice import resolve
from energy_backends.apps import ollama
from fakes.gguf_model import write_tiny
from fakes.openai_server import free_port

SHORT = ("--batch", 1, "--window", 0.1, "--repeats", 1, "--new-tokens", 4, "--out", "run")


@pytest.fixture(scope="module")
def real(program, tmp_path_factory):
    """Its tiny:vision has a tensor that llama.cpp refuses, as Ollama's own gemma3 has."""
    home = tmp_path_factory.mktemp("ollama")
    env = os.environ | {"HOME": str(home), "OLLAMA_NO_CLOUD": "1", "OLLAMA_NEW_ENGINE": "1"}
    env["OLLAMA_MODELS"] = str(home / "elsewhere")
    if not shutil.which("ollama"):
        pytest.skip("ollama is not on PATH")
    command = ["sh", "-c", "OLLAMA_HOST=127.0.0.1:{port} exec ollama serve"]
    with program(command, "/api/version", env) as url:
        env["OLLAMA_HOST"] = url
        for name, more in {"tiny:1b": {}, "tiny:vision": {"v.patch_embd.bias": (64,)}}.items():
            file = write_tiny(home / "m.gguf", more=more)
            (home / "Modelfile").write_text(f"FROM {file}\n")
            subprocess.run(
                ["ollama", "create", name], cwd=home, env=env, check=True, capture_output=True
            )
        yield url
        for name in ("tiny:1b", "tiny:vision"):  # or their runners outlive the server
            subprocess.run(["ollama", "stop", name], env=env, capture_output=True)


@pytest.fixture
def running(real, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", real)


@pytest.fixture
def without_llama_cpp(monkeypatch):
    monkeypatch.setenv("PATH", os.devnull)


@pytest.fixture
def store(tmp_path, monkeypatch, tiny_gguf):
    """Adds a model to a store whose server does not run. Gives its manifest."""
    root = tmp_path / "models"
    monkeypatch.setenv("OLLAMA_MODELS", str(root))

    def blob(data, kind):
        digest = hashlib.sha256(data).hexdigest()
        (root / "blobs").mkdir(parents=True, exist_ok=True)
        (root / "blobs" / f"sha256-{digest}").write_bytes(data)
        kind = f"application/vnd.ollama.image.{kind}"
        return {"mediaType": kind, "digest": f"sha256:{digest}", "size": len(data)}

    def add(place, layers=("model", "template"), **config):
        path = root / "manifests" / place
        path.parent.mkdir(parents=True, exist_ok=True)
        data = {kind: tiny_gguf.read_bytes() if kind == "model" else b"text" for kind in layers}
        manifest = {"config": blob(json.dumps(config).encode(), "config")}
        manifest["layers"] = [blob(data[kind], kind) for kind in layers]
        path.write_text(json.dumps(manifest))
        return path

    return add


def resolved(**options):
    return resolve(parse_options(options))[1]


@pytest.mark.slow
def test_a_real_ollamas_model_is_measured_by_its_file_wherever_the_server_keeps_it(
    running, llama_server, cli, tiny_gguf
):
    done = cli("run", "--model", "tiny:1b", *SHORT)
    assert "Measuring Ollama's tiny:1b by its file, on llama.cpp." in done.stderr
    [row] = energy.load("run").to_dict("records")
    assert (row["model"], row["engine"], row["workload"]) == ("tiny:1b", "llama.cpp/cpu", "decode")
    assert row["weight_bytes"] == open_gguf(str(tiny_gguf)).weight_bytes
    assert "elsewhere" not in Path("run/run.json").read_text()
    assert cli("run", "--resume", "run", "--repeats", 2).returncode == 0


@pytest.mark.slow
def test_without_llama_cpp_it_is_measured_through_the_server(running, without_llama_cpp, cli):
    done = cli("run", "--model", "tiny:1b", *SHORT)
    assert done.returncode == 0, done.stderr
    assert "llama-server is not on PATH. Measuring Ollama's tiny:1b through its" in done.stderr
    [row] = energy.load("run").to_dict("records")
    assert (row["engine"], row["workload"]) == ("ollama/server", "serve")
    assert pd.isna(row["precision"])  # this file states none, which Ollama calls "unknown"
    assert row["j_per_token"] > 0
    again = cli("run", "--model", "tiny:1b", *SHORT[:-2], "--resume", "run")
    assert "This run is complete" in again.stderr


@pytest.mark.slow
def test_a_file_that_llama_cpp_refuses_goes_through_the_server(running, llama_server, cli):
    named = cli("run", "--model", "tiny:vision", "--engine", "llama.cpp", *SHORT)
    assert named.returncode == 1 and "`--backend server`" in named.stderr
    done = cli("run", "--model", "tiny:vision", "--meter", "none", *SHORT)
    assert done.returncode == 0, done.stderr
    assert done.stderr.index("by its file") < done.stderr.index("through its running server")
    assert read_manifest(Path("run")).columns["engine"] == "ollama/server"


@pytest.mark.slow
def test_doctor_ends_with_a_command_that_works(running, llama_server, cli):
    report = cli("doctor").stdout
    assert "by its file, on llama.cpp" in report
    _, *words = shlex.split(report.splitlines()[-1])
    assert words == ["run", "--model", "tiny:1b"] and cli(*words, *SHORT).returncode == 0


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ("llama3.2:3b", "llama3.2:3b"),
        ("Llama3.2:3B", "llama3.2:3b"),
        ("llama3.2", "llama3.2:latest"),
        ("someone/tuned", "someone/tuned:latest"),
        ("hf.co/Qwen/Qwen3-GGUF:Q8_0", "hf.co/Qwen/Qwen3-GGUF:Q8_0"),
        ("Someone/Tuned", None),
        ("Qwen/Qwen3-GGUF:Q8_0", None),
        ("hf.co/Qwen/Qwen3-GGUF:Q4_0", None),
        ("gpt2", None),
        ("random:tiny", None),
    ],
)
def test_names_are_spelt_as_ollama_does_and_leave_the_hubs_alone(store, tiny_gguf, given, name):
    for place in ("library/llama3.2/3b", "library/llama3.2/latest", "someone/tuned/latest"):
        store(f"registry.ollama.ai/{place}")
    store("hf.co/Qwen/Qwen3-GGUF/Q8_0")
    found = find_app_model(given)
    assert (found and found.name) == name
    assert not found or found.file.read_bytes() == tiny_gguf.read_bytes()


@pytest.mark.parametrize("given", ["qwen3", "qwen3:4b", "qwen:8b"])
def test_a_model_that_is_not_there_is_never_replaced_or_fetched(store, given):
    store("registry.ollama.ai/library/qwen3/8b")
    with pytest.raises(
        NotHere, match=f"Give qwen3:8b, or fetch it first with `ollama pull {given}`"
    ):
        resolved(model=given)


@pytest.mark.parametrize(
    ("layers", "config", "cause"),
    [
        ((), {"remote_host": "https://ollama.com:443"}, "runs in Ollama's cloud"),
        (("model",), {"model_family": "nomic-bert"}, "makes embeddings"),
        (("model", "adapter"), {}, "not in a GGUF file.*ollama serve"),
    ],
)
def test_a_model_that_its_file_does_not_stand_for_is_refused(store, layers, config, cause):
    store("registry.ollama.ai/library/odd/1b", layers, **config)
    with pytest.raises(EnergyError, match=cause):
        resolved(model="odd:1b")


def test_roofline_sizes_a_model_by_its_name(store, cli, tiny_gguf):
    store("registry.ollama.ai/library/tiny/1b")
    asked = ("roofline", "--device", "B200", "--format", "json", "--model")
    by_name, by_file = (cli(*asked, model) for model in ("tiny:1b", tiny_gguf))
    assert by_name.returncode == 0 and by_name.stdout == by_file.stdout


def test_damaged_manifests_hide_no_other_model(store):
    sound = store("registry.ollama.ai/library/sound/1b")
    for number, text in enumerate(["", "[]", "{}", '{"layers": [1]}', '{"layers": 1}']):
        sound.with_name(str(number)).write_text(text)
    assert [model.name for model in app_models()] == ["sound:1b"]


@pytest.fixture
def served(store, mock, monkeypatch):
    """The server has another tiny:1b than the store that we can read."""
    store("registry.ollama.ai/library/tiny/1b")
    listed = {"name": "tiny:1b", "digest": "0" * 64, "details": {"quantization_level": "Q4_0"}}
    server = mock(pages={"/api/tags": {"models": [listed]}})
    monkeypatch.setenv("OLLAMA_HOST", f"0.0.0.0:{server.port}")
    return server


def test_a_stale_copy_on_disk_is_not_taken_for_the_servers_model(served):
    settings = resolved(model="tiny:1b")
    assert (settings.backend, settings.url, settings.precision) == ("server", served.url, "Q4_0")


def test_a_run_through_the_server_stops_adding_rounds_after_five_minutes(served):
    assert resolved(model="tiny:1b").max_time == 300
    assert resolved(model="tiny:1b", max_time=900).max_time == 900


@pytest.mark.parametrize(
    "named",
    [{"backend": "cpu"}, {"workload": "decode"}, {"device": "cuda:1"}, {"engine": "llama.cpp"}],
)
def test_what_the_user_names_never_turns_into_the_server(served, named):
    with pytest.raises(EnergyError, match="`--backend server`"):
        resolved(model="tiny:1b", **named)


def test_the_server_can_be_asked_for_only_while_it_runs(store, monkeypatch):
    store("registry.ollama.ai/library/tiny/1b")
    monkeypatch.setenv("OLLAMA_HOST", f":{free_port()}")
    with pytest.raises(UsageError, match="ollama serve"):
        resolved(model="tiny:1b", backend="server")


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("", "http://127.0.0.1:11434"),
        ("0.0.0.0", "http://127.0.0.1:11434"),
        ("[::]:7", "http://127.0.0.1:7"),
        ('":7"', "http://127.0.0.1:7"),
        ("localhost", "http://localhost:11434"),
        ("http://0.0.0.0:7", "http://127.0.0.1:7"),
        ("ollama.invalid:7", None),
        ("a b", None),
    ],
)
def test_ollama_host_is_read_as_ollama_does_but_only_for_this_machine(monkeypatch, host, url):
    monkeypatch.setenv("OLLAMA_HOST", host)
    address = ollama._address()
    assert (address and str(address.url)) == url
