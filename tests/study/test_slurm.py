"""Studies on a real Slurm of one node, in network and process namespaces of its own."""

import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import energy
from energy.store.folder import read_windows
from fakes.study_backend import HOLD, events, until

pytestmark = pytest.mark.slow

PROGRAMS = ("unshare", "nsenter", "ip", "munged", "slurmctld", "slurmd", "sbatch")
UNSHARE = ["unshare", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
STUDY = ("study", "study.toml", "--out", "out")
CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
JobRequeue=0
KillWait=2
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 State=IDLE
PartitionName=main Nodes=ALL Default=YES
"""
START = """
ip link set lo up
ip address add 127.0.0.2/8 dev lo  # with 127.0.0.1 alone, no name resolves
munged --force --key-file=key --socket=$PWD/munge.socket --pid-file=munge.pid --seed-file=seed \
    --log-file=$PWD/munge.log
slurmctld -D & slurmd -D &
touch started
wait
"""


class Cluster:
    def __init__(self, pid, config):
        self._enter = ["nsenter", "--target", str(pid), "--net", "env", f"SLURM_CONF={config}"]

    def run(self, *command):
        return subprocess.run([*self._enter, *command], capture_output=True, text=True, timeout=300)

    def wrap(self, program, folder):
        """Write a program of this name that runs the real one in the cluster's network."""
        command = shlex.join([*self._enter, shutil.which(program)])
        (folder / program).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (folder / program).chmod(0o755)

    def jobs(self, fields="%i", states="all"):
        """This test's jobs."""
        listed = self.run("squeue", "-h", "-r", f"--states={states}", f"--format=%Z|{fields}")
        rows = (line.split("|", 1) for line in listed.stdout.splitlines())
        return [row for folder, row in rows if Path(folder) == Path.cwd()]


@pytest.fixture(scope="module")
def slurm():
    if missing := [program for program in PROGRAMS if not shutil.which(program)]:
        pytest.skip(f"needs {', '.join(missing)}")
    if subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make namespaces")
    with tempfile.TemporaryDirectory() as folder:  # short, for the sockets' paths
        config, key = Path(folder, "slurm.conf"), Path(folder, "key")
        config.write_text(CONFIG.format(host=socket.gethostname().split(".")[0], folder=folder))
        key.write_bytes(os.urandom(128))
        environment = os.environ | {"SLURM_CONF": str(config)}
        with subprocess.Popen([*UNSHARE, "sh", "-ec", START], cwd=folder, env=environment) as node:
            try:
                until(lambda: Path(folder, "started").exists() or node.poll() is not None)
                assert node.poll() is None
                cluster = Cluster(node.pid, config)
                until(lambda: cluster.run("sinfo", "-h", "--format=%t").stdout.strip() == "idle")
                yield cluster
            finally:
                node.kill()


@pytest.fixture(autouse=True)
def _on_the_login_node(slurm, monkeypatch, tmp_path):
    (tmp_path / "bin").mkdir()
    for program in ("sbatch", "squeue"):
        slurm.wrap(program, tmp_path / "bin")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("FAKE_STUDY_LOG", str(tmp_path / "log"))
    monkeypatch.setattr("energy.study.cluster.queue._FIRST_POLL_S", 0.2)


def start_study():
    command = [sys.executable, "-m", "energy", *STUDY, "--slurm"]
    return subprocess.Popen(command, stderr=subprocess.PIPE)


def happened(event, model):
    return [one for one in events("log") if (one["event"], one["model"]) == (event, model)]


def held_job(slurm, windows=2):
    until(lambda: len(happened("window", "held")) == windows)
    (job,) = slurm.jobs(states="running")
    return job


def test_a_study_is_left_and_rejoined_and_its_killed_job_is_requeued(slurm, cli, study):
    study(
        'repeats = 2\n[grid]\nmodel = ["held", "a"]',
        '[run]\nbackend = "fake-study"\nbatch = "1,2"\n',
    )
    HOLD.touch()
    with start_study() as first:
        job = held_job(slurm)
        first.send_signal(signal.SIGINT)
        assert b"jobs go on" in first.communicate(timeout=120)[1]
    assert slurm.jobs("%h", states="running") == ["NO"]  # its node is not shared
    assert "still in Slurm's queue" in cli(*STUDY).stderr
    assert "queued" in cli(*STUDY, "--dry-run").stdout
    kept = read_windows(Path("out/held"))

    with start_study() as second:
        assert slurm.run("scontrol", "requeue", job).returncode == 0  # as pre-emption does
        assert held_job(slurm, windows=4) == job
        assert slurm.run("scancel", "--signal=USR2", job).returncode == 0  # as the time limit does
        until(lambda: len(happened("load", "held")) == 3)
        HOLD.unlink()
        stderr = second.communicate(timeout=300)[1]
    assert second.returncode == 0 and b"Submitted" not in stderr, stderr
    assert (
        len(slurm.jobs()) == 2 and "Restarts=2" in slurm.run("scontrol", "show", "job", job).stdout
    )

    windows = read_windows(Path("out/held"))
    assert windows[: len(kept)] == kept
    work = [(w["part"], w["round"], w["batch"]) for w in windows if w["kind"] == "work"]
    assert work == [(1, 1, 1), (2, 1, 2), (3, 2, 2), (3, 2, 1)]
    assert list(energy.load("out")["repeats"]) == [2] * 4
    assert [event["event"] for event in events("log")[:2]] == ["fetch"] * 2
    assert {event["offline"] for event in happened("load", "held")} == {"1"}
    assert not list(Path("out").rglob("*.pkl"))


def test_a_refused_or_cancelled_job_and_a_missing_model_are_failures(slurm, study):
    study("""
        [[setup]]
        model = "missing"
        [[setup]]
        model = "a"
        slurm = { partition = "none" }
        [[setup]]
        model = "held"
        slurm = { timeout_min = 7, exclusive = false, name = "my job" }
        """)
    HOLD.touch()
    with start_study() as process:
        job = held_job(slurm)
        assert slurm.jobs("%l %h %.6j") == ["7:00 OK my-job"]
        slurm.run("scancel", job)
        assert b"3 of 3 runs failed" in process.communicate(timeout=120)[1]
    causes = {"missing": "no such model", "a": "partition", "held": "cancelled"}
    for name, cause in causes.items():
        assert cause in Path(f"out/{name}.failed.txt").read_text()


def test_a_job_that_failed_unwatched_is_reported_before_it_is_tried_again(slurm, cli, study):
    study('model = "huge"')
    assert slurm.run("scontrol", "update", "partition=main", "state=down").returncode == 0
    with start_study() as first:
        assert any(b"1 pending" in line for line in first.stderr)
        first.kill()
    slurm.run("scontrol", "update", "partition=main", "state=up")
    until(lambda: slurm.jobs("%T") == ["FAILED"])
    for jobs in (1, 2):
        done = cli(*STUDY, "--slurm", "--format", "json")
        assert "does not fit" in json.loads(done.stdout)["failures"]["base"]
        assert done.returncode == 1 and len(slurm.jobs()) == jobs


def test_a_run_is_one_task_though_its_node_has_room_for_more(slurm, cli, study):
    # Slurm hands cpus_per_task on to srun by itself, except in 22.05 and 23.02.
    study("""
        model = "a"
        [slurm]
        cpus_per_task = 1
        setup = ["export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK"]
        """)
    assert cli(*STUDY, "--slurm").returncode == 0
    tasks = list(Path("out/.study/slurm").glob("*_log.out"))  # each has a log
    assert len(tasks) == len(happened("load", "a")) == 1 and not list(Path("out").glob("*.txt"))


def test_neither_an_enclosing_job_nor_a_variable_changes_the_job(slurm, cli, study, monkeypatch):
    study("""
        model = "a"
        [slurm]
        partition = "main"
        timeout_min = 7
        srun_args = ["--ntasks=2"]
        """)
    variables = {
        **{"SLURM_JOB_ID": "999", "SLURM_CPUS_PER_TASK": "64", "SLURM_CPU_BIND": "mask_cpu:0xF0"},
        **{"SLURM_NTASKS": "2", "SRUN_CPUS_PER_TASK": "64", "CUDA_VISIBLE_DEVICES": "5"},
        **{"SBATCH_JOB_NAME": "other", "SBATCH_PARTITION": "none", "SBATCH_TIMELIMIT": "1"},
        **{"SBATCH_ARRAY_INX": "1-3", "SBATCH_ACCOUNT": "lab"},
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert cli(*STUDY, "--slurm").returncode == 0
    assert slurm.jobs("%l %.7j %a") == ["7:00 energy- lab"]  # the file names no account
    assert [event["gpus"] for event in happened("load", "a")] == [None]
    assert len(list(Path("out/.study/slurm").glob("*_log.out"))) == 1
    assert variables.items() <= os.environ.items()


def test_a_link_stands_in_for_a_folder_that_slurm_would_misread(slurm, cli, study):
    Path("100%test").mkdir()
    Path("it's 70%").symlink_to("100%test")
    assert cli("study", study(""), "--out", "it's 70%", "--slurm").returncode == 0
    assert len(list(Path("100%test/.study/slurm").glob("*_log.out"))) == 1
