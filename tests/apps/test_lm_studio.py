"""LM Studio's models by their names and folders, laid out as its documentation describes."""

import json
import os
import shutil

import pytest

import energy
from energy.errors import EnergyError, UsageError
from energy.settings.options import parse_options
from energy.specs.gguf_files import gguf_files, is_gguf
from energy.sweep.apps import app_models, find_app_model
from energy.sweep.choice import resolve
from fakes.openai_server import free_port

LLAMA = "lmstudio-community/Llama-3.2-3B-Instruct-GGUF/Llama-3.2-3B-Instruct-Q4_K_M.gguf"
QWEN = "lmstudio-community/Qwen3-8B-GGUF/Qwen3-8B-{}.gguf"
GEMMA = "mlx-community/gemma-3-4b-it-4bit/model.safetensors"


def write(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))


@pytest.fixture
def home(tmp_path, tiny_gguf):
    """Its home and its models have both been moved."""
    home, root = tmp_path / "moved", tmp_path / "my models"
    (tmp_path / ".lmstudio-home-pointer").write_text(f"{home}\n")
    write(home / "settings.json", {"downloadsFolder": str(root)})
    write(home / ".internal/http-server-config.json", {"port": free_port()})
    source = {"type": "huggingface", "user": "lmstudio-community", "repo": "Qwen3-8B-GGUF"}
    write(
        home / "hub/models/qwen/qwen3-8b/manifest.json", {"dependencies": [{"sources": [source]}]}
    )
    others = ["mmproj-F16.gguf", "._Llama-Q4_K_M.gguf", "downloading_Llama-Q8_0.gguf.part"]
    others = [f"{os.path.dirname(LLAMA)}/{name}" for name in others]  # noqa: PTH120
    for name in (LLAMA, QWEN.format("Q4_K_M"), QWEN.format("Q8_0"), GEMMA, *others):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(tiny_gguf, root / name)
    return home


@pytest.fixture
def serve(home, mock):
    def start(*names):
        server = mock(models=[{"id": name, "owned_by": "organization_owner"} for name in names])
        write(home / ".internal/http-server-config.json", {"port": server.port})
        return server

    return start


def resolved(**options):
    return resolve(parse_options(options))[1]


def test_models_have_the_names_that_lm_studio_shows(home):
    assert [model.name for model in app_models()] == [
        "llama-3.2-3b-instruct",
        "qwen/qwen3-8b@q4_k_m",
        "qwen/qwen3-8b@q8_0",
        "gemma-3-4b-it",
    ]


@pytest.mark.parametrize(
    ("given", "file"),
    [
        ("llama-3.2-3b-instruct", LLAMA),
        ("Llama-3.2-3B-Instruct@Q4_K_M", LLAMA),
        ("lmstudio-community/llama-3.2-3b-instruct", LLAMA),
        (LLAMA, LLAMA),
        ("my models/lmstudio-community/Llama-3.2-3B-Instruct-GGUF/", LLAMA),
        ("qwen/qwen3-8b@q8_0", QWEN.format("Q8_0")),
        ("qwen/qwen3-8b@Q8_0", QWEN.format("Q8_0")),
    ],
)
def test_a_name_or_a_folder_leads_to_the_file(home, given, file):
    assert find_app_model(given).file == home.parent / "my models" / file


def test_the_hub_keeps_its_own_spelling_and_its_own_engines(home):
    assert resolved(model="Qwen/Qwen3-8B", backend="cpu").engine == "torch"
    assert resolved(model="qwen/qwen3-8b", engine="torch", backend="cpu").engine == "torch"


@pytest.mark.parametrize(
    "given", ["qwen/qwen3-8b", "qwen/qwen3-8b@q6_k", "my models/lmstudio-community/Qwen3-8B-GGUF"]
)
def test_no_quantisation_is_chosen_for_the_user(home, given):
    with pytest.raises(UsageError, match="qwen/qwen3-8b@q4_k_m or qwen/qwen3-8b@q8_0"):
        resolved(model=given)


def test_an_mlx_model_goes_through_the_server(serve):
    server = serve("llama-3.2-3b-instruct", "gemma-3-4b-it")
    short = {"batch": 1, "window": 0.05, "repeats": 1, "new_tokens": 4}
    results = energy.run(model="gemma-3-4b-it", meter="none", **short)
    assert list(results.loc[0, ["model", "precision"]]) == ["gemma-3-4b-it", "4bit"]
    assert {body["model"] for body in server.bodies} == {"gemma-3-4b-it"}


def test_a_server_is_not_asked_for_what_it_does_not_list(serve):
    """It would answer with whichever model is loaded, or with its preferred quantisation."""
    serve("qwen/qwen3-8b")
    with pytest.raises(EnergyError, match=r"folder, for MLX: .*gemma-3-4b-it-4bit.*lms server"):
        resolved(model="gemma-3-4b-it")
    with pytest.raises(UsageError, match="lms server start"):
        resolved(model="qwen/qwen3-8b@q8_0", backend="server")


def test_without_llama_cpp_a_folder_goes_through_the_server(serve, monkeypatch):
    server = serve("llama-3.2-3b-instruct")
    monkeypatch.setenv("PATH", os.devnull)
    settings = resolved(model="my models/lmstudio-community/Llama-3.2-3B-Instruct-GGUF")
    assert (settings.url, settings.model) == (server.url, "llama-3.2-3b-instruct")


@pytest.mark.slow
def test_a_name_is_measured_on_llama_cpp(home, llama_server):
    results = energy.run(model="qwen/qwen3-8b@q8_0", batch=1, window=0.1, repeats=1, meter="none")
    assert list(results.loc[0, ["model", "engine"]]) == ["qwen/qwen3-8b", "llama.cpp/cpu"]


def test_any_folder_with_one_gguf_model_stands_for_it(tmp_path, tiny_gguf):
    file = shutil.copy(tiny_gguf, tmp_path / "a.gguf")
    (tmp_path / "config.json").write_text("{}")
    assert is_gguf(str(tmp_path)) and gguf_files(str(tmp_path)) == [file]
    shutil.copy(tiny_gguf, tmp_path / "b.gguf")
    with pytest.raises(UsageError, match=r"a\.gguf or b\.gguf"):
        gguf_files(str(tmp_path))
    (tmp_path / "model.safetensors").touch()
    assert not is_gguf(str(tmp_path))
