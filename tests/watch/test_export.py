from contextlib import closing

import pytest

from energy.errors import EnergyError
from energy.watch.export import Exporter
from energy.watch.feed import Listen
from fakes.openai_server import free_port


def test_two_watches_cannot_share_a_port():
    listen = Listen(host="127.0.0.1", port=free_port())
    with closing(Exporter(listen)), pytest.raises(EnergyError, match="Choose a free port"):
        Exporter(listen)
