"""Jobs on another cluster. The real thing needs Slurm's database, so its programs are scripts."""

import os
import sys
from pathlib import Path

import pytest

import energy
from energy.study.runner import measure_study
from energy.sweep.observer import Observer

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no Slurm")

PROGRAMS = {
    "srun": "",
    "sbatch": 'cp "$1" script; echo Submitted batch job 7 on cluster far',
    "squeue": """case "$*" in *--clusters=far*)
        echo CLUSTER: far; echo "7|PENDING|None|$(sed -n 's/.*--job-name=//p' script)" ;; esac""",
}


class Leaving(Observer):
    def say(self, message):
        self.said = message

    def queued(self, counts):
        raise KeyboardInterrupt(dict(counts))


@pytest.mark.parametrize("way", ["clusters", "cluster", "SBATCH_CLUSTERS", "SLURM_CLUSTERS"])
def test_a_job_is_followed_on_the_cluster_that_it_was_sent_to(study, monkeypatch, tmp_path, way):
    for name, text in PROGRAMS.items():
        Path(name).write_text(f"#!/bin/sh\n{text}\n")
        Path(name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr("energy.study.runner.check_with_engines", lambda *_: None)
    path = study("" if way.isupper() else f'[slurm]\nadditional_parameters.{way} = "far"')
    observer = Leaving()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt, match="'pending': 1"):
        patch.setenv(way, "far")
        measure_study(path, Path("out"), True, observer)
    assert "#SBATCH --clusters=far\n" in Path("script").read_text()
    assert "scancel --name=energy-" in observer.said and observer.said.endswith(" --clusters=far")
    assert list(energy.run_study(study(""), "out", dry_run=True)["state"]) == ["queued"]
