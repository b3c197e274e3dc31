"""What is refused, with its cause and its remedy."""

import os
from pathlib import Path

import psutil
import pytest

from energy import machine
from energy.errors import EnergyError, TooLarge, UsageError
from energy.settings import Settings
from energy_backends.address import Address
from energy_backends.engines.launched.llamacpp import build
from energy_backends.engines.launched.llamacpp.flags import CommandLine
from fakes.gguf_model import write_tiny


def flags_for(*options, **settings):
    command = CommandLine(build.PROGRAM.find(None), Settings(engine_option=options, **settings))
    words = command.words({})
    return words[len(CommandLine(build.PROGRAM.find(None), Settings()).words({})) :]


def test_without_the_program_the_error_says_how_to_install_it(cli, tiny_gguf, monkeypatch):
    monkeypatch.setenv("PATH", "")
    done = cli("run", "--model", tiny_gguf, "--out", "run")
    assert done.returncode == 1 and not Path("run").exists()
    assert all(way in done.stderr for way in ("brew", "winget", "conda-forge"))


def test_an_old_build_is_refused(engine, llama_server):
    old = Path("old-server")
    old.write_text(f'#!/bin/sh\n"{llama_server}" "$@" 2>&1 | grep -v -e --cache-ram\n')
    old.chmod(0o755)
    with pytest.raises(EnergyError, match=r"too old: it lacks --cache-ram.*brew"):
        engine(engine_path=old)


def test_options_are_spelled_as_this_build_wants_them(llama_server):
    assert flags_for("t=2", "fa=off", "swa-full=true") == ["-t", "2", "-fa", "off", "--swa-full"]
    assert flags_for("repack=false", "nkvo=false") == ["--no-repack", "--kv-offload"]
    assert flags_for("swa-full=false", "no-host=false") == []
    assert flags_for("np=4", workload="serve", rate=(1.0,)) == ["-np", "4"]


@pytest.mark.parametrize(
    "key",
    [
        *("np", "parallel", "c", "m", "hf", "port", "host", "api-key", "cram", "no-cache-prompt"),
        *("temp", "spec-type", "kvu", "nocb", "lv", "log-disable", "dev", "fit", "lora", "help"),
    ],
)
def test_no_name_of_a_flag_overrides_the_protocol(llama_server, key):
    with pytest.raises(UsageError, match="cannot be given: the measurement sets it"):
        flags_for(f"{key}=1")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"engine_option": ["thraeds=2"]}, "no option thraeds. Did you mean threads"),
        ({"engine_option": ["t=2"]}, "repeats another option"),
        ({"engine_option": ["swa-full=2"]}, "is a switch"),
        ({"engine_option": ["ctk=zz"]}, "refuses the value of ctk"),
        ({"batch": "1,257"}, "at most 256 sequences"),
        ({"new_tokens": 2041}, "come to 2,047, but on llama.cpp Tiny takes at most 2,046"),
        ({"quantize": 4}, "--quantize does not apply"),
        ({"model": "absent.gguf"}, "absent.gguf does not exist"),
    ],
)
def test_wrong_options(engine, options, words):
    with pytest.raises(UsageError, match=words):
        engine(**options).load()


def test_an_unknown_architecture_is_named(engine):
    with pytest.raises(EnergyError, match="does not know the architecture 'nonesuch'"):
        engine(model=write_tiny("new.gguf", "nonesuch")).load()


def test_a_model_that_would_swap_is_refused_before_it_is_loaded(engine, monkeypatch):
    monkeypatch.setattr(machine, "free_memory_bytes", lambda: 400_000)
    with pytest.raises(TooLarge, match="GB is free"):
        engine().load()


def test_the_gpus_own_report_of_too_little_memory_is_quoted(engine, gpu_build):
    with pytest.raises(TooLarge, match=r"(?s)does not fit.*cudaMalloc failed.*n-gpu-layers"):
        engine(engine_path=gpu_build(most_slots=0), batch=1).load()


def test_nothing_around_the_server_changes_it_and_nobody_else_can_use_it(
    engine, visit, tiny_gguf, monkeypatch, tmp_path
):
    (tmp_path / "llama.cpp").mkdir()
    (tmp_path / "llama.cpp" / "config.ini").write_text("[*]\ncache-type-v = bf16\n")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("LLAMA_ARG_CACHE_TYPE_K", "f32")
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")
    Path("-my model").symlink_to(tiny_gguf)
    llama = engine(model="-my model")
    llama.load()
    assert llama.window(visit(2)).tokens > 0
    server = llama.server
    assert "K (f16)" in server.log() and "V (f16)" in server.log()
    process = psutil.Process(server.pids()[0])
    assert process.ppid() == os.getpid() and server.key not in " ".join(process.cmdline())
    listening = [c.laddr for c in process.net_connections() if c.status == psutil.CONN_LISTEN]
    assert listening == [("127.0.0.1", server.address.url.port)]
    server.address = Address(server.address.url).with_key("another")
    with pytest.raises(EnergyError, match="status 401"):
        server.post("/completion", {"prompt": [1]})


def test_settings_for_the_whole_system_are_refused(engine, monkeypatch, tiny_gguf):
    monkeypatch.setattr(build, "SYSTEM_CONFIG", tiny_gguf)
    with pytest.raises(EnergyError, match="which no run would record"):
        engine()
