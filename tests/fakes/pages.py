"""A run's report.html takes seconds to draw, so runs in tests leave it out, except in `drawn()`."""

import os
import sys
from contextlib import contextmanager
from importlib.machinery import PathFinder

_DRAWN = "FAKE_PAGES_DRAWN"  # in the environment, so that child processes follow


@contextmanager
def drawn():
    os.environ[_DRAWN] = "1"
    try:
        yield
    finally:
        del os.environ[_DRAWN]


class LeftOutOnImport:
    """Wraps what writes pages as its module is imported, since importing it here would be slow."""

    @classmethod
    def find_spec(cls, name, path, target=None):
        if not name.startswith("energy.report.") or not (spec := PathFinder.find_spec(name, path)):
            return None
        run = spec.loader.exec_module

        def run_and_wrap(module):
            run(module)
            for page in ("write_run_page", "write_watch_page"):
                write = getattr(module, page, None)
                if write and write.__module__ == name:
                    setattr(
                        module, page, lambda *a, w=write: w(*a) if _DRAWN in os.environ else None
                    )

        spec.loader.exec_module = run_and_wrap
        return spec


def leave_out():
    sys.meta_path.insert(0, LeftOutOnImport)
