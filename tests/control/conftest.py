import tempfile
from contextlib import ExitStack, closing

import pytest

from energy import machine
from fakes.tunable_world import TunableWorld


@pytest.fixture
def gpu(driver_folder, monkeypatch):
    """Makes the simulated machine, with these quirks of its driver.

    It shares the test's `monkeypatch`, so that both sets of patches are undone in order.
    """
    monkeypatch.setattr(machine, "has_terminal", lambda: False)

    def make(**quirks):
        world = TunableWorld(monkeypatch, driver_folder, "datacenter", **quirks)
        for opened in (world.loop, world.server.listener):
            stack.enter_context(closing(opened))
        return world

    with ExitStack() as stack:
        yield make


@pytest.fixture(autouse=True)
def _own_records(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
