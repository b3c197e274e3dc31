"""Finding the server, its model and its way of being asked; and what is kept to ourselves."""

import base64
import json
import os
import socket
import sys
from pathlib import Path

import pytest

import energy
from energy.errors import UsageError
from energy.settings import Settings
from energy_backends.address import Address
from energy_backends.engines.server.engine import ServerEngine

MLX = "0.32.2-0.32.5-macOS-26.0-arm64-arm-64bit-applegpu_g16s"


def everything(done):
    files = [path.read_text(errors="replace") for path in Path().rglob("*") if path.is_file()]
    return "\n".join([done.stdout, done.stderr, *files])


def address(url):
    return Address.parse(url, "--url", "http://localhost:8000")


def test_a_strict_chat_only_server_gets_prompts_of_the_wanted_length(mock, measure):
    server = mock(routes=("/v1/chat/completions",), strict=True)
    window = measure(server.url, 2, prompt_tokens=40)
    assert window.columns["prompt_tokens"] == 40
    assert "messages" in server.bodies[-1]


def test_the_chat_role_chunk_is_not_the_first_token(simulate):
    window = simulate({"prefill_s": 0.05}, 1, path="/v1/chat/completions")
    assert window.columns["ttft_ms"] == pytest.approx(55)
    assert all("messages" in body and body["ignore_eos"] for body in simulate.server.bodies)


@pytest.mark.parametrize("prompt_tokens", [3, 12, 500])
def test_prompts_have_the_wanted_length(mock, measure, prompt_tokens):
    window = measure(mock(step_s=0.001).url, 1, seconds=0.01, prompt_tokens=prompt_tokens)
    assert window.columns["prompt_tokens"] == prompt_tokens


@pytest.mark.parametrize(
    "form", ["127.0.0.1:{}", "http://localhost:{}/v1/", " HTTP://127.0.0.1:{}/v1/completions?a=b"]
)
def test_the_url_may_be_written_in_any_usual_way(mock, measure, form):
    assert measure(form.format(mock(step_s=0.001).port), 1, seconds=0.01).tokens > 0


@pytest.mark.parametrize(
    "url",
    ["ftp://a.invalid:21", "http://", "http://a.invalid:x", "http://u:hush/1@a.invalid", "[::"],
)
def test_a_bad_url_is_refused_without_being_shown(sweep, url):
    done = sweep(url)
    assert done.returncode == 2
    assert "--url is not an http or https address" in done.stderr
    assert "hush" not in done.stderr


def test_a_missing_url_is_asked_for(cli):
    done = cli("run", "--backend", "server")
    assert (done.returncode, "--url" in done.stderr) == (2, True)


@pytest.mark.parametrize("meter", [(), ("--meter", "nvml"), ("--meter", "estimate")])
def test_a_remote_url_with_a_local_meter_is_refused_before_anything_is_sent(
    cli, monkeypatch, meter
):
    tried = []

    def forbid(*arguments, **_):
        tried.append(arguments)
        raise AssertionError

    for name in ("getaddrinfo", "gethostbyname", "gethostbyaddr"):
        monkeypatch.setattr(socket, name, forbid)
    for name in ("connect", "connect_ex", "sendto"):
        monkeypatch.setattr(socket.socket, name, forbid)
    done = cli("run", "--backend", "server", "--url", "http://gpu-box.invalid:8000", *meter)
    assert (done.returncode, tried) == (2, [])
    assert "--meter prometheus --prometheus URL" in done.stderr
    assert "gpu-box" not in done.stderr


def test_this_machine_is_known_by_any_of_its_names():
    own = ["localhost", "127.0.0.2", "[::1]", "0.0.0.0", socket.gethostname()]
    assert not any(address(f"http://{host}:1").is_remote() for host in own)
    assert address("http://localhost.invalid:1").is_remote()


@pytest.mark.skipif(sys.platform != "linux", reason="names a process after a link")
def test_a_port_that_ssh_forwards_is_another_machine(program, tmp_path):
    (tmp_path / "ssh").symlink_to(Path(sys.executable).resolve())
    stand_in = [tmp_path / "ssh", "-m", "http.server", "--bind", "127.0.0.1", "{port}"]
    with program(stand_in, "/") as url:
        assert address(url).is_remote()
    assert not address(url).is_remote()


@pytest.mark.skipif(sys.platform != "linux", reason="names a process after a link")
def test_the_listener_is_the_work_unless_it_is_a_proxy(mock, program, tmp_path):
    assert ServerEngine(Settings(url=mock().url)).target.pids == (os.getpid(),)
    (tmp_path / "docker-proxy").symlink_to(Path(sys.executable).resolve())
    stand_in = [tmp_path / "docker-proxy", "-m", "http.server", "--bind", "127.0.0.1", "{port}"]
    with program(stand_in, "/") as url:
        assert ServerEngine(Settings(url=url)).target.pids == ()


def test_the_key_is_sent_but_never_stored_or_shown(mock, sweep, monkeypatch):
    monkeypatch.setenv("ENERGY_API_KEY", "sk-hush\n")
    done = sweep(mock(authorization="Bearer sk-hush").url)
    assert done.returncode == 0
    assert "hush" not in everything(done)


def test_a_password_in_the_url_is_sent_but_never_stored_or_shown(mock, sweep):
    login = base64.b64encode(b"someone:hush@1").decode()
    server = mock(authorization=f"Basic {login}")
    done = sweep(f"http://someone:hush%401@127.0.0.1:{server.port}")
    assert done.returncode == 0
    assert not any(secret in everything(done) for secret in ("hush", "someone", login))


def test_a_key_in_the_urls_path_is_sent_but_never_stored_or_shown(mock, sweep):
    behaviour = {"routes": ("/hush-key/v1/completions",), "message": "hush-key has no credit"}
    done = sweep(f"{mock(**behaviour).url}/hush-key/v1", "--model", "simulated")
    assert done.returncode == 0
    failing = mock(**behaviour, fault=lambda _: 500)
    refused = sweep(f"{failing.url}/hush-key", "--model", "simulated", "--out", "other")
    assert "... has no credit" in refused.stderr
    assert "hush" not in everything(done) + refused.stderr


@pytest.mark.parametrize(
    ("behaviour", "facts"),
    [
        (
            {"fingerprint": "vllm-0.35.1.dev3+g1a2b.cu130-tp4-dp2-ep-0123abcd"},
            {
                "server_version": "0.35.1.dev3+g1a2b.cu130",
                "parallelism": "tp4-dp2-ep",
                "gpus_used": 8,
            },
        ),
        ({"fingerprint": "vllm-0.35.0-0123abcd"}, {"server_version": "0.35.0", "gpus_used": None}),
        ({"pages": {"/version": {"version": "0.11.0"}}}, {"server_version": "0.11.0"}),
        ({}, {"server_version": None}),
    ],
)
def test_vllms_version_and_parallelism_are_recorded(mock, behaviour, facts):
    server = mock(models=[{"id": "a", "owned_by": "vllm"}], **behaviour)
    description = ServerEngine(Settings(url=server.url, new_tokens=1)).load()
    assert description.columns["engine"] == "vllm/server"
    assert facts.items() <= description.facts.items()


def test_a_servers_message_is_quoted_without_keys_hosts_or_paths(mock, sweep, monkeypatch):
    monkeypatch.setenv("ENERGY_API_KEY", "sk-hush")
    message = "sk-hush broke /home/someone/m.gguf at http://gpu-box.invalid/a \x1b[2J"
    done = sweep(mock(fault=lambda _: 500, message=message).url)
    assert "status 500: ... broke ... at ..." in done.stderr
    assert "\x1b" not in done.stderr


def test_only_the_last_part_of_a_model_path_is_stored(mock, sweep):
    model = {"id": "/home/someone/Qwen-Q4_0.gguf", "owned_by": "llamacpp"}
    server = mock(models=[model | {"meta": {"n_params": 1_500_000_000, "size": 900}}])
    done = sweep(server.url)
    row = energy.load("run").iloc[0]
    assert (row.model, row.precision, row.params_b) == ("Qwen-Q4_0", "Q4_0", 1.5)
    assert server.bodies[-1]["model"] == model["id"]
    assert "someone" not in everything(done)


def test_the_user_states_what_the_server_does_not(mock, sweep):
    stated = ("--precision", "fp8", "--params", 70, "--device", "H100")
    done = sweep(mock().url, *stated, "--format", "json")
    row = json.loads(done.stdout)["results"][0]
    assert (row["precision"], row["params_b"], row["device"]) == ("fp8", 70, "H100")
    assert (row["model"], row["workload"], row["errors"]) == ("simulated", "serve", 0)


def test_one_of_several_models_must_be_chosen(mock, measure):
    server = mock(models=[{"id": name, "owned_by": "vllm"} for name in ("a", "/srv/models/b")])
    with pytest.raises(UsageError, match=r"lists 2 models: a, b\. Choose one with --model"):
        measure(server.url, 1)
    measure(server.url, 1, seconds=0.01, model="b")
    assert {body["model"] for body in server.bodies} == {"/srv/models/b"}


@pytest.mark.slow
def test_a_revision_is_refused_unless_it_is_part_of_a_served_name(mock, measure):
    server = mock(models=[{"id": name} for name in ("org/a", "b@q4")])
    with pytest.raises(UsageError, match="Start it at that revision"):
        measure(server.url, 1, model="org/a@v1")
    measure(server.url, 1, seconds=0.01, model="b@q4")
    assert {body["model"] for body in server.bodies} == {"b@q4"}


def test_a_model_in_mlx_lms_download_cache_is_never_taken_for_the_one_served(mock, measure):
    server = mock(models=[{"id": "someone/downloaded-once"}], fingerprint=MLX)
    with pytest.raises(UsageError, match="download cache"):
        measure(server.url, 1)
    assert {body["model"] for body in server.bodies} == {"default_model"}
