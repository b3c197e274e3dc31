import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import energy
from energy.store.folder import read_manifest, read_windows
from energy.store.lock import locked
from energy.study.file import read_study
from energy.study.folder import StudyFolder
from energy.study.plan import plan_runs
from energy.study.preflight import check_with_engines
from energy.study.runner import measure_study
from energy.sweep.job import run_job
from energy.sweep.observer import Observer
from fakes.backend import true_watts
from fakes.study_backend import HOLD, events, until


@pytest.fixture(autouse=True)
def _logged(monkeypatch, tmp_path):
    monkeypatch.setenv("FAKE_STUDY_LOG", str(tmp_path / "log"))


@pytest.fixture
def quick(monkeypatch, simulated_time):
    """No new processes, and no waiting."""
    monkeypatch.setattr("energy.study.folder.run_job", lambda job, seen, **_: run_job(job, seen))
    monkeypatch.setattr("energy.study.runner.check_with_engines", lambda *_: None)


def loaded():
    return [event["model"] for event in events("log") if event["event"] == "load"]


def folders():
    return {path.parent.name for path in Path("out").glob("*/run.json")}


def start_held(monkeypatch, study):
    """A study in a new process, once its one run is held in its second window."""
    with monkeypatch.context() as patch:  # a start that measures nothing saves the next its checks
        patch.setattr(StudyFolder, "measure", lambda *_: None)
        energy.run_study(study('model = "held"'), "out")
    HOLD.touch()
    command = [sys.executable, "-m", "energy", "study", "study.toml", "--out", "out"]
    process = subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )
    until(lambda: len(events("log")) == 3)
    return process


def test_a_second_start_measures_nothing_and_gives_the_same_table(quick, study):
    path = study('[grid]\nmodel = ["a", "b"]\n[study]\nreplicates = 2')
    order = list(energy.run_study(path, "out", dry_run=True)["run_id"])
    results = energy.run_study(path, out="out")
    assert list(results["run_id"].unique()) == ["a-r1", "a-r2", "b-r1", "b-r2"]
    assert list(results["power_w"]) == pytest.approx([true_watts(1), true_watts(2)] * 4, rel=1e-2)
    assert results.attrs == {"folder": "out", "failures": {}}
    assert energy.run_study(path, "out").equals(results) and energy.load("out").equals(results)
    assert loaded() == [name[0] for name in order]


def test_each_replicate_has_a_seed_of_its_own_and_keeps_it(quick, study):
    path = study("[grid]\nseed = [0, 1]\n[study]\nreplicates = 2")
    energy.run_study(path, "out")

    def seeds():
        return [read_manifest(Path("out", name)).settings["seed"] for name in sorted(folders())]

    first = seeds()
    assert first[::2] == [0, 1] and len(set(first)) == 4
    path.write_text(path.read_text().replace("repeats = 1", "repeats = 2"))
    assert set(energy.run_study(path, "out")["repeats"]) == {2} and seeds() == first


def test_a_replicate_that_was_begun_with_the_files_seed_goes_on_with_it(quick, study, monkeypatch):
    path = study("[study]\nreplicates = 2")
    with monkeypatch.context() as patch:
        patch.setattr("energy.study.plan.with_seed", lambda run, _: run)
        energy.run_study(path, "out")
    path.write_text(path.read_text().replace("repeats = 1", "repeats = 2"))
    results = energy.run_study(path, "out")
    assert results.attrs["failures"] == {} and set(results["repeats"]) == {2}


def test_a_grown_file_runs_only_what_it_adds_though_the_names_change(quick, study):
    energy.run_study(study('model = "a"'), "out")
    grid = '[grid]\nmodel = ["a", "b"]\nprompt_tokens = [32, 64]\n'
    energy.run_study(study(grid), "out")
    added = {"a_prompt-tokens-64", "b_prompt-tokens-32", "b_prompt-tokens-64"}
    assert folders() == {"base", *added} and len(loaded()) == 4
    plan = energy.run_study(study(f"{grid}[study]\nreplicates = 2"), "out", dry_run=True)
    assert list(plan["state"]) == ["finished"] * 4 + ["new"] * 4


def test_more_repeats_add_rounds_even_where_addresses_set_the_runs_apart(quick, study):
    path = study('[grid]\nurl = ["http://one/?key=secret", "http://two"]')
    energy.run_study(path, "out")
    path.write_text(path.read_text().replace("repeats = 1", "repeats = 2"))
    assert list(energy.run_study(path, "out")["repeats"]) == [2] * 4
    assert len(folders()) == 2
    assert not any(b"secret" in p.read_bytes() for p in Path("out").rglob("*") if p.is_file())


def test_a_run_that_was_given_more_rounds_by_hand_stays_finished(quick, cli, study):
    path = study('[grid]\nmodel = ["a", "b"]')
    energy.run_study(path, "out")
    assert cli("run", "--resume", "out/a", "--repeats", "3").returncode == 0
    rounds = energy.run_study(path, "out").groupby("run_id")["repeats"].max()
    assert rounds.to_dict() == {"a": 3, "b": 1}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('seed = 2\n[grid]\nmodel = ["a", "b"]', "seed 1, not 2"),
        ('[grid]\nmodel = ["a", "b"]', "seed 1, not 0"),
        ('seed = 2\n[grid]\nmodel = ["a", "b"]\nnew_tokens = [32, 64]', "seed 1, not 2"),
        ('seed = 1\n[grid]\nmodel = ["a", "other/b"]', "another --model"),
    ],
)
def test_a_folder_whose_settings_changed_is_refused(quick, cli, study, text, words):
    energy.run_study(study('seed = 1\n[grid]\nmodel = ["a", "b"]'), "out")
    done = cli("study", study(text), "--out", "out")
    assert done.returncode == 2 and words in done.stderr
    assert len(loaded()) == 2


def test_edited_prompts_are_changed_settings(quick, study):
    Path("prompts.jsonl").write_text('"one"\n')
    energy.run_study(study('prompts = "prompts.jsonl"'), "out")
    Path("prompts.jsonl").write_text('"two, longer"\n')
    with pytest.raises(energy.EnergyError, match="another --prompts"):
        energy.run_study("study.toml", "out")


def test_folders_copied_without_the_ledger_are_held_to_their_own_settings(quick, study):
    energy.run_study(study("seed = 1"), "out")
    shutil.rmtree("out/.study")
    with pytest.raises(energy.EnergyError, match="--seed 1, not 0"):
        energy.run_study(study(""), "out")
    energy.run_study(study("seed = 1"), "out")
    assert len(loaded()) == 1


def test_the_ledger_keeps_the_form_that_earlier_releases_wrote(quick, study):
    energy.run_study(study('model = "org/a"\nseed = 3'), "out")
    marks = {"backend": "fake-study", "model": "1a9824c3c2fda48b", "batch": "1,2", "seed": "3"}
    marks |= {"window": "0.005", "repeats": "1", "max_time": "1", "warm_up": "0"}
    ledger = json.loads(Path("out/.study/ledger.json").read_text())
    assert ledger == {"runs": {"base": {"replicate": 1, "marks": marks}}, "arrays": {}}


def test_a_run_that_the_file_has_lost_is_kept_and_named(quick, study, caplog):
    energy.run_study(study('[grid]\nmodel = ["a", "b"]'), "out")
    assert set(energy.run_study(study('model = "b"'), "out")["run_id"]) == {"b"}
    assert folders() == {"a", "b"} and "no longer has a" in caplog.text


def test_failures_are_recorded_and_the_rest_go_on(quick, cli, study, monkeypatch):
    path = study('[grid]\nmodel = ["missing", "huge", "large", "a"]')
    monkeypatch.setenv("FAKE_BACKEND", '{"lost_at": 2}')
    done = cli("study", path, "--out", "out", "--format", "json")
    causes = {"missing": "no such model", "huge": "does not fit", "a": "GPU was lost"}
    assert done.returncode == 1 and "3 of 4 runs failed" in done.stderr
    assert json.loads(done.stdout)["failures"].keys() == causes.keys()
    for name, cause in causes.items():
        assert cause in Path(f"out/{name}.failed.txt").read_text()
        assert f"{name} failed: " in done.stderr

    monkeypatch.delenv("FAKE_BACKEND")
    done = cli("study", path, "--out", "out")
    assert "2 of 4 runs failed" in done.stderr and not Path("out/a.failed.txt").exists()
    assert "2 does not fit in memory" in done.stdout and loaded().count("large") == 1


def test_a_study_of_failures_alone_has_an_empty_table(quick, cli, study):
    done = cli("study", study('model = "missing"'), "--out", "out")
    assert done.returncode == 1 and "0 of 1" in done.stdout


def test_a_folder_takes_one_study_at_a_time(cli, study):
    Path("out/.study").mkdir(parents=True)
    with locked(Path("out/.study")):
        assert "Another `energy study`" in cli("study", study(""), "--out", "out").stderr


def test_what_an_engine_refuses_stops_the_study_before_its_first_run(cli, study):
    done = cli("study", study("[grid]\nprompt_tokens = [8, 8192]"), "--out", "out")
    assert done.returncode == 2 and "line 7 (grid.prompt_tokens, value 2)" in done.stderr
    assert loaded() == []


def test_a_missing_program_is_only_a_warning_and_a_crash_is_left_to_its_run(study, caplog):
    runs = plan_runs(read_study(study('[grid]\nmodel = ["no-program", "crashing"]')))
    check_with_engines(sorted(runs, key=lambda run: run.position), False, Observer())
    assert caplog.messages == ["A run is likely to fail. Its program is not installed."]


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["cpu", "auto"])
def test_a_missing_gguf_or_program_fails_only_its_run(cli, study, llama_server, backend):
    path = study(f"""
        [[setup]]
        label = "fine"
        [[setup]]
        label = "no-program"
        backend = "{backend}"
        engine = "llama.cpp"
        engine_path = "/home/ann/absent"
        [[setup]]
        label = "no-file"
        backend = "{backend}"
        model = "/home/ann/absent.gguf"
        engine_path = "{llama_server}"
        """)
    done = cli("study", path, "--out", "out", "--format", "json")
    failures = json.loads(done.stdout)["failures"]
    assert done.returncode == 1 and folders() == {"fine"}
    assert "/home/ann/absent is not a program" in failures["no-program"]
    assert "absent.gguf does not exist" in failures["no-file"]


def test_a_failures_file_holds_nothing_private_but_the_command_tells_all(quick, study, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, "/home/Ann Lee")
    monkeypatch.setattr("socket.gethostname", lambda: "node17")
    cause = (
        "node17 has no ../my lab/m.bin, nor /home/Ann Lee/lab/x, for hunter2 at http://lab:1/ or "
        f"10.1.2.3 in /scratch/lab/y. It ran out of threads=2: see {Path('out/a').absolute()}."
    )

    def load(_):
        raise energy.EnergyError(cause)

    monkeypatch.setattr("fakes.study_backend.StudyEngine.load", load)
    path = study('model = "../my lab/m.bin"\nengine_option = {api-key = "hunter2", threads = 2}')
    assert energy.run_study(path, "out").attrs["failures"] == {"base": cause}
    assert Path("out/base.failed.txt").read_text() == (
        "... has no ..., nor ... for ... at ... or ... in ... It ran out of threads=2: see a.\n"
    )


@pytest.mark.slow
def test_no_name_is_a_windows_device_or_passes_for_a_file_of_the_folder(quick, study):
    labels = ["CON", "nul.1", "com1", "run.json", "results.csv", "a.failed.txt", "console"]
    path = study(f"[grid]\nlabel = {labels}")
    names = {f"_{label.lower()}" for label in labels[:-1]} | {"console"}
    for _ in range(2):
        assert set(energy.run_study(path, "out")["run_id"]) == folders() == names
    assert len(loaded()) == len(labels) and set(energy.load("out")["run_id"]) == names


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot hold the folder")
@pytest.mark.parametrize("with_ledger", [True, False])
def test_a_run_that_was_begun_as_con_goes_on_there(quick, study, monkeypatch, with_ledger):
    path = study('label = "con"')
    with monkeypatch.context() as patch:
        patch.setattr("energy.study.matching.with_portable_name", lambda run: run)
        energy.run_study(path, "out")
    if not with_ledger:
        shutil.rmtree("out/.study")
    path.write_text(path.read_text().replace("repeats = 1", "repeats = 2"))
    assert set(energy.run_study(path, "out")["repeats"]) == {2} and folders() == {"con"}


@pytest.mark.slow
def test_each_run_has_its_own_process_and_an_ordinary_folder(cli, study, real_pages):
    done = cli("study", study('[grid]\nmodel = ["killed", "a"]'), "--out", "out")
    assert done.returncode == 1 and "killed failed: The run's process was killed" in done.stderr
    assert loaded() == ["killed", "a"] and "Traceback" not in done.stderr
    assert len({os.getpid(), *(event["pid"] for event in events("log"))}) == 3
    assert folders() == {"a"} and "<img" in Path("out/a/report.html").read_text("utf-8")
    assert cli("report", "out", "--run", "a").returncode == 0


@pytest.mark.slow
@pytest.mark.posix("signals between processes")
@pytest.mark.parametrize("sent", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_a_stopped_study_leaves_no_process_and_continues(quick, cli, study, monkeypatch, sent):
    with start_held(monkeypatch, study) as process:
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.Signals[sent])
        stderr = process.communicate(timeout=120)[1]
    assert children and not psutil.wait_procs(children, timeout=120)[1]
    assert sent == "SIGKILL" or (process.returncode == 130 and "continues" in stderr)
    kept = read_windows(Path("out/base"))
    HOLD.unlink()
    assert cli("study", "study.toml", "--out", "out").returncode == 0
    windows = read_windows(Path("out/base"))
    assert windows[:2] == kept and [w["batch"] for w in windows if "batch" in w] == [1, 2]


def test_sigterm_while_planning_is_an_interrupt(monkeypatch, study):
    def plan_runs(_):
        assert callable(signal.getsignal(signal.SIGTERM))  # or else the signal would end the tests
        signal.raise_signal(signal.SIGTERM)

    study('model = "a"')
    monkeypatch.setattr("energy.study.runner.plan_runs", plan_runs)
    with pytest.raises(KeyboardInterrupt):
        energy.run_study("study.toml", "out")
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


@pytest.mark.slow
def test_a_new_start_waits_for_the_run_of_a_killed_one(quick, study, monkeypatch):
    with start_held(monkeypatch, study) as first:
        (orphan,) = psutil.Process(first.pid).children()
        orphan.suspend()
        first.kill()
    HOLD.unlink()
    loads_while_waiting = []

    class Waiting(Observer):
        def doing(self, activity, done=0, total=None):
            if activity.startswith("Waiting for a run of the interrupted study"):
                loads_while_waiting.append(loaded())
                orphan.resume()

    try:
        outcome = measure_study(Path("study.toml"), Path("out"), False, Waiting())
    finally:
        with suppress(psutil.NoSuchProcess):
            orphan.resume()
    assert loads_while_waiting == [["held"]] and outcome.failures == {}
    assert list(energy.load("out")["repeats"]) == [1, 1]


@pytest.mark.parametrize("model", ["m.gguf", "m/model.safetensors"])
def test_a_replaced_model_is_said_and_measured_anew_on_request(cli, said, study, quick, model):
    Path(model).parent.mkdir(exist_ok=True)
    Path(model).write_bytes(b"GGUF one")
    file = study(f'[grid]\nmodel = ["{model.split("/")[0]}", "other"]\n')
    said("study", file, "--out", "out")
    name, before = min(folders()), energy.load("out")
    os.utime(model, (1, 1))
    said("study", file, "--out", "out")
    Path(model).write_bytes(b"GGUF another")
    refused = cli("study", file, "--out", "out")
    assert refused.returncode == 2 and not refused.stdout
    assert f"has changed since {name} began" in refused.stderr and "--remeasure" in refused.stderr
    states = energy.run_study(file, "out", dry_run=True).set_index("run_id")["state"]
    assert states.to_dict() == {name: "outdated", "other": "finished"}
    assert len(loaded()) == 2

    said("study", file, "--out", "out", "--remeasure")
    assert len(loaded()) == 3
    kept, after = energy.load("out/.replaced"), energy.load("out")
    assert set(before["run_uid"]) - set(after["run_uid"]) == set(kept["run_uid"])
    assert set(after["run_id"]) == {name, "other"}
    said("study", file, "--out", "out")


def test_each_run_keeps_the_study_without_what_is_private(said, study, quick):
    text = """# by me@example.org
Engine-Option = {threads = 2, api-key = "hunter2", draft = {model = "/home/me/d", tokens = 3}}
[grid]
model = ["/home/me/models/a", "org/b"]
[study]
replicates = 2
[slurm]
account = "my-lab"
"""
    said("study", study(text), "--out", "out")
    (public,) = {Path("out", name, "study.toml").read_text() for name in folders()}
    assert not any(word in public for word in ("/home", "hunter2", "my-lab", "example.org"))
    assert '\\"tokens\\":3' in public and "threads = 2" in public
    again = plan_runs(read_study(Path("out", min(folders()), "study.toml")))
    assert {run.name for run in again} == folders()
