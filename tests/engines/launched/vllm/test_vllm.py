"""The vLLM engine, against a stand-in that runs the real gate."""

import json
import os
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from time import perf_counter
from types import SimpleNamespace

import pytest
from pytest import approx

import energy
from energy.backend import Visit
from energy.errors import EnergyError, TooLarge
from energy.results.quality import flag_rows
from energy.results.rows import flags_of, row_of
from energy.settings import Settings
from energy.settings.options import parse_options
from energy.specs.shapes import random_config
from energy.store.folder import read_manifest
from energy.study.file import read_study
from energy.study.plan import plan_runs
from energy.study.preflight import check_with_engines
from energy_backends.engines.launched.vllm import command
from energy_backends.engines.launched.vllm.engine import VllmEngine
from energy_backends.engines.prompts.text import prompt_set
from energy_backends.meters.nvidia.meter import NvmlMeter
from energy_backends.nvidia import uuids_used_by
from fakes import nvml
from fakes.safetensors_headers import MINIMAX, write_headers

pytestmark = pytest.mark.skipif(os.name != "posix", reason="vLLM does not run on Windows")

SHORT = {"batch": "1..4", "new_tokens": 4, "window": 0.02, "repeats": 1, "warm_up": 0}
OUT_OF_MEMORY = """\
ModuleNotFoundError: No module named 'optional'
(EngineCore pid=2) ERROR 01-01 00:00:00 [core.py:1] Traceback (most recent call last):
(EngineCore pid=2) ERROR 01-01 00:00:00 [core.py:1] torch.OutOfMemoryError: CUDA out of memory.
(APIServer pid=1) RuntimeError: Engine core initialization failed. See root cause above."""


@pytest.fixture
def vllm(tmp_path, monkeypatch):
    """Gives the options of a run on a stand-in that behaves as asked."""
    program = tmp_path / "vllm"
    program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S -m fakes.vllm_server "$@"\n')
    program.chmod(0o755)
    Path("model").mkdir()
    Path("model/config.json").write_text(json.dumps(random_config("random:qwen2.5-1.5b")))
    monkeypatch.setenv("FAKE_VLLM_STARTED", "started.json")

    def options(**behaviour):
        monkeypatch.setenv("FAKE_VLLM", json.dumps(behaviour))
        return SHORT | {"engine": "vllm", "engine_path": str(program), "model": "model"}

    return options


@pytest.fixture
def load():
    with ExitStack() as stack:

        def call(options, **more):
            settings = Settings(**parse_options({"backend": "cpu"} | options | more))
            engine = stack.enter_context(closing(VllmEngine(settings)))
            return engine, engine.load()

        yield call


def words(options, **more):
    pairs = ((f"--{name.replace('_', '-')}", value) for name, value in (options | more).items())
    return ["run", *(word for pair in pairs for word in pair), "--out", "run"]


def visit(engine, batch, seconds=0.02):
    return engine.window(Visit(batch, None, seconds, 0.0, perf_counter, lambda _: True))


def started():
    return SimpleNamespace(**json.loads(Path("started.json").read_text()))


def test_decode_takes_no_stray_step_and_the_columns_say_what_ran(vllm, cli):
    done = cli(*words(vllm(), backend="cpu", meter="none", dtype="fp16"))
    assert done.returncode == 0, done.stderr
    results = energy.load("run")
    assert list(results["achieved_batch"]) == [1, 2, 3, 4]
    row = results.iloc[0]
    assert (row.engine, row.precision, row.prompt_tokens) == ("vllm/cpu", "fp16", 33)
    # Qwen2.5-1.5B has 1.54 billion parameters, and 28 layers of 2 heads of 128 values.
    assert row.weight_bytes == approx(2 * 1.54e9, rel=0.01)
    assert row.kv_bytes_per_token == 28 * 2 * 2 * 128 * 2
    assert str(Path.cwd()) not in Path("run/run.json").read_text()


def test_a_resume_starts_it_again_and_refuses_another_version(vllm, cli):
    options = vllm()
    assert cli(*words(options, backend="cpu", meter="none", batch=2)).returncode == 0
    resume = ("run", "--resume", "run", "--model", "model", "--engine-path", options["engine_path"])
    assert cli(*resume, "--repeats", 2).returncode == 0
    assert len(read_manifest(Path("run")).parts) == 2
    vllm(version="0.36.0")
    refused = cli(*resume, "--repeats", 3)
    assert (refused.returncode, "engine version" in refused.stderr) == (1, True)


def test_it_stays_on_loopback_and_reports_no_usage(vllm, load, monkeypatch):
    monkeypatch.setenv("VLLM_HOST_IP", "192.0.2.1")
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "eth0")
    load(vllm())
    env = started().env
    assert started().flags["host"] == env["VLLM_HOST_IP"] == "127.0.0.1"
    assert env["NCCL_SOCKET_IFNAME"] == env["GLOO_SOCKET_IFNAME"] in ("lo", "lo0")
    assert env["VLLM_NO_USAGE_STATS"] == "1"


@pytest.mark.parametrize(
    ("options", "sizes"),
    [
        ({"batch": "1..3,5"}, [1, 2, 3, 5]),
        ({"batch": "auto"}, [*range(1, 9), 16, 32, 64, 128, 256, 512, 1024]),
        ({"batch": "auto", "engine_option": "max-num-seqs=20"}, [*range(1, 9), 16]),
        ({"batch": "1,3,100", "workload": "prefill"}, [32, 96]),
        ({"batch": "1,3", "workload": "request"}, [1, 3, 32, 96]),
        ({"batch": "3,9", "workload": "serve"}, [1, 2, 3, 4, 8, 9, 16]),
    ],
)
def test_graphs_are_captured_for_the_steps_that_the_sweep_takes(options, sizes):
    flags = " ".join(command.flags(Settings(**parse_options(options))))
    assert f"--cudagraph-capture-sizes {' '.join(map(str, sizes))} --" in flags


@pytest.mark.parametrize(("workload", "each"), [("prefill", 32), ("request", 4)])
def test_every_prompt_is_really_prefilled(vllm, load, workload, each):
    engine, description = load(vllm(), workload=workload)
    window = visit(engine, 3, seconds=0)
    assert (window.tokens, window.columns["achieved_batch"]) == (3 * each, 3)
    assert description.columns["prompt_tokens"] == 32
    assert started().flags["enable_prefix_caching"] is False


@pytest.mark.parametrize(("asked", "unit", "ran"), [(32, 16, 33), (785, None, 785)])
def test_a_hybrids_large_blocks_do_not_lengthen_the_prompt(vllm, load, asked, unit, ran):
    engine, description = load(vllm(state_tokens=784), prompt_tokens=asked)
    assert (started().flags["prefix_match_unit"], description.columns["prompt_tokens"]) == (
        unit,
        ran,
    )
    assert description.facts["prompt_set"] == prompt_set() and visit(engine, 2).tokens > 0


def test_a_window_follows_the_pace_and_a_warm_up(vllm, load):
    engine, _ = load(vllm())
    assert engine.pace(2).prefill_s > 0
    assert engine.window(Visit(2, None, 0, 0, perf_counter, lambda _: True, True)).tokens == 0
    assert visit(engine, 4).tokens > 0 and started().flags["max_num_seqs"] == 2 * 4


def test_a_mixture_of_any_family_is_not_taken_for_dense(vllm, load):
    fp8 = {"quantization": "fp8", "quantization_config": {"quant_method": "fp8"}}
    options = vllm(platform="rocm", **fp8) | {"model": write_headers("minimax", *MINIMAX)}
    columns = load(options, backend="rocm", engine_option="tp=4")[1].columns
    assert columns["weight_bytes"] == approx(230e9, rel=0.01)
    # Four H100s give it 150 tokens/s. They could read all of its weights 58 times a second.
    row = {"batch": 1, "tokens_per_s": 150, "bandwidth_gb_s": 3350, "workload": "decode"}
    assert flag_rows([row_of(columns | row)])[0]["flags"] == ""


def test_a_size_that_the_cache_cannot_hold_ends_the_climb(vllm, cli):
    done = cli(*words(vllm(cache_tokens=3 * 37), backend="cpu", meter="none", batch="auto"))
    assert done.returncode == 0, done.stderr
    assert list(energy.load("run")["batch"]) == [1, 2, 3]
    assert "cannot hold 4 sequences" in read_manifest(Path("run")).limit["detail"]


def test_vllms_own_limits_end_it_too(vllm, load):
    limits = ["max-num-seqs=3", "max-num-batched-tokens=64"]
    engine, _ = load(vllm(), workload="prefill", engine_option=limits)
    for batch, option in [(4, "max-num-seqs"), (3, "max-num-batched-tokens")]:
        with pytest.raises(TooLarge, match=option):
            visit(engine, batch)


def test_work_that_the_counters_do_not_confirm_gives_no_window(vllm, load):
    with pytest.raises(EnergyError, match="prefilled 33 tokens again"):
        load(vllm(rewinds=False))
    with pytest.raises(EnergyError, match="vLLM counted"):
        visit(load(vllm(short=1))[0], 2)


def test_a_device_that_waits_for_the_web_server_is_flagged(vllm, load):
    assert "client_limited" in visit(load(vllm(answer_s=0.1))[0], 2, seconds=0.15).flags


@pytest.mark.parametrize(
    ("method", "config", "precision"),
    [
        ("fp8", None, "fp8"),
        ("awq_marlin", {"quant_method": "awq", "bits": 4}, "awq-4bit"),
        (
            "compressed-tensors",
            {"config_groups": {"a": {"weights": {"num_bits": 8, "type": "float"}}}},
            "fp8",
        ),
    ],
)
def test_a_quantised_models_size_is_what_all_workers_loaded(vllm, load, method, config, precision):
    options = vllm(platform="rocm", quantization=method, quantization_config=config)
    columns = load(options, backend="rocm", engine_option="tp=2")[1].columns
    assert (columns["precision"], columns["n_devices"]) == (precision, 2)
    assert columns["weight_bytes"] == 2 * 1.5 * 2**30


def test_random_weights_and_steps_without_graphs_are_flagged(vllm, load):
    chosen = ["load-format=dummy", "enforce-eager=true"]
    _, description = load(vllm(platform="rocm"), backend="rocm", engine_option=chosen)
    assert description.flags == {"random_weights", "plain_path"}


@pytest.mark.parametrize(
    ("behaviour", "options", "status", "message"),
    [
        ({}, {"engine_option": "no-such=1"}, 2, "refused its options: unrecognized arguments"),
        ({}, {"engine_option": "host=localhost"}, 2, "listens on loopback"),
        ({}, {"engine_option": "dp=2"}, 2, "Data parallelism"),
        ({}, {"engine_option": "tensor-parallel-size=four"}, 2, "a number from 1"),
        ({}, {"engine_option": "tensor-par=2"}, 2, "started 2 workers"),
        (
            {},
            {"engine_option": 'speculative-config={"method":"ngram"}'},
            2,
            "speculative decoding makes more",
        ),
        ({}, {"engine_option": "cc.cudagraph_capture_sizes=[8]"}, 2, "batch sizes measured"),
        ({}, {"engine_option": "distributed-executor-backend=ray"}, 2, "--prometheus"),
        ({}, {"model": "random:qwen2.5-1.5b"}, 2, "load-format=dummy"),
        ({}, {"prompt_tokens": 4090}, 2, "takes at most 4,096"),
        ({"version": "0.23.1"}, {}, 1, "version 0.23.1, is too old: 0.24 and later work"),
        ({"hangs": True}, {"timeout": 0.5}, 1, "made no progress in starting for 0.5 s"),
        ({"state_tokens": 784, "matches_in_blocks": False}, {}, 1, "Give `--prompt-tokens 785`"),
        ({"platform": "cuda"}, {}, 1, "runs on cuda, not on cpu"),
        ({"crash": OUT_OF_MEMORY}, {}, 1, "vLLM failed: torch.OutOfMemoryError: CUDA out of"),
    ],
    ids=range(15),
)
def test_what_cannot_be_measured_is_refused(vllm, cli, behaviour, options, status, message):
    done = cli(*words(vllm(**behaviour), backend="cpu", **options))
    assert (done.returncode, Path("run").exists()) == (status, False)
    assert message in " ".join(done.stderr.split())


@pytest.mark.parametrize(("version", "backend"), [("0.35.0", "cuda"), ("0.35.0+cpu", "cpu")])
def test_a_build_for_cpus_is_not_credited_to_a_gpu(vllm, monkeypatch, version, backend):
    monkeypatch.setattr(command, "find_backend", lambda *_: SimpleNamespace(name="cuda"))
    assert command.detect(Settings(engine_path=vllm(version=version)["engine_path"])) == backend


@pytest.mark.slow
def test_tensor_parallel_4_meters_its_four_of_eight_boards(vllm, driver_here, cli, monkeypatch):
    driver_here(gpus=8, watts=10)
    window = VllmEngine.window
    monkeypatch.setattr(VllmEngine, "window", lambda *call: nvml.draw(20) and window(*call))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7,2,5,4,0")
    short = {"batch": 2, "window": 0.5, "engine_option": "tensor-parallel-size=4"}
    done = cli(*words(vllm(platform="cuda"), **short))
    assert done.returncode == 0, done.stderr
    row = energy.load("run").iloc[0]
    assert (row.meter, row.n_devices, row.device) == ("nvml", 4, "Simulated GPU")
    assert row.power_w == approx(sum(20 * (board + 1) for board in (7, 2, 5, 4)), rel=0.01)
    assert not flags_of(row) & {"shared_device", "sharing_unknown", "unmetered_gpus"}


@pytest.mark.parametrize(
    ("options", "boards"), [({}, (0, 1, 2, 3)), ({"gpus": "1,3,5,7"}, (1, 3, 5, 7))]
)
def test_it_runs_on_the_boards_that_are_metered(vllm, load, driver_here, options, boards):
    driver_here(gpus=8)
    engine, _ = load(vllm(platform="cuda"), backend="cuda", engine_option="tp=4", **options)
    with closing(NvmlMeter(engine.target, engine.settings)) as meter:
        conditions = meter.conditions()
    used = uuids_used_by(engine.target.pids)
    assert sorted(conditions.cards) == sorted(used) == list(map(nvml.uuid, boards))
    assert not conditions.flags & {"shared_device", "sharing_unknown", "unmetered_gpus"}


def test_more_workers_than_gpus_are_refused_before_vllm_starts(vllm, driver_here, cli):
    driver_here(gpus=2)
    done = cli(*words(vllm(platform="cuda"), engine_option="tp=4"))
    assert (done.returncode, "this process sees 2" in done.stderr) == (2, True)
    assert not Path("started.json").exists()


@pytest.mark.slow
@pytest.mark.parametrize("gpus", ["", 'gpus = "4,5,6,7"'])
def test_a_login_node_with_one_gpu_stops_no_study_of_four(vllm, driver, monkeypatch, gpus):
    for name, value in driver(gpus=1).items():
        monkeypatch.setenv(name, value)
    Path("study.toml").write_text(f"""[run]
        backend = "cuda"
        engine = "vllm"
        engine_path = "{vllm(platform="cuda")["engine_path"]}"
        model = "model"
        engine_option.tp = 4
        {gpus}""")
    runs, said = plan_runs(read_study(Path("study.toml"))), []
    observer = SimpleNamespace(say=said.append, doing=lambda *_: None)
    check_with_engines(runs, True, observer)
    assert said == []
    check_with_engines(runs, False, observer)
    assert ("4 does not name exactly one" if gpus else "this process sees 1") in said[0]


@pytest.mark.parametrize(
    "options", [{"model": "org/model@v1"}, {"model": "org/model", "engine_option": "revision=v1"}]
)
def test_the_revision_that_vllm_was_given_is_recorded_and_sized(vllm, load, in_hub_cache, options):
    started = vllm()
    in_hub_cache("model", "a" * 40, "v1")
    description = load(started, **options)[1]
    assert description.facts["model_revision"] == "a" * 40
    assert description.columns["params_b"] == approx(1.54, abs=0.01)


def test_a_revision_is_named_once(vllm, cli):
    done = cli(*words(vllm(), model="org/model@v1", engine_option="revision=v2"))
    assert done.returncode == 2 and "names a revision already" in done.stderr


@pytest.mark.parametrize(
    ("option", "announced"), [("revision=v1", ["org/model@v1"]), ("load-format=dummy", [])]
)
def test_a_download_is_announced_before_vllm_starts(monkeypatch, vllm, option, announced):
    options = parse_options(vllm() | {"model": "org/model", "engine_option": option})
    engine, calls = VllmEngine(Settings(**options | {"backend": "cpu"})), []
    monkeypatch.setattr("energy_backends.engines.hub.announce", calls.append)
    monkeypatch.setattr(engine, "start", lambda *_: 1 / 0)
    with closing(engine), pytest.raises(ZeroDivisionError):
        engine.launch()
    assert calls == announced
