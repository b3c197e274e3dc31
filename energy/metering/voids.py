"""Flags that void the energy end a measurement, unless the user asked for exactly that."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from energy.errors import EnergyError
from energy.flags import FLAGS, VOIDS, flag_named, with_effect
from energy.settings import Settings


@dataclass(frozen=True)
class Voids:
    asked: frozenset[str]
    remedies: Mapping[str, str] = field(default_factory=dict)  # by flag, in place of its own

    def unasked(self, flags: Iterable[str]) -> list[str]:
        return [name for name in with_effect(VOIDS, flags) if name not in self.asked]

    def check(self, flags: Iterable[str], cause: str = "") -> None:
        for name in self.unasked(flags):
            raise EnergyError(cause or flag_named(name).meaning, self.remedy(name))

    def remedy(self, name: str) -> str:
        return self.remedies.get(name) or flag_named(name).remedy


def asked_for(settings: Settings) -> frozenset[str]:
    """`settings.meter` holds only what the user named."""
    return frozenset(
        name
        for name, flag in FLAGS.items()
        if any(getattr(settings, option) for option in flag.asked_by)
    )
