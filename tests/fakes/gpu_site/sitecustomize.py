"""With this folder on PYTHONPATH, a process that imports the torch engine finds a simulated GPU."""

import os
import sys
from importlib.machinery import PathFinder

from fakes import pages


class SimulatedOnImport:
    @classmethod
    def find_spec(cls, name, path, target=None):
        if name != "energy_backends.engines.torch":
            return None
        spec = PathFinder.find_spec(name, path)
        run = spec.loader.exec_module

        def run_and_simulate(module):
            import pytest

            run(module)
            from fakes import gpu

            gpu.install(pytest.MonkeyPatch(), (int(os.environ.get("FAKE_GPU_MAJOR", 8)), 0))

        spec.loader.exec_module = run_and_simulate
        return spec


sys.meta_path.insert(0, SimulatedOnImport)
pages.leave_out()  # this file hides fakes/sitecustomize.py
