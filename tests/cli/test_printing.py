"""Tables and progress bars in a terminal of 80 columns."""

import io
from pathlib import Path

from rich.console import Console

from energy.cli import progress


def test_a_long_name_gets_lines_of_its_own_and_no_figure_is_cut(cli):
    name = "Power of a rail with a very long name " * 3 + "[W]"
    Path("log.csv").write_text(f"time [s],{name},CPU power [W]\n0,10,5\n1,10,5\n2,10,5\n")
    shown = cli("integrate", "log.csv", "--column", 2, "--column", 3).stdout
    assert max(map(len, shown.splitlines())) <= 80
    assert f"Counted {name} 20.0 10.0 yes CPU power [W] 10.0 5.00 yes" in " ".join(shown.split())


def test_a_terminal_shows_the_study_and_its_run_with_names_as_text(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen = io.StringIO()
    monkeypatch.setattr(progress, "err", Console(file=screen, force_terminal=True, width=80))
    bar = progress.StudyProgress()
    bar.planned({"[red]a": 10, "b": 10}, 1)
    bar.starting("[red]a")
    bar.doing("Round 1, batch 2", 1, 4)
    bar.close()
    for text in ("about 18 s left", "1/3 finished", "[red]a: Round 1, batch 2", "1/4 windows"):
        assert text in screen.getvalue()


def test_a_table_of_runs_with_a_long_name_fits_too(cli):
    name = "m" * 78
    Path("runs.csv").write_text(f"model,batch,j_per_token\n{name},1,2\n{name},2,1\nb,1,4\nb,2,3\n")
    lines = cli("table", "runs.csv", "--rows", "model").stdout.splitlines()
    assert max(map(len, lines)) <= 80
    assert lines[lines.index(name) + 1].split() == ["2.00", "1.00"]
