"""What an install needs and holds. scripts/check-install makes real ones, and runs them."""

import ast
import shutil
import subprocess
import sys
import tomllib
import zipfile
from email import message_from_bytes
from functools import cache
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from energy.errors import EnergyError
from energy.version import VERSION
from energy_backends import catalog

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
HEAVY = {"torch", "transformers", "accelerate", "mlx", "mlx-lm"}
PACKAGE_OF = {"dateutil": "python-dateutil", "pynvml": "nvidia-ml-py"}
NOT_IMPORTED = {"tzdata"}  # zoneinfo reads it on Windows
WITHOUT_HEAVY = """
import sys
from importlib.machinery import PathFinder
absent = "torch transformers accelerate mlx mlx_lm tokenizers safetensors".split()
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name in absent else find(name, *rest)
"""


def names(requirements):
    return {canonicalize_name(Requirement(line).name) for line in requirements}


def sources():
    return [path for top in ("energy", "backends") for path in sorted((ROOT / top).rglob("*.py"))]


def is_of_an_own_engine(path):
    own = ("torch/", "mlx/", "prompts/tokenizer.py")
    return path.relative_to(ROOT).as_posix().removeprefix("backends/engines/").startswith(own)


@cache
def packages_imported_by(path):
    """Inside functions too."""
    modules = set()
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            modules |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            modules.add(node.module)
    tops = {module.partition(".")[0] for module in modules} - {"energy", *sys.stdlib_module_names}
    return {canonicalize_name(PACKAGE_OF.get(top, top)) for top in tops}


@pytest.mark.slow
def test_what_is_imported_is_declared_and_what_is_declared_is_imported():
    imported = set().union(*map(packages_imported_by, sources()))
    assert imported == names(PROJECT["dependencies"]) - NOT_IMPORTED


@pytest.mark.slow
def test_only_the_torch_and_mlx_engines_import_what_the_light_install_lacks():
    heavy = [path for path in sources() if packages_imported_by(path) & HEAVY]
    assert heavy and [path for path in heavy if not is_of_an_own_engine(path)] == []


def test_each_package_has_one_lower_bound_wherever_it_is_named():
    extras = PROJECT["optional-dependencies"]
    bounds = {}
    for wanted in map(Requirement, PROJECT["dependencies"] + extras["torch"] + extras["mlx"]):
        assert bounds.setdefault(wanted.name, wanted.specifier) == wanted.specifier
        assert str(wanted.specifier).startswith(">=") or wanted.name in NOT_IMPORTED


def without_heavy_packages(code, *arguments):
    command = [sys.executable, "-c", WITHOUT_HEAVY + code, *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8")


@pytest.mark.slow
@pytest.mark.posix("fcntl, pwd or submitit")
def test_all_other_modules_load_without_the_heavy_packages():
    paths = (p.relative_to(ROOT) for p in sources() if not is_of_an_own_engine(p))
    modules = [".".join(p.with_suffix("").parts) for p in paths if not p.name.startswith("__")]
    modules = [f"energy_{name}" if name.startswith("backends") else name for name in modules]
    done = without_heavy_packages("list(map(__import__, sys.argv[1:]))", *modules)
    assert "energy_backends.engines.launched.vllm.engine" in modules
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["torch", "mlx"])
def test_a_missing_engine_is_refused_with_both_ways_out(engine):
    main = "from energy.cli.app import main; main()"
    done = without_heavy_packages(main, "run", "--engine", engine, "--out", "run")
    assert done.returncode == 1 and not Path("run").exists()
    assert f"error: The {engine} engine is not installed." in done.stderr
    assert "GGUF file" in done.stderr and f'pip install ".[{engine}]"' in done.stderr


@pytest.mark.parametrize(
    ("system", "kernel", "machine", "macos", "extra", "remedy"),
    [
        ("linux", "", "x86_64", "", "torch", 'run `make install` or `pip install ".[torch]"`'),
        ("linux", "", "x86_64", "", "mlx", 'run `pip install ".[mlx]"`'),
        ("win32", "", "AMD64", "", "torch", 'run `pip install ".[torch]"`'),
        ("darwin", "RELEASE_ARM64_T6000", "arm64", "14.0", "mlx", "run `make install` or"),
        ("darwin", "RELEASE_ARM64_T6000", "arm64", "26.1", "torch", 'run `pip install ".[torch]"`'),
        ("darwin", "RELEASE_ARM64_T6000", "arm64", "13.7.1", "mlx", "need macOS 14"),
        ("darwin", "RELEASE_ARM64_T6000", "x86_64", "15.1", "mlx", "under Rosetta"),
        ("darwin", "RELEASE_X86_64", "x86_64", "15.1", "torch", "on an Intel Mac"),
    ],
)
def test_only_an_install_that_can_work_is_suggested(
    monkeypatch, system, kernel, machine, macos, extra, remedy
):
    with monkeypatch.context() as patch, pytest.raises(EnergyError) as refusal:
        patch.setitem(sys.modules, extra, None)
        patch.setattr(sys, "platform", system)
        for name, answer in {"version": kernel, "machine": machine, "mac_ver": (macos,)}.items():
            patch.setattr(catalog.platform, name, lambda answer=answer: answer)
        catalog.lazy(extra, "anything", extra)()
    assert remedy in refusal.value.remedy


@pytest.mark.slow
def test_the_light_wheel_is_the_full_one_less_the_heavy_packages_and_neither_holds_leftovers():
    for name in ("energy", "backends", "runs", "light"):
        shutil.copytree(ROOT / name, f"clone/{name}", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, "clone")
    for name in ("build/lib/energy/leftover.py", "runs/leftover/results.csv"):
        Path("clone", name).parent.mkdir(parents=True)
        Path("clone", name).touch()

    def build(folder, version):
        code = f"from setuptools import build_meta; build_meta.build_wheel({str(Path.cwd())!r})"
        subprocess.run([sys.executable, "-c", code], cwd=folder, check=True, capture_output=True)
        with zipfile.ZipFile(f"energy_per_token-{version}-py3-none-any.whl") as wheel:
            files = {name.replace(version, ""): wheel.read(name) for name in wheel.namelist()}
        del files["energy_per_token-.dist-info/RECORD"]
        about = message_from_bytes(files.pop("energy_per_token-.dist-info/METADATA"))
        return files, names(line for line in about.get_all("Requires-Dist") if "extra" not in line)

    light_files, light_needs = build("clone/light", f"{VERSION}+light")
    full_files, full_needs = build("clone", VERSION)
    assert light_files == full_files
    assert [name for name in full_files if "leftover" in name] == []
    assert full_needs == names(PROJECT["dependencies"]) == light_needs | HEAVY
    assert not light_needs & HEAVY


def test_no_package_of_the_light_install_brings_a_heavy_one():
    needed, unread = set(), [n for n in PROJECT["dependencies"] if not names([n]) & HEAVY]
    while unread:
        wanted = Requirement(unread.pop())
        name = canonicalize_name(wanted.name)
        if name not in needed and (not wanted.marker or wanted.marker.evaluate({"extra": ""})):
            needed.add(name)
            unread += metadata.requires(name) or []
    assert "pillow" in needed and not needed & HEAVY
