"""Every `--help`: its layout, and that its examples are true."""

import re
import shlex

import pytest
import typer

from energy.cli.app import app
from energy.cli.help_pages import PAGES
from energy.settings.options import OPTIONS, parse_options

EXAMPLES = sorted({example for page in PAGES.values() for example in page.examples.values()})
# The others measure, or name the reader's own files.
ON_SHIPPED_RUNS = [
    example
    for example in EXAMPLES
    if re.match(
        r"roofline|dataset list|(report|compare|table|plot|dataset build) \S+\db ?", example
    )
]


def commands(command=None, name=""):
    command = command or typer.main.get_command(app)
    yield name, command
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{name} {word}".strip())


def test_every_command_has_a_page():
    assert {name for name, _ in commands()} == set(PAGES)


@pytest.mark.parametrize("name", PAGES)
def test_a_help_has_an_example_and_groups_and_no_parser_notation(cli, name):
    done = cli(*name.split(), "--help")
    text, command = done.stdout, dict(commands())[name]
    assert done.returncode == 0 and text.startswith(f"Usage: energy {name}")
    assert max(map(len, text.splitlines())) <= 80
    assert re.search(rf"\nExamples:\n  # .*\n  energy {name}", text)
    assert not re.findall(
        r"[{}|]|<\w|\[(required|default|OPTIONS|ARGS|x)|\.\.\.\]?\.\.\.|None", text
    )

    sections = dict(re.findall(r"^(\S.*):\n((?:  .*\n)+)", text, re.MULTILINE))
    terms = {
        heading: re.findall(r"^  (\S+)", rows, re.MULTILINE) for heading, rows in sections.items()
    }
    assert set(terms.pop("Other")) <= {"-h,", "--version"}, "Give it a group in help_pages.py"
    grouped = [term for heading in PAGES[name].groups for term in terms[heading]]
    options = [p.opts[0] for p in command.params if p.opts[0].startswith("--")]
    assert sorted(grouped) == sorted({*options, *getattr(command, "commands", ())} - {"--version"})
    assert max(map(len, terms.values())) <= 9


def test_the_root_help_starts_with_doctor_and_run(cli):
    assert re.findall(r"^  energy (.*)", cli("--help").stdout, re.MULTILINE)[:2] == [
        "doctor",
        "run",
    ]


@pytest.mark.parametrize("example", [one for one in EXAMPLES if "--help" not in one])
def test_an_example_parses(example):
    words, command = shlex.split(example), typer.main.get_command(app)
    context = typer.Context(command, info_name="energy")
    while hasattr(command, "commands"):
        command = command.commands[word := words.pop(0)]
    values = command.make_context(word, words, context).params
    if word in ("run", "tune"):
        given = parse_options({name: values[name] or None for name in OPTIONS})
        assert len(given) == sum(f"--{name.replace('_', '-')} " in example for name in OPTIONS)


@pytest.mark.slow
@pytest.mark.parametrize("example", ON_SHIPPED_RUNS)
def test_an_example_on_shipped_runs_works(cli, example):
    done = cli(*shlex.split(example))
    assert done.returncode == 0, done.stderr
    assert done.stdout or "Wrote" in done.stderr


def test_the_examples_that_are_run_are_all_that_name_a_shipped_run():
    naming = {one for one in EXAMPLES if re.search(r"m5-pro|h100-", one)}
    assert naming and naming <= set(ON_SHIPPED_RUNS)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("report", "SOURCE is missing."),
        ("plot a", "--out FILE is missing."),
        ("dataset check", "PATH is missing."),
        ("run --format x", "--format cannot be 'x'. Choose table (default), csv or json."),
        ("plot a --out a.png --dpi 1.5", "--dpi cannot be '1.5'. Give a whole number."),
        ("report a --pue high", "--pue cannot be 'high'. Give a number."),
        (f"roofline --context {10**400}", "Give a number from"),
    ],
    ids=lambda text: text[:20],
)
def test_the_parsers_refusals_are_in_our_words(cli, arguments, message):
    done = cli(*arguments.split())
    assert done.returncode == 2 and message in " ".join(done.stderr.split())
