"""How CI could pass without testing: a skip, and a heavy check that is not run."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SKIPPING = """
import pytest

def test_program():
    pytest.skip("it is not on PATH")

@pytest.mark.cuda
def test_gpu():
    pytest.skip("needs a GPU")
"""


@pytest.mark.parametrize(
    ("required", "summary"), [("1", "1 failed, 1 skipped, 1 error"), ("", "3 skipped")]
)
def test_a_missing_program_fails_ci_and_a_missing_gpu_does_not(required, summary):
    Path("test_a.py").write_text(SKIPPING)
    Path("test_b.py").write_text("import pytest\npytest.importorskip('absent_package')\n")
    options = ["-p", "fixtures.skips", "--continue-on-collection-errors", "-W", "ignore"]
    env = os.environ | {"ENERGY_REQUIRE_PROGRAMS": required, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options], env=env, capture_output=True, text=True
    )
    assert summary in done.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="CI's scripts are Linux's")
def test_a_heavy_check_runs_until_it_passes_and_again_after_a_change_or_for_a_release():
    def write(name, text):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
        Path(name).chmod(0o755)

    def runs(*options):
        env = os.environ | {"ENERGY_VLLM": "vllm"}
        done = subprocess.run([".ci/heavy", "vllm", *options], env=env, capture_output=True)
        return b"tested" in done.stdout, done.returncode

    subprocess.run(["git", "init", "-q"], check=True)
    Path(".ci").mkdir()
    shutil.copy(ROOT / ".ci/heavy", ".ci")
    write(".venv/bin/pytest", "#!/bin/sh\necho tested; exit 1\n")
    assert [runs(), runs()] == [(True, 1), (True, 1)]
    write(".venv/bin/pytest", "#!/bin/sh\necho tested\n")
    assert [runs(), runs(), runs("--all")] == [(True, 0), (False, 0), (True, 0)]
    for name, covered in {
        "energy/report/table.py": False,
        "backends/engines/launched/llamacpp/engine.py": False,
        "backends/engines/launched/vllm/engine.py": True,
        "energy/version.py": True,
    }.items():
        write(name, "changed")
        assert runs() == (covered, 0), name
