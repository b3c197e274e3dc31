import tempfile

import pytest

from energy import machine
from fakes.tunable_world import tunable_world


@pytest.fixture
def gpu(driver_folder, monkeypatch, request):
    """Makes the simulated machine, with these quirks of its driver."""
    monkeypatch.setattr(machine, "has_terminal", lambda: False)

    def make(kind="datacenter", **quirks):
        world = tunable_world(driver_folder, kind, **quirks)
        made = world.__enter__()
        request.addfinalizer(lambda: world.__exit__(None, None, None))
        return made

    return make


@pytest.fixture(autouse=True)
def _own_records(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
