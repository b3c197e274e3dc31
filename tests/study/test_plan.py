import json
import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import pytest

import energy
from energy.study.file import read_study
from energy.study.plan import plan_runs
from energy_backends.catalog import TORCH

EXAMPLES = Path(__file__).parents[2] / "examples"


def planned(path):
    return {run.name: run.settings for run in plan_runs(read_study(path))}


def test_setups_are_crossed_with_the_grid_and_named_by_what_sets_them_apart(study):
    runs = planned(
        study("""
        seed = 7
        engine_option = { threads = 2 }
        [grid]
        model = ["org/Small-1.5B", "org/Large-7B"]
        prompt_tokens = [128, 2048]
        new_tokens = [16]
        [[setup]]
        label = "Four threads"
        engine_option = { threads = 4, flash_attn = true }
        [[setup]]
        seed = false
        """)
    )
    assert set(runs) == {
        f"{setup}_{model}_prompt-tokens-{length}"
        for setup in ("four-threads", "seed-default")
        for model in ("small-1.5b", "large-7b")
        for length in (128, 2048)
    }
    labelled = runs["four-threads_large-7b_prompt-tokens-2048"]
    assert (labelled.model, labelled.prompt_tokens, labelled.seed) == ("org/Large-7B", 2048, 7)
    assert labelled.engine_options == {"flash-attn": "true", "threads": "4"}
    other = runs["seed-default_small-1.5b_prompt-tokens-128"]
    assert (other.seed, other.new_tokens, other.engine_options) == (0, 16, {"threads": "2"})


@pytest.mark.parametrize(
    ("grid", "names"),
    [
        ("", {"base"}),
        ('batch = ["1..8", [16, 32], "auto"]', {"batch-1-to-8", "batch-16-32", "batch-auto"}),
        ("engine_option.threads = [1, 2]", {"threads-1", "threads-2"}),
        ('model = ["one/m", "two/m"]', {"one-m", "two-m"}),
        ('model = ["/home/ann/a.bin", "../b.bin"]', {"a.bin", "b.bin"}),
        ('label = ["../up", ".hidden", "日本"]', {"to-up", "hidden", "base"}),
    ],
)
def test_names(study, grid, names):
    assert set(planned(study(f"[grid]\n{grid}"))) == names


def test_values_that_look_alike_or_are_private_still_get_their_own_names(study):
    runs = planned(
        study("""[grid]
        model = ["/ann/1/final", "/ann/2/final"]
        url = ["http://node1:8000", "http://node2:8000"]
        engine_option.api-key = ["secret1", "secret2"]
        """)
    )
    assert len(runs) == 8
    assert not any(word in name for name in runs for word in ("ann", "node", "secret"))


def test_the_order_follows_the_seed_and_keeps_replicates_half_a_pass_apart(study):
    def order(seed):
        grid = f"[grid]\nnew_tokens = {list(range(1, 11))}\n"
        return list(planned(study(f"{grid}[study]\nreplicates = 3\nseed = {seed}")))

    assert order(1) == order(1) != order(2)
    for seed in range(10):
        places = defaultdict(list)
        for place, name in enumerate(order(seed)):
            places[name.rpartition("-r")[0]].append(place)
        assert len(places) == 10
        assert all(b - a > 5 and c - b > 5 for a, b, c in places.values())


def test_a_relative_path_starts_from_the_file(study):
    Path("project/models/m").mkdir(parents=True)
    path = study('model = "models/m"').rename("project/study.toml")
    assert planned(path)["base"].model == str(Path("project/models/m").absolute())


def test_a_file_from_windows_with_the_command_lines_spelling_is_the_same(study):
    clean = planned(study("[grid]\nprompt_tokens = [1, 2]"))
    path = study('[Grid]\nPrompt-Tokens = ["1", 2.0]')
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert planned(path) == clean


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("modle = 'a'", ["line 6 (run.modle)", "or model?"]),
        ("model = ['a', 'b']", ["line 6 (run.model)", "[grid]"]),
        ("seed = true", ["line 6 (run.seed)", "cannot be `true`"]),
        ("label = {a = 1}", ["line 6 (run.label)", "table"]),
        ("meter = 'nvlm'", ["line 6 (run.meter)", "no meter called"]),
        ("prompts = 'none.jsonl'", ["line 6 (run.prompts)", "Cannot open"]),
        ("rate = 2", ["line 3 (run.batch)", "both set the load"]),
        ("[grids]", ["line 6 (grids)", "Did you mean grid?"]),
        ("[grid]\n# window = 1\nwindow = [\n1, -1]", ["line 8 (grid.window, value 2)", "above 0"]),
        ("[grid]\nmodel = 'a'", ["line 7 (grid.model)", "a list"]),
        ("[grid]\nmodel = []", ["line 7 (grid.model)", "a list"]),
        ("[grid]\nseed = [1, 2, 1]", ["line 7 (grid.seed, value 3)", "same settings"]),
        ("[grid]\nworkload = ['decode', 'serve']", ["(grid.workload, value 2)", "no workload"]),
        ("[grid]\nseed = [1]\n[[setup]]\nseed = 2", ["line 9 (setup 1.seed)", "[grid] too"]),
        ("[[setup]]\nseed = 1\n[[setup]]\nseed = -1", ["line 9 (setup 2.seed)"]),
        ("[[setup]]\n[[setup]]\nquantize = 4", ["line 8 (setup 2.quantize)", "does not apply"]),
        ("[[setup]]\nslurm = {gpus = 4}", ["line 7 (setup 1.slurm.gpus)", "no key 'gpus'"]),
        ("[study]\nreplicates = 0", ["line 7 (study.replicates)", "from 1"]),
        ("[slurm]\ntime = '2:00:00'", ["line 7 (slurm.time)", "minutes"]),
        ("[slurm]\nnodes = 2", ["line 7 (slurm.nodes)", "one node"]),
        ("[slurm]\nadditional_parameters.ntasks = 4", ["line 7", "one task"]),
        ("[slurm]\nadditional_parameters.ntasks-per-node = '8'", ["line 7", "one task"]),
        ("[slurm]\nadditional_parameters.array = 1", ["line 7", "one task"]),
        ('[slurm]\ncomment = "a\\nb"', ["line 7 (slurm.comment)", "one line"]),
        ('[slurm]\nadditional_parameters.comment = "a\\rb"', ["line 7", "one line"]),
        ('[slurm]\nadditional_parameters."a\\nb" = 1', ["not a flag"]),
        ("model = a", ["not TOML", "line 6"]),
        (f"[grid]\nseed = {[*range(101)]}\nwindow = {[*range(100)]}", ["10,000", "10,100"]),
        ("[study]\nreplicates = 99999999999999999999", ["10,000"]),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_mistake_is_refused_with_its_place_before_anything_is_written(cli, study, text, words):
    if "slurm" in text and sys.platform == "win32":
        pytest.skip("Windows has no Slurm")
    done = cli("study", study(text), "--out", "out")
    assert done.returncode == 2 and not Path("out").exists()
    assert [word for word in words if word not in done.stderr] == [], done.stderr


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "describes no run"),
        (b"model = 'a'", "under [run]"),
        (b"run = 1", "must be a table"),
        ("[run]".encode("utf-16"), "UTF-8"),
        (b"#" * 3_000_000, "limit of 2 MB"),
    ],
    ids=range(5),
)
def test_a_file_that_is_no_study_is_refused(content, words):
    Path("study.toml").write_bytes(content)
    with pytest.raises(energy.EnergyError) as error:
        energy.run_study("study.toml", "out", dry_run=True)
    assert words in str(error.value)


def test_a_dry_run_lists_the_runs_with_their_time_and_writes_nothing(cli, study):
    path = study("[grid]\nwindow = [10, 20]", run='[run]\nbackend = "fake-study"\nrepeats = 3\n')
    done = cli("study", path, "--out", "out", "--dry-run", "--format", "json")
    runs = {run["run_id"]: run for run in json.loads(done.stdout)["results"]}
    assert [(run["state"], run["windows"]) for run in runs.values()] == [("new", 24)] * 2
    assert runs["window-20"]["least_s"] - runs["window-10"]["least_s"] == pytest.approx(240)
    assert "about 14 min" in cli("study", path, "--out", "out", "--dry-run").stdout
    assert not Path("out").exists()


def test_the_backend_is_detected_once_and_not_for_every_run(study, monkeypatch):
    asked = []
    engine = replace(TORCH, detect=lambda settings: asked.append(settings) or "cpu")
    monkeypatch.setattr("energy.sweep.choice.find_engine", lambda _: engine)
    runs = planned(study("[grid]\nseed = [1, 2, 3]", run='[run]\nengine = "torch"\n'))
    assert [settings.backend for settings in runs.values()] == ["cpu"] * 3 and len(asked) == 1


def test_slurm_needs_the_backend_named(cli, study):
    done = cli("study", study("seed = 1", run="[run]\n"), "--out", "out", "--slurm", "--dry-run")
    assert done.returncode == 2 and 'backend = "cuda"' in done.stderr


@pytest.mark.parametrize("out", ["100%test", "a%xb", "a%%b", "a%2Bb", "a\\b", "a\nb"])
def test_a_folder_that_slurm_would_read_as_a_pattern_is_refused(cli, study, out):
    done = cli("study", study(""), "--out", out, "--slurm")
    assert done.returncode == 2 and "symbolic link" in done.stderr
    assert list(Path().iterdir()) == [Path("study.toml")]


@pytest.mark.parametrize(
    ("example", "names"),
    [
        ("cpu", {"torch-8bit", "torch-4bit", "llama.cpp-8bit", "llama.cpp-4bit"}),
        ("laptop", {"laptop"}),
        ("parallelism", {"tp4-r1", "tp4-r2", "tp8-ep-r1", "tp8-ep-r2"}),
    ],
)
def test_the_examples_plan(example, names):
    assert set(planned(EXAMPLES / f"{example}.toml")) == names


def test_the_laptop_example_has_the_published_sweeps_settings():
    (settings,) = planned(EXAMPLES / "laptop.toml").values()
    published = energy.load("m5-pro-qwen2.5-1.5b")
    assert settings.batch == tuple(published["batch"])
    for name in ("engine", "workload", "prompt_tokens", "new_tokens"):
        assert set(published[name]) == {getattr(settings, name)}
    assert settings.model.endswith(f"{published['model'][0]}-GGUF:{published['precision'][0]}")
