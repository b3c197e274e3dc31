from pathlib import Path

import pytest

RUN = '[run]\nbackend = "fake-study"\nbatch = "1,2"\nrepeats = 1\nwindow = 0.005\n'


@pytest.fixture
def study():
    """Writes study.toml. The text goes on from line 6, in [run]."""

    def write(text, run=RUN):
        Path("study.toml").write_text(run + text, encoding="utf-8", newline="\n")
        return Path("study.toml")

    return write
