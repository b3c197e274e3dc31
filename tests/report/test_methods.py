import json
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from energy.version import VERSION
from fakes.run_folder import write_run

ROOT = Path(__file__).parents[2]


def test_the_paragraph_holds_what_the_run_recorded(cli):
    paragraph, *entries = cli("report", ROOT / "tests/data/format-1", "--methods").stdout.split(
        "\n\n"
    )
    for fact in (
        "in bf16 on Simulated device under fake/tuned, with energy-per-token 0.1.0",
        "nvidia driver 0.simulated",
        "a power limit of 700 W",
        "from nvml every 50 ms, at the gpu boundary",
        "in 2 rounds",
        "windows of 0.505 to 0.507 s",
        "95% intervals over its rounds",
        "short_window",
    ):
        assert fact in paragraph
    assert len(entries) == 1
    assert "version 0.1.0" in entries[0]


def test_a_study_gets_one_paragraph_with_its_replicates(said, tmp_path):
    for name in ("a1", "a2", "b1", "b2"):
        facts = {"model_revision": f"rev-{name[0]}", "torch": "2.1.0", "pid": 4321}
        write_run(tmp_path / "study" / name, model=name[0], facts=facts)
    text = json.loads(said("report", "study", "--methods", "--format", "json"))["methods"]
    for fact in ("a at rev-a and b at rev-b", "torch 2.1.0", "4 runs, 2 of each set-up"):
        assert fact in text
    assert "4321" not in text
    assert "We ran b on" in said("report", "study", "--methods", "--run", "b2")


def test_an_estimate_is_never_said_to_be_read_from_a_sensor(said, csv_file):
    own = {"source": "energy-per-token", "meter": "estimate", "flags": "estimated"}
    text = said("report", csv_file(batch=[1, 1], j_per_token=[1, 1.1], **own), "--methods")
    assert "estimated and not measured" in text
    assert "read from" not in text


def test_a_shipped_run_is_credited_and_not_given_our_protocol(said):
    text = said("report", "m5-pro-qwen2.5-1.5b", "--methods")
    assert "published by Spliced [spliced]" in text
    assert "@misc{spliced," in text
    assert "https://github.com/splicedso/joule" in text
    assert "We ran" not in text


@pytest.mark.skipif(not shutil.which("bibtex"), reason="bibtex is not installed")
def test_bibtex_reads_the_references(cli, tmp_path):
    bibtex = json.loads(cli("report", "h100-llama3.1-8b", "--methods", "--format", "json").stdout)
    (tmp_path / "refs.bib").write_text(bibtex["bibtex"], encoding="utf-8")
    (tmp_path / "paper.aux").write_text("\\citation{*}\n\\bibstyle{plain}\n\\bibdata{refs}\n")
    subprocess.run(["bibtex", "paper"], check=True, capture_output=True)
    assert (tmp_path / "paper.bbl").read_text().count("\\bibitem") == 2


def test_a_runs_page_has_the_same_paragraph(said, folder):
    sentence = said("report", folder, "--methods").split(" [energy-per-token]")[0]
    assert sentence in (folder / "report.html").read_text(encoding="utf-8")


def test_the_citation_file_is_of_this_version():
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"] == VERSION


@pytest.mark.usefixtures("simulated_time")
def test_it_states_prompts_warm_up_order_resumes_idle_and_cores(cli, said, monkeypatch):
    monkeypatch.setattr("energy.machine.usable_cores", lambda: 6)
    sweep = ("run", "--backend", "fake", "--batch", "1..3", "--repeats", 2)
    said(*sweep, "--out", "whole")
    with monkeypatch.context() as patch:
        patch.setenv("FAKE_BACKEND", '{"lost_at": 3}')
        cli(*sweep, "--warm-up", 1, "--out", "resumed")
    said("run", "--resume", "resumed")
    whole, resumed = (said("report", name, "--methods") for name in ("whole", "resumed"))
    for fact in (
        "prompts were random",
        "core count of 6",
        "With no warm-up",
        "rising and falling order",
        "The run was not resumed",
        "Idle power was measured with the model loaded, in windows of 0.0200 s before and after",
    ):
        assert fact in whole
    assert "After a warm-up of" in resumed and "was stopped, and resumed once" in resumed
    table = said("report", "resumed/results.csv", "--methods")
    assert "core count of 6" in table and "resumed" not in table and "warm-up" not in table


@pytest.mark.parametrize(
    ("order", "words"), [("a1 a2 b1 b2", "one after the other"), ("a1 b1 b2 a2", "interleaved")]
)
def test_it_says_whether_replicates_followed_each_other(said, tmp_path, order, words):
    for name in order.split():
        write_run(tmp_path / "study" / name, model=name[0])
    assert words in said("report", "study", "--methods")
