import io
import json
import shutil
import subprocess

import pandas as pd
import pytest

import energy
from energy import analysis
from energy.errors import UsageError
from energy.results.savings import summarise
from fakes.run_folder import write_run

HOSTILE = '[a_b&c%d$e#f{g}~^\\input <i>|"`--é模'
needs_tex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")


@pytest.fixture
def pair(csv_file):
    """Three runs in each of two precisions, whose ratio is resolved at batch 1 and not at 2."""
    return csv_file(
        run_id=[name for name in "abcdef" for _ in (1, 2)],
        model=HOSTILE,
        precision=["bf16"] * 6 + ["int4"] * 6,
        batch=[1, 2] * 6,
        j_per_token=[20, 10, 21, 11, 22, 12, 10, 10, 10.5, 11, 11, 11.5],
        boundary="gpu",
    )


def compiled(tmp_path, body):
    source = f"\\documentclass{{article}}\\usepackage{{booktabs}}\\begin{{document}}\n{body}\n"
    (tmp_path / "paper.tex").write_text(source + "\\end{document}", encoding="utf-8")
    command = ["pdflatex", "-no-shell-escape", "-halt-on-error", "-interaction=batchmode", "paper"]
    done = subprocess.run(command, capture_output=True)
    log = (tmp_path / "paper.log").read_text(errors="replace")
    assert done.returncode == 0, log[-1500:]
    return log


def test_18_runs_fit_one_screen(cli, study_rounds, tmp_path):
    summarise(study_rounds()).to_csv(tmp_path / "study.csv", index=False)
    lines = cli("table", "study.csv").stdout.splitlines()
    assert max(map(len, lines)) <= 80
    assert len(lines) <= 30
    assert sum(line.count("±") == 4 for line in lines) == 18


def test_json_has_one_object_a_cell(said, pair):
    options = ("--rows", "precision", "--baseline", "precision=BF16", "--format", "json")
    cells = json.loads(said("table", pair, *options))["results"]
    assert [(c["precision"], c["batch"], c["runs"], c["resolved"]) for c in cells] == [
        ("bf16", 1, 3, None),
        ("bf16", 2, 3, None),
        ("int4", 1, 3, True),
        ("int4", 2, 3, False),
    ]
    assert [cells[0][f"value{end}"] for end in ("_lo", "", "_hi")] == pytest.approx(
        [21 - 2.484, 21, 21 + 2.484], abs=1e-3
    )
    assert (cells[0]["ratio"], cells[2]["ratio"]) == (1, pytest.approx(0.5))


def test_a_ratio_that_is_not_resolved_is_marked(said, pair):
    text = said("table", pair, "--baseline", "precision=bf16")
    # Each side's relative error is 2.75% at batch 1, and t(4) is 2.776.
    assert "int4 0.500× (0.449–0.557) 0.985× (0.819–1.18)?" in text
    assert "? may be chance" in text


def test_flags_and_unlike_boundaries_become_footnotes(said, csv_file):
    path = csv_file(
        run_id=list("aabb"),
        device=list("xxyy"),
        boundary=["chip", "chip", "wall", "wall"],
        batch=[1, 2, 1, 2],
        j_per_token=[40, 20, 80, 50],
        flags=["estimated", "estimated;noisy", "estimated", "estimated"],
    )
    text = said("table", path)
    assert "x [a] 40.0 20.0[b] y [c] 80.0 50.0" in text
    assert "[a] Covers the processor or SoC, without memory (chip)" in text
    assert "[b] noisy" in text
    assert "Not like for like" in text
    assert text.count("estimated: Energy is estimated") == 1
    assert "(wall), over the processor" in said("table", path, "--baseline", "device=x")


def test_a_difference_that_no_key_shows_is_named(said, csv_file):
    path = csv_file(run_id=list("ab"), model=list("ab"), engine=list("xy"), batch=1, j_per_token=1)
    assert "also differ in engine (x, y)" in said("table", path, "--rows", "model")


def test_a_saving_against_a_size_that_is_not_shown_names_it(said, csv_file):
    path = csv_file(batch=[1, 2, 7, 8], j_per_token=[8, 4, 2, 1])
    options = ("table", path, "--value", "saving_pct")
    assert "of its own run: 1 or 7" in said(*options, "--where", "batch=1,2,8")


def test_each_run_is_at_its_main_boundary_unless_told(table):
    run = table(batch=1, boundary=["chip", "system"], j_per_token=[20, 50])
    assert analysis.table(run)["value"].tolist() == [20]
    assert analysis.table(run, boundary="system")["value"].tolist() == [50]
    with pytest.raises(UsageError, match="No row meets"):  # and not the other boundary instead
        analysis.table(run, where="j_per_token>30")
    assert analysis.table(run, rows="boundary")["value"].tolist() == [20, 50]


def test_a_run_named_twice_counts_once_and_namesakes_twice(tmp_path, table):
    folder = write_run(tmp_path / "study" / "one")
    twice = analysis.table(folder, folder.parent, folder / "results.csv", energy.load(folder))
    assert twice["runs"].tolist() == [1, 1, 1]
    a, b = (table(batch=[1], j_per_token=value) for value in (1, 2))
    assert analysis.table(a, b)["value"].tolist() == [1, 2]
    with pytest.raises(UsageError, match="its own run_id"):
        analysis.table(pd.concat([a, b]))


@pytest.mark.parametrize(("fact", "key"), [("model_revision",) * 2, ("torch", "engine_version")])
def test_what_only_the_run_folder_records_parts_runs_too(cli, tmp_path, fact, key):
    for name in "ab":
        write_run(tmp_path / "study" / name, facts={fact: name}, engine="torch/tuned")
    assert f"Add {key} to" in cli("table", "study", "--rows", "model").stderr


def test_names_stay_text_in_csv_and_markdown(cli, csv_file):
    path = csv_file(model="=1|<b>*", batch=[1], j_per_token=1)
    options = ("table", path, "--rows", "model", "--format")
    assert pd.read_csv(io.StringIO(cli(*options, "csv").stdout))["model"][0] == "'=1|<b>*"
    assert r"| =1\|\<b\>\* | 1.00 |" in cli(*options, "markdown").stdout


def test_latex_aligns_decimal_points(cli, csv_file):
    path = csv_file(run_id=list("ab"), model=["a_&%$", "b"], batch=1, j_per_token=[105, 7.25])
    text = cli("table", path, "--format", "latex").stdout
    assert r"a\_\&\%\$ & 105\phantom{.00} &" in text
    assert "b & 7.25 &" in text


@needs_tex
def test_latex_compiles_with_any_name(cli, pair, tmp_path):
    choices = (
        ("--rows", "model,precision", "--baseline", "precision=bf16"),
        ("--rows", "batch", "--columns", "model,precision", "--value", "marginal_j"),
        ("--where", "precision=int4"),
    )
    parts = [cli("table", pair, *options, "--format", "latex").stdout for options in choices]
    methods = cli("report", pair, "--methods", "--format", "latex").stdout
    assert all(r"a\_b\&c\%d\$e" in part for part in (*parts, methods))
    assert "Missing character" not in compiled(tmp_path, "".join(parts) + methods.split("@misc")[0])


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (("--rows", "model"), "Add precision to"),
        (("--rows", "modle"), "Did you mean model"),
        (("--rows", "batch", "--columns", "batch"), "both"),
        (("--value", "device"), "text"),
        (("--value", "ttft_ms"), "None of these runs has ttft_ms"),
        (("--baseline", "precision=fp8"), "It holds bf16, int4"),
        (("--baseline", "precision=*"), "several"),
        (("--rows", "precision", "--baseline", "boundary=gpu"), "Add boundary to"),
        (("--boundary", "wall"), "wall"),
    ],
)
def test_wrong_options_are_named(cli, pair, arguments, named):
    done = cli("table", pair, *arguments)
    assert (bool(done.returncode), done.stdout) == (True, "")
    assert named in done.stderr
