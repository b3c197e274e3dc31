"""A function that is called in a new process."""

import os
import subprocess
import sys

import pytest

from energy.errors import EnergyError, UsageError
from energy.sweep.child import call_in_child
from energy.sweep.observer import Observer
from fakes import child_calls


def test_a_large_argument_and_the_result_arrive_whatever_else_is_printed(
    tmp_path, monkeypatch, capfd, caplog
):
    (tmp_path / "sitecustomize.py").write_text("print('starting', end='', flush=True)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    assert call_in_child(child_calls.count, "x" * 1_000_000, Observer()) == 1_000_000
    assert caplog.messages == ["Counting."] and capfd.readouterr() == (
        "",
        f"a library's noise{os.linesep}",
    )


def test_an_engines_own_error_arrives_as_the_cores():
    with pytest.raises(UsageError) as error:
        call_in_child(child_calls.refuse, "Lower it.", Observer())
    assert type(error.value) is UsageError
    assert (error.value.cause, error.value.remedy) == ("Too long.", "Lower it.")


def test_a_bug_arrives_as_an_error_below_its_traceback(capfd):
    with pytest.raises(EnergyError, match="The run failed with TypeError"):
        call_in_child(child_calls.count, None, Observer())
    assert "Traceback" in capfd.readouterr().err


def test_standard_input_can_be_left_to_the_child_for_a_password():
    script = (
        "from energy.sweep.child import call_in_child\n"
        "from fakes.child_calls import read\n"
        "print(call_in_child(read, 'got ', None, keep_stdin=True))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], input="secret", text=True)
    assert printed == "got secret\n"


def test_an_interrupt_of_the_parent_lets_the_child_seal_its_run(tmp_path, capfd):
    class Interrupted(Observer):
        def say(self, message):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        call_in_child(child_calls.work_until_interrupted, "sealed", Interrupted())
    assert (tmp_path / "sealed").exists() and capfd.readouterr() == ("", "")
