"""What runs as root, when a password is asked for, and that no sampler outlives us."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from time import perf_counter, sleep

import psutil
import pytest

from energy.backend import Target
from energy.errors import EnergyError
from energy.settings import Settings
from energy_backends.meters.apple.powermetrics import ARGUMENTS, PowermetricsMeter

AS_USER = "import os, sys; os.geteuid = lambda: 501\n"
START_METER = """
import fcntl, termios
if sys.argv[1] == "terminal":
    fcntl.ioctl(0, termios.TIOCSCTTY)
from energy.backend import Target, find_meter
from energy.errors import EnergyError
from energy.settings import Settings
try:
    find_meter("powermetrics")(Target("any", interactive=sys.argv[2] == "ask"), Settings()).close()
    print("started")
except EnergyError as error:
    print(error)
"""


def eventually(condition):
    deadline_s = perf_counter() + 60
    while not condition():
        assert perf_counter() < deadline_s
        sleep(0.02)


def survivors(mac):
    def running(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    programs = ("sudo", "powermetrics", "macmon", "caffeinate")
    return [name for name in programs for pid, _ in mac.calls(name) if running(pid)]


def test_only_powermetrics_runs_under_sudo_with_the_arguments_of_the_documented_rule(mac):
    PowermetricsMeter(Target("apple"), Settings()).close()
    ((_, arguments),) = mac.calls("sudo")
    assert arguments == ["-n", str(mac.folder / "powermetrics"), *ARGUMENTS]
    page = (Path(__file__).parents[3] / "docs/laptop.md").read_text(encoding="utf-8")
    rule = re.search(r"NOPASSWD: /usr/bin/powermetrics (.*)", page)[1]
    assert rule == " ".join(ARGUMENTS).replace(",", r"\,")


def test_a_refusal_spells_out_the_sudoers_rule_for_exactly_the_command_that_was_tried(mac):
    mac.behave(sudo="denied")
    with pytest.raises(EnergyError) as refused:
        PowermetricsMeter(Target("apple"), Settings())
    ((_, (_, _, *tried)),) = mac.calls("sudo")
    rule = re.search(
        r"`NAME ALL=\(root\) NOPASSWD: /usr/bin/powermetrics (.*)`$", refused.value.remedy
    )
    assert rule[1] == " ".join(tried).replace(",", r"\,")


def test_root_needs_no_sudo(mac, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    PowermetricsMeter(Target("apple"), Settings()).close()
    assert (len(mac.calls("powermetrics")), mac.calls("sudo")) == (1, [])


@pytest.mark.parametrize(
    ("sudo", "place", "may", "typed", "questions", "outcome"),
    [
        ("password", "terminal", "ask", "secret", 1, "started"),
        ("forgetful", "terminal", "ask", "secret\nsecret", 2, "started"),  # timestamp_timeout=0
        ("password", "terminal", "ask", "wrong", 1, "sudo refused"),
        ("password", "terminal", "never", "secret", 0, "no cached password"),
        ("password", "elsewhere", "ask", "secret", 0, "no cached password"),
    ],
)
@pytest.mark.slow
def test_the_password_is_asked_for_as_needed_and_only_in_a_terminal(
    mac, sudo, place, may, typed, questions, outcome
):
    mac.behave(sudo=sudo)
    keyboard, terminal = os.openpty()
    os.write(keyboard, f"{typed}\n".encode())
    done = subprocess.run(
        [sys.executable, "-c", AS_USER + START_METER, place, may],
        stdin=terminal if place == "terminal" else subprocess.DEVNULL,
        capture_output=True,
        text=True,
        start_new_session=True,
        timeout=60,
    )
    os.close(keyboard)
    os.close(terminal)
    assert outcome in done.stdout, done.stderr
    assert sum(arguments[0] != "-n" for _, arguments in mac.calls("sudo")) == questions
    eventually(lambda: not survivors(mac))


@pytest.mark.parametrize("unreachable", [False, True])
def test_closing_ends_the_sampler_even_if_no_signal_reaches_it(mac, unreachable):
    mac.behave(unreachable=unreachable)
    meter = PowermetricsMeter(Target("apple"), Settings())
    eventually(lambda: survivors(mac) == ["sudo", "powermetrics"])
    meter.close()
    assert survivors(mac) == []


@pytest.mark.slow
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_no_sampler_outlives_a_run(mac, name):
    mac.behave(unreachable=True)
    program = AS_USER + (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from energy.cli.app import main; main()"
    )
    options = "run --backend fake --meter powermetrics,macmon --repeats 999 --out run"
    with subprocess.Popen(
        [sys.executable, "-c", program, *options.split()], start_new_session=True
    ) as run:
        try:
            eventually(lambda: Path("run/run.json").exists() and len(survivors(mac)) == 5)
            # A terminal sends Ctrl-C to the whole group.
            (os.killpg if name == "SIGINT" else os.kill)(run.pid, getattr(signal, name))
            assert run.wait(60) == (-signal.SIGKILL if name == "SIGKILL" else 130)
        finally:
            run.kill()
    eventually(lambda: not survivors(mac))
