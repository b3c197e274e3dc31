"""The manual's commands and Python. All are parsed, and all but `ONLY_PARSED` are run."""

import json
import re
import shlex
import sys
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import typer

from energy.cli.app import app
from energy.settings.options import OPTIONS, option_name, parse_options
from energy.store.folder import read_manifest, read_windows
from energy.sweep.choice import resolve
from fakes.openai_server import free_port
from fakes.run_folder import write_run
from fakes.tunable_world import tunable_world

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *sorted(p.relative_to(ROOT).as_posix() for p in ROOT.glob("docs/**/*.md"))]
TUTORIAL, PLUG_INS = "docs/tutorial.md", "docs/developers/backends.md"  # each has its own tests
DATA = {"toml", "json", "csv"}
# A line that starts with anything else must be one of our commands.
OTHER_PROGRAMS = r"make|pip|source|python|brew|sudo|vllm|trtllm-serve|ollama|nvidia-smi|scripts/\S+"
# These need a cluster or a real client, so they are parsed but not run.
ONLY_PARSED = {"--prometheus", "--slurm", "--listen"}
# What the simulated machine replaces.
HARDWARE = {"--backend", "--engine", "--engine-path", "--engine-option", "--gpus"}
SHORT = {"--window": 2, "--warm-up": 0, "--repeats": 2}


class Block(NamedTuple):
    language: str
    code: str
    file: str | None  # the last one that the page has named

    def commands(self):
        """The words after `energy`, and the file that the output is sent to."""
        lines = self.code.replace("\\\n", "").splitlines()
        if self.language == "console":
            lines = [lines[0].removeprefix("$ ")]
        for line in lines if self.language in ("sh", "console") else ():
            command, _, file = line.partition(" > ")
            program, *words = shlex.split(command, comments=True)
            if program == "energy":
                yield words, file
            else:
                assert re.match(rf"(\w+=\S+ )*({OTHER_PROGRAMS})( |$)", line), line
                assert "energy" not in words, line


def blocks(page):
    text = (ROOT / page).read_text(encoding="utf-8")
    for found in re.finditer(r"^ *```(.*)\n((?:.*\n)*?) *```", text, re.MULTILINE):
        files = re.findall(r"`([\w-]+\.(?:toml|jsonl|csv))`", text[: found.start()])
        yield Block(found[1], found[2], files[-1] if files else None)


def has_code(page):
    return any(block.language == "python" or any(block.commands()) for block in blocks(page))


def without(options, words):
    """Each of these options takes a value."""
    pairs = zip(["", *words], words, strict=False)
    return [word for before, word in pairs if not options & {before, word}]


@pytest.mark.parametrize("page", PAGES)
def test_every_command_is_accepted_by_the_command_line_and_the_settings(page):
    for block in blocks(page):
        assert block.language in {"sh", "console", "python", "text", *DATA}
        if block.language == "text":
            assert not re.search(r"^\W*energy [a-z]", block.code, re.MULTILINE)
        for words, _ in block.commands():
            command = typer.main.get_command(app)
            while hasattr(command, "commands"):
                command, words = command.commands[words[0]], words[1:]
            given = command.make_context(command.name, words).params
            if command.name in ("run", "tune"):
                resolve(parse_options({name: given[name] for name in OPTIONS}), ask_engine=False)


def test_the_page_of_plug_ins_has_only_the_two_examples_that_other_tests_run():
    assert [block.language for block in blocks(PLUG_INS)] == ["toml", "python", "python"]


def follow(page, call, study):
    """As a reader would: save the files, then run each command and each block of Python in turn.

    `study` has options that take the place of a study's hardware.
    """
    names = {}
    for block in blocks(page):
        if block.language in DATA:
            Path(block.file).write_text(block.code)
        if block.language == "toml":
            assert call("study", block.file, "--out", "unused", "--dry-run").returncode == 0
            added = "".join(f"\n{key} = {json.dumps(value)}" for key, value in study.items())
            code = re.sub(r"(?m)^(backend|engine|quantize).*", "", block.code)
            Path(block.file).write_text(re.sub(r"(?m)^\[run\].*", f"[run]{added}", code))
    for block in blocks(page):
        if block.language == "python":
            exec(block.code, names)
        for words, file in block.commands():
            if not ONLY_PARSED & set(words):
                done = call(*(sys.executable if word == "python" else word for word in words))
                assert done.returncode == 0, (words, done.stdout, done.stderr)
                if file:
                    Path(file).write_text(done.stdout, encoding="utf-8")


@pytest.fixture
def in_one_process(monkeypatch):
    """Saves a study the start of Python for each of its runs."""
    monkeypatch.setattr("energy.sweep.job.call_in_child", lambda work, *given, **_: work(*given))


def write_log_of(run, path):
    """In the format of GPU-Z, or else of a smart plug."""
    [part], windows = read_manifest(Path(run)).parts, read_windows(Path(run))
    times_s = np.arange(windows[0]["start_s"] - 5, windows[-1]["end_s"] + 5, 0.5)
    watts = np.full(len(times_s), 60.0) + np.arange(len(times_s)) % 3
    for window in windows:
        watts[(times_s > window["start_s"] - 1) & (times_s < window["end_s"] + 1)] += (
            100 + 5 * window["batch"] if "batch" in window else 0
        )
    stamps = [datetime.fromtimestamp(part.unix_s + time_s - part.clock_s) for time_s in times_s]
    gpu_z, plug = "Date , GPU Clock [MHz] , Board Power Draw [W] ,", "time,Volts,Power (W),"
    header = gpu_z if "GPU-Z" in path else plug
    rows = (f"{t:%Y-%m-%d %H:%M:%S.%f},230,{w}," for t, w in zip(stamps, watts, strict=True))
    Path(path).write_text("\n".join([header, *rows, ""]))


def write_what_the_reader_has(page):
    if page == "docs/tuning.md":
        for build in ("old", "new"):
            for number in range(3):
                write_run(Path(build, str(number)), cost=lambda _, n=number: 1 + n / 500)
    if page == "docs/reference/files.md":
        write_run(Path("runs/my-run"))
        header = "timestamp, index, power.draw [W], power.draw.instant [W]\n"
        rows = (f"2026/01/02 08:00:{s:02}.000, 0, {300 + s} W, {301 + s} W\n" for s in range(30))
        Path("gpu.csv").write_text(header + "".join(rows))


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if page not in (TUTORIAL, PLUG_INS) and has_code(page)]
)
def test_a_pages_commands_work_in_turn_on_a_simulated_gpu(
    page, cli, driver_folder, in_one_process, monkeypatch
):
    # Under names that do not give the simulation away, so that `energy share` takes its run.
    monkeypatch.setenv("FAKE_BACKEND", '{"device": "GPU X", "columns": {"engine": "torch"}}')

    def call(command, *words):
        if "--power-log" in words:
            write_log_of(words[0], words[words.index("--power-log") + 1])
        if command not in ("run", "tune") and "--url" not in words:
            return cli(command, *words)
        way = "url" if "--url" in words else "engine"
        if command == "watch":
            ours = {"--duration": 60} | ({"--export": free_port()} if "--export" in words else {})
        elif "--resume" in words:
            ours = {}
        else:
            ours = SHORT | {"--batch": "1,2" if command == "run" else 8}
            ours |= {"--new-tokens": 20} if way == "url" else {"--backend": "fake"}
        if way == "url":
            ours |= {"--url": "http://localhost:1", "--model": "simulated"}
        if "--rate" in words:
            del ours["--batch"]
        replaced = HARDWARE | set(ours) | (set() if "none" in words else {"--meter"})
        with tunable_world(driver_folder, "datacenter", way=way) as world:
            world.server.behaviour.counters = "vllm"
            if command == "watch":
                world.inject("client of vLLM", 10, 30)
            return cli(command, *without(replaced, words), *chain(*ours.items()))

    write_what_the_reader_has(page)
    follow(page, call, {"backend": "fake", "repeats": 2, "window": 0.005})


def follow_the_tutorial(cli, **options):
    """Gives its dataset."""
    added = [w for name, value in options.items() for w in (option_name(name), value)]
    follow(TUTORIAL, lambda *words: cli(*words, *(added if words[0] == "run" else ())), options)
    made = ("first.html", "context.tex", "context.pdf", "context.caption.txt")
    assert all(Path(name).stat().st_size for name in made)
    published = pd.read_csv("context-dataset/results.csv")
    assert published.groupby("prompt_tokens")["run_id"].nunique().to_dict() == {32: 2, 256: 2}
    return published


@pytest.mark.slow
def test_the_tutorial_works_on_a_simulated_gpu(cli):
    assert not follow_the_tutorial(cli, backend="fake")["flags"].str.contains("estimated").any()


@pytest.mark.slow
def test_the_tutorial_works_on_a_cpu_without_a_sensor(cli, sysfs, in_one_process, monkeypatch):
    monkeypatch.setattr("energy_backends.meters.linux.rapl.ROOT", sysfs.root / "powercap")
    monkeypatch.setattr("energy_backends.engines.probe.BUFFER_BYTES", 1 << 20)
    short = {"model": "random:tiny", "new_tokens": 4, "window": 0.05, "repeats": 2, "mode": "plain"}
    published = follow_the_tutorial(cli, backend="cpu", **short)
    assert set(published["meter"]) == {"estimate"}
    assert published["flags"].str.contains("estimated").all()
