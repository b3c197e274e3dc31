"""A run counts once, and only runs of one set-up are pooled or resumed into each other."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import energy
from energy import analysis
from energy.errors import EnergyError
from energy.settings import Settings
from energy.settings.options import OPTIONS, digests, storable
from fakes.run_folder import write_run

MACHINE = {
    "facts": {"threads": 8, "engine_version": "1.0", "GGML_X": "1", "copy_gb_s": 9.5, "new": "a"},
    "conditions": {"gpu0_power_limit_w": 700, "power_mode": "low", "gpu0_temperature_c": 50},
    "columns": {"params_b": 7, "weight_bytes": 14e9, "engine_options": "a=1", "new_tokens": 32},
}
# Whatever else a run records must part it from another, so a new fact fails here until it does.
INCIDENTAL = {"pid", "copy_gb_s", "gpu0_temperature_c", "energy_per_token", "bandwidth_gb_s"}
SETTINGS_ASIDE = {
    *("seed", "repeats", "tolerance", "max_time", "timeout", "warm_up", "trust_remote_code"),
    *("batch", "rate", "url", "prometheus", "gpus"),  # which rows there are, and from where
    # A column or a fact has what really ran:
    *("device", "model", "dtype", "quantize", "mode", "workload", "precision", "params", "meter"),
    *("prompt_tokens", "new_tokens", "label", "engine", "engine_option", "prompts"),
    *("power_limit", "gpu_clock"),
}


def changed(value):
    return 2 * value + 1 if isinstance(value, int | float) else f"{value or ''}x"


def pooled(*sources):
    """The runs in each cell."""
    return sorted(analysis.table(*sources, where="batch=1", value="tokens_per_s")["runs"])


def twin(folder, edit, name="twin"):
    """Another run that recorded the same, but for the edit."""
    document = json.loads(Path(folder, "run.json").read_text()) | {"run_id": name}
    document["parts"][0]["unix_s"] += 100
    edit(document)
    shutil.copytree(folder, name, dirs_exist_ok=True)
    Path(name, "run.json").write_text(json.dumps(document))
    return name


def part_of(document, place):
    return document["parts"][0][place] if place == "conditions" else document[place]


@pytest.fixture
def begun(simulated_time, monkeypatch):
    monkeypatch.setenv("FAKE_BACKEND", json.dumps(MACHINE | {"lost_at": 2}))
    with pytest.raises(EnergyError, match="lost"):
        energy.run("fake", batch="1,2", repeats=1, out="run")
    monkeypatch.setenv("FAKE_BACKEND", json.dumps(MACHINE))
    return json.loads(Path("run/run.json").read_text())


@pytest.mark.parametrize("place", ["facts", "conditions", "columns"])
@pytest.mark.parametrize("how", ["changed", "missing"])
def test_any_one_fact_parts_two_runs_unless_it_is_incidental(begun, cli, place, how):
    recorded = {name for name, value in part_of(begun, place).items() if value is not None}
    assert recorded >= MACHINE[place].keys()
    # Runs of earlier releases lack `cores`; a run lacks `engine` while another path takes over.
    for name in sorted(recorded - ({"cores", "engine"} if how == "missing" else set())):

        def edit(document, name=name):
            value = part_of(document, place).pop(name)
            part_of(document, place).update({name: changed(value)} if how == "changed" else {})

        other = twin("run", edit)
        assert pooled("run", other) == ([2] if name in INCIDENTAL else [1, 1]), name
        before, done = Path(other, "windows.csv").read_bytes(), cli("run", "--resume", other)
        assert (done.returncode == 0) == (name in INCIDENTAL), (name, done.stderr)
        assert name in INCIDENTAL or Path(other, "windows.csv").read_bytes() == before


def test_any_one_setting_parts_two_runs_unless_it_is_set_aside(begun):
    for name in [*OPTIONS, "of_a_later_release"]:
        value = changed(begun["settings"].get(name))
        other = twin("run", lambda document, n=name, v=value: document["settings"].update({n: v}))
        assert pooled("run", other) == ([2] if name in SETTINGS_ASIDE else [1, 1]), name


@pytest.mark.parametrize(
    ("place", "name", "words"),
    [
        ("facts", "threads", "threads 8, but here it is 17"),
        ("facts", "engine_version", "engine version 1.0, but here it is 1.0x"),
        ("conditions", "gpu0_power_limit_w", "power limit 700 W, but here it is 1401 W"),
    ],
)
def test_a_refused_resume_names_what_changed(begun, cli, monkeypatch, place, name, words):
    now = MACHINE | {place: MACHINE[place] | {name: changed(MACHINE[place][name])}}
    monkeypatch.setenv("FAKE_BACKEND", json.dumps(now))
    done = cli("run", "--resume", "run")
    assert done.returncode == 1 and words in " ".join(done.stderr.split())


def test_a_laptops_power_limit_and_a_security_update_are_no_change():
    for name, limit, patch in (("a", 60, 1), ("b", 95, 2)):
        facts = {"power_limit_w": limit, "python": f"3.12.{patch}", "os": f"Linux 6.{patch} x86_64"}
        write_run(Path(name), facts=facts, device_class="laptop")
    assert pooled("a", "b") == [2]


@pytest.mark.parametrize("fact", [{"power_limit_w": 300}, {"threads": 2}])
def test_the_setup_travels_through_tables_and_datasets(said, fact):
    for name, facts in (("a1", {}), ("a2", {}), ("b", fact)):
        write_run(Path("runs", name), facts={"power_limit_w": 700, "threads": 8} | facts)
    said("dataset", "build", "runs", "--out", "dataset")
    energy.load("runs").to_csv("all.csv", sep=";", index=False)
    tables = [f"runs/{name}/results.csv" for name in ("a1", "a2", "b")]
    for sources in (["runs"], ["dataset"], ["all.csv"], [energy.load("runs")], tables):
        assert pooled(*sources) == [1, 2]


def test_a_copy_a_new_name_a_snapshot_and_a_dataset_count_once(begun, said):
    shutil.copytree("run", "snapshot")
    said("run", "--resume", "run")
    shutil.copytree("run", "copy")
    manifest = Path(shutil.copytree("run", "renamed"), "run.json")
    manifest.write_text(manifest.read_text().replace('"run_id": "run"', '"run_id": "mine"'))
    energy.load("run").assign(run_id="typed").round(4).to_csv("typed.csv", index=False)
    for copy in ("snapshot", "copy", "renamed", "typed.csv", "run/results.csv"):
        for sources in (("run", copy), (copy, "run")):
            assert analysis.table(*sources)["runs"].tolist() == [1, 1], copy
    write_run(Path("real"))
    said("dataset", "build", "real", "real/results.csv", "--out", "dataset")
    assert pooled("real", "dataset") == [1] and len(energy.load("dataset")) == 3


def test_a_wall_meters_log_adds_a_boundary_and_no_run(said):
    for name, cost in (("a", 1), ("b", 1.01)):
        write_run(Path("runs", name), precision=name, cost=lambda _, cost=cost: cost)
        start_s = json.loads(Path("runs", name, "run.json").read_text())["parts"][0]["unix_s"]
        power = pd.read_csv(Path("runs", name, "power.csv"))
        log = {"time": start_s + power["time_s"], "Power (W)": 80 + power["watts"]}
        pd.DataFrame(log).to_csv("plug.csv", index=False)
        wall = ("--power-log", "plug.csv", "--boundary", "wall", "--out", f"runs/{name}-wall")
        said("report", f"runs/{name}", *wall)
    cell = analysis.table("runs", where="batch=1", baseline="precision=a").iloc[1]
    assert (cell["runs"], cell["resolved"]) == (1, False)
    assert cell["ratio_lo"] < 1 < cell["ratio_hi"]
    said("dataset", "build", "runs", "--out", "dataset")
    assert energy.load("dataset").groupby("boundary").size().to_dict() == {"gpu": 6, "wall": 6}


def test_plain_tables_are_replicates_only_where_one_file_says_so(said, csv_file):
    files = [
        csv_file(n, batch=[1, 2], j_per_token=[j, j / 2]) for n, j in (("int4", 1), ("fp16", 3))
    ]
    described = [csv_file(f"m{j}", batch=[1], j_per_token=[j], model="m") for j in (1, 3)]
    for sources in (files, described):
        said("dataset", "build", *sources, "--out", "dataset")
        for found in (analysis.table(*sources), analysis.table("dataset")):
            assert sorted(found["value"])[-1] == 3 and set(found["runs"]) == {1}
    for names, more, runs in (
        (["int4", "fp16"], {}, [1, 1]),
        (["int4", "int8"], {}, [1, 1]),
        (["run1", "run2"], {}, [2]),
        (["monday", "tuesday"], {"setup": "my bench"}, [2]),
    ):
        file = csv_file(run_id=names, batch=1, j_per_token=[1, 3], **more)
        assert analysis.table(file)["runs"].tolist() == runs, names


def with_settings(name, **given):
    def edit(document):
        settings = Settings(**given)
        document["settings"], document["withheld"] = storable(settings)
        document["digests"] = digests(settings)
        document["columns"]["engine_options"] = " ".join(document["settings"]["engine_option"])
        document["parts"][0]["clock_s"] += ord(name) * 1e-9

    return twin("run", edit, name)


def test_private_values_are_compared_without_being_stored(begun):
    drafts = {"a": ("me", 5), "b": ("me", 5), "c": ("me", 1), "d": ("you", 5)}
    for name, (owner, tokens) in drafts.items():
        config = json.dumps({"model": f"s3://{owner}/draft", "num_speculative_tokens": tokens})
        with_settings(name, engine_option=(f"speculative-config={config}",))
    assert pooled(*drafts) == [1, 1, 2]
    row = energy.load("a").iloc[0]
    assert row["engine_options"].endswith('{"model":"(withheld)","num_speculative_tokens":5}')
    assert "s3:" not in Path("a/run.json").read_text() + row["setup"]


def test_a_digest_cannot_be_guessed_without_the_users_key(monkeypatch, tmp_path):
    settings = Settings(engine_path="/home/me/llama-server")
    mine = digests(settings)
    monkeypatch.setattr("energy.settings.private.user_config_path", lambda *_, **__: tmp_path)
    assert mine != digests(settings) == digests(settings)


def test_values_that_were_withheld_without_a_digest_never_equal_each_other():
    for name in ("a", "b"):
        document = json.loads((write_run(Path(name), status="running") / "run.json").read_text())
        document["settings"]["engine_option"] = ["speculative-config=(withheld)"]
        Path(name, "run.json").write_text(json.dumps(document))
    assert pooled("a", "b") == [1, 1]


LLAMA = {"models": [{"id": "simulated", "owned_by": "llamacpp"}]}


@pytest.mark.parametrize(
    ("one", "other", "named"),
    [
        ({"fingerprint": "vllm-0.35.0-tp4-ab"}, {"fingerprint": "vllm-0.20.0-dp4-ab"}, "tp4"),
        (*(LLAMA | {"pages": {"/props": {"total_slots": n}}} for n in (1, 8)), "slots 1"),
    ],
)
def test_two_servers_are_neither_pooled_nor_resumed(cli, mock, sweep, one, other, named):
    for name, behaviour in (("a1", one), ("a2", one), ("b", other)):
        url = mock(**behaviour).url
        assert sweep(url).returncode == 0
        Path("run").rename(name)
    assert pooled("a1", "a2", "b") == [1, 2]
    done = cli("run", "--resume", "a1", "--url", url, "--repeats", 2)
    assert done.returncode == 1 and named in " ".join(done.stderr.split())


def test_the_limit_on_answers_parts_runs_of_the_same_prompts(mock, sweep):
    Path("p.jsonl").write_text("".join(f'{{"prompt": "Say {n}."}}\n' for n in range(9)))
    url = mock(natural=lambda _: 6).url
    for name, most in (("a1", 4), ("a2", 4), ("b", 8)):
        assert sweep(url, "--prompts", "p.jsonl", "--new-tokens", most).returncode == 0
        Path("run").rename(name)
    assert pooled("a1", "a2", "b") == [1, 2]
