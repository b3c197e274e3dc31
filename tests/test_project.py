"""Rules about the project as a whole: who imports whom, and what the manual must keep up with."""

import ast
import re
import runpy
from functools import cache
from pathlib import Path

import pytest
import typer

import energy
from energy import backend
from energy.cli.app import app
from energy.flags import FLAGS

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    ROOT / "CONTRIBUTING.md",
    ROOT / "CHANGELOG.md",
    ROOT / "runs/reference/README.md",
    *sorted(ROOT.glob("docs/**/*.md")),
]


@cache
def imports_and_calls(package):
    return [
        (path.relative_to(ROOT).as_posix(), node)
        for path in sorted((ROOT / package).rglob("*.py"))
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Import | ast.ImportFrom | ast.Call)
    ]


def nodes(package, kind):
    return [(path, node) for path, node in imports_and_calls(package) if isinstance(node, kind)]


def absolute_imports(package):
    found = [(path, name.name) for path, node in nodes(package, ast.Import) for name in node.names]
    found += [
        (path, node.module) for path, node in nodes(package, ast.ImportFrom) if not node.level
    ]
    assert found
    return found


def text(page):
    return (ROOT / page).read_text(encoding="utf-8")


def test_the_core_imports_no_engine_sensor_or_backend():
    banned = {"torch", "transformers", "mlx", "mlx_lm", "pynvml", "backends", "energy_backends"}
    assert [pair for pair in absolute_imports("energy") if pair[1].split(".")[0] in banned] == []


def test_backends_import_themselves_only_relatively():
    own = ("backends", "energy_backends")
    assert [pair for pair in absolute_imports("backends") if pair[1].startswith(own)] == []


def test_only_the_commands_print():
    printing = {
        path
        for package in ("energy", "backends")
        for path, name in absolute_imports(package)
        if name.startswith(("rich", "typer", "energy.cli"))
    } | {
        path for path, node in nodes("energy", ast.Call) if getattr(node.func, "id", "") == "print"
    }
    assert {path for path in printing if not path.startswith("energy/cli/")} == {
        "energy/__main__.py"
    }


def test_the_manuals_tables_and_output_are_what_scripts_update_docs_writes(cli):
    updated = runpy.run_path(str(ROOT / "scripts/update-docs"))["updated"]
    for page in PAGES:
        assert updated(page, lambda *words: cli(*words).stdout) == text(page), page.name
    assert "`--engine-option KEY=VALUE`" in text("docs/reference/commands.md")
    results = text("docs/reference/results.md")
    assert [name for name in (*FLAGS, *energy.load().columns) if f"`{name}`" not in results] == []


def test_the_manual_names_every_option():
    manual = set(re.findall(r"--[\w-]+", "".join(map(text, PAGES))))
    commands = typer.main.get_command(app).commands
    for command in [*commands.values(), *commands["dataset"].commands.values()]:
        for option in (name for p in command.params for name in p.opts if name.startswith("--")):
            assert option in manual


@pytest.mark.parametrize(
    "page",
    [*PAGES, *sorted(ROOT.glob("analysis/*.ipynb"))],
    ids=lambda page: page.relative_to(ROOT).as_posix(),
)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text(page)):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", text(path), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_pages_that_the_source_and_the_examples_name_exist():
    files = [*ROOT.glob("energy/**/*.py"), *ROOT.glob("backends/**/*.py"), *ROOT.glob("examples/*")]
    named = {page for file in files for page in re.findall(r"(?<!/)docs/[\w/-]+\.md", text(file))}
    assert named and [page for page in named if not (ROOT / page).exists()] == []


@pytest.mark.slow
def test_the_example_backend_runs(monkeypatch):
    example = {}
    exec(re.search(r"```python\n(.*?)```", text("docs/developers/backends.md"), re.S)[1], example)
    plugins = {"sleepy": example["SLEEPY"], "steady": example["SteadyMeter"]}
    installed = backend.load_plugin
    monkeypatch.setattr(
        backend, "load_plugin", lambda kind, name: plugins.get(name) or installed(kind, name)
    )
    results = energy.run("sleepy", batch=2, repeats=1, window=0.2)
    assert results["power_w"][0] == pytest.approx(10) and "frozen" in results["flags"][0]
