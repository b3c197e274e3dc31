"""The engine for a server that the user started."""

import os
import re

from energy.backend import Description, Pace, Target, Visit, Window
from energy.errors import UsageError
from energy.settings import Settings

from ...address import Address
from .serving import Serving

EXAMPLE = "http://localhost:8000"


class ServerEngine:
    def __init__(self, settings: Settings) -> None:
        if not settings.url:
            raise UsageError("The server backend needs a server.", f"Add `--url {EXAMPLE}`.")
        address = Address.parse(settings.url, "--url", EXAMPLE)
        key = os.environ.get("OPENAI_API_KEY", "").strip()
        if not re.fullmatch(r"[ -~]*", key):
            raise UsageError("OPENAI_API_KEY holds a character that no key has.", "Set it again.")
        remote = address.is_remote()
        self.target = Target("server", remote=remote, pids=() if remote else address.server_pids())
        self._address, self._model = address.with_key(key), settings.model
        self._serving = Serving(settings)

    def load(self) -> Description:
        return self._serving.attach(self._address, self._model)

    def pace(self, batch: int) -> Pace:
        return self._serving.pace(batch)

    def window(self, visit: Visit) -> Window:
        return self._serving.window(visit)

    def close(self) -> None:
        pass
