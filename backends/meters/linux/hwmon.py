"""The power of AMD and Intel GPUs, Jetson modules and whole servers, from Linux's hwmon files."""

import math
import threading
from collections.abc import Sequence
from time import perf_counter

from energy import machine
from energy.backend import Conditions, Facts, Meter, MeterTraits, Target
from energy.errors import EnergyError, NoSensor, UsageError
from energy.power.sensor import DeviceState, Reading, Sensor
from energy.settings import Settings

from ..gpu_queue import wait_for_torch
from .card_users import CardUsers
from .cards import BACKENDS, Card, all_cards, named_card, working_cards, working_slots
from .rails import Rails
from .sources import HwmonSource, acpi, jetson

POLL_S = 0.05
SLOW_S = 2.0  # a longer average would stretch the windows of the quick sensors beside it
STUCK_S = 1.0  # no live energy counter stands still for so long
_ORDER = ("gpu", "module", "chip", "system", "wall")


class HwmonMeter(Meter):
    traits = MeterTraits(sets_window=True, follows_work=True)

    def __init__(self, target: Target, settings: Settings) -> None:
        self._target, self._named = target, bool(settings.meter)
        self._flags: set[str] = set()
        self._notes: list[str] = []
        self._unsure = False  # of which of several cards will do the work
        try:
            self._sources = self._choose(settings.gpus)
        except PermissionError as error:
            raise EnergyError(
                f"Only root may read {error.filename}.",
                "Run `sudo chmod a+r /sys/class/hwmon/*/*_input`, which lasts until a reboot.",
            ) from error
        self._cards = [source for source in self._sources if isinstance(source, Card)]
        main = [source for source in self._sources if source.boundary == self._sources[0].boundary]
        self._columns = machine.device_columns([s.device for s in main]) if main[0].device else {}
        rails = {name: rail for source in self._sources for name, rail in source.rails.items()}
        self._rails = Rails(rails, perf_counter())
        self._waiting = self._rails.first
        self._watts: dict[str, float] = {}
        self._users = CardUsers(target, [card for card in self._cards if not card.integrated])
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._sample, name="energy-hwmon", daemon=True)
        self._thread.start()

    def sensor(self) -> Sensor:
        boundaries: dict[str, tuple[str, ...]] = {}
        for source in self._sources:
            boundaries[source.boundary] = (*boundaries.get(source.boundary, ()), *source.rails)
        return Sensor(
            "hwmon",
            boundaries,
            POLL_S,
            update_s=max(source.update_s for source in self._sources),
            average_s=max(source.average_s for source in self._sources),
            flags=frozenset(self._flags),
            dropped=self._rails.dropped,
            note="; ".join(dict.fromkeys([*(s.note for s in self._sources), *self._notes])),
            columns=self._columns,
        )

    def poll(self) -> list[Reading]:
        with self._lock:
            readings, self._waiting = self._waiting + self._rails.read(perf_counter()), []
        self._watts |= {reading.rail: reading.watts for reading in readings}
        self._users.watch(self._watts)
        return readings

    def rails_used(self) -> set[str] | None:
        self._users.watch(self._watts, at_once=True)
        used = (card for card in self._cards if self._users.used.intersection(card.slots))
        return {rail for card in used for rail in card.rails}

    def state(self) -> list[DeviceState]:
        return [] if self._target.kind == "cpu" else [card.state() for card in self._cards]

    def conditions(self) -> Conditions:
        if self._unsure:  # by now the model is loaded, so the engine has told all that it can
            raise UsageError(
                "This machine has several GPUs, and it is not known which one runs the model.",
                "Name it with `--gpus`: by PCI address (`lspci`), or as 0, 1, ... in bus order.",
            )
        marks = (machine.read_value(c.folder / "unique_id") or c.slots[0] for c in self._cards)
        with self._lock:
            stuck = self._rails.flags(math.inf if any(c.asleep for c in self._cards) else STUCK_S)
        awake = (card for card in self._cards if not card.asleep)  # a look would wake the others
        limits: Facts = {f"{next(iter(card.rails))}_power_limit_w": card.limit_w for card in awake}
        return Conditions(stuck | self._users.flags(), limits, tuple(marks))

    def gpu_ids(self) -> tuple[str, ...]:
        is_elsewhere = "wrong_device" in self._flags or self._target.kind == "cpu"
        return tuple(c.folder.name for c in self._cards if c.backend == "rocm" and not is_elsewhere)

    def has_other_users(self) -> bool:
        self._users.watch(self._watts, at_once=True)
        return self._users.has_others()

    def synchronise(self) -> None:
        wait_for_torch()

    def close(self) -> None:
        self._stop.set()
        self._thread.join()

    def _sample(self) -> None:
        while not self._stop.wait(POLL_S):
            with self._lock:
                try:
                    self._waiting += self._rails.read(perf_counter())
                except (EnergyError, OSError):
                    return  # `poll` meets the same

    def _choose(self, gpus: Sequence[str]) -> list[HwmonSource]:
        kind = self._target.kind
        whole = [s for s in jetson() + acpi(with_gpu=kind not in ("cpu", "any")) if s.answers()]
        if kind in BACKENDS.values():
            cards = self._cards_of_the_engine(gpus)
        elif kind == "any" and self._named:
            cards = self._named_or_all(gpus)
        elif kind == "any":  # whatever is not on a card is left to the CPU's meters
            cards, whole = [card for card in self._named_or_all(gpus) if not card.integrated], []
        else:
            cards = [c for c in all_cards() if kind == "cpu" and c.integrated and c.answers()]
            if not cards and not whole and self._named:
                cards = self._named_or_all(gpus)
                self._flags.add("wrong_device")
        for card in cards:
            if card.integrated and not card.answers():
                raise NoSensor(
                    f"{card.device} is integrated in the CPU, and has no working power sensor.",
                    "Use `--meter rapl`, which measures both together.",
                )
            if not (card.answers() or card.asleep):
                raise EnergyError(
                    f"{card.device} at {card.slots[0]} does not report its power.",
                    "Update the kernel, or add a wall meter's log: `energy report --power-log`.",
                )
        if any(card.partitioned for card in cards):
            self._flags.add("mig_slice")
        found = sorted([*cards, *whole], key=lambda source: _ORDER.index(source.boundary))
        quick = [source for source in found if source.average_s <= SLOW_S]
        if not (quick := quick or (found if self._named else [])):
            raise NoSensor(
                "No working power sensor was found in /sys/class/hwmon.",
                machine.sensor_remedy(
                    "Linux has them for AMD GPUs, Intel Arc cards, Jetsons and some servers."
                ),
            )
        for slow in (source for source in found if source not in quick):
            self._notes.append(f"{slow.boundary} is left out: a {slow.average_s:g} s average")
        return quick

    def _cards_of_the_engine(self, gpus: Sequence[str]) -> list[Card]:
        used = working_slots(self._target)
        cards = self._named_or_all(gpus) if gpus else working_cards(self._target)
        if not cards:
            raise NoSensor(
                "No power sensor was found for the GPU that runs the model.",
                machine.sensor_remedy("For integrated graphics, use `--meter rapl`."),
            )
        metered = {slot for card in cards for slot in card.slots}
        if not used:
            self._unsure = not gpus and len(cards) > 1
        elif not used & metered:
            self._flags.add("wrong_device")
        elif used - metered:
            self._flags.add("unmetered_gpus")
        if any(0 < len(used & set(card.slots)) < len(card.slots) for card in cards):
            self._flags.add("mig_slice")
        return [card for card in cards if not self._unsure or card.answers()] or cards

    def _named_or_all(self, gpus: Sequence[str]) -> list[Card]:
        cards = all_cards()
        if gpus and cards:
            return list({(c := named_card(name, cards)).slots: c for name in gpus}.values())
        cards = [card for card in cards if card.answers() or not card.integrated] or cards
        answering = [card for card in cards if card.answers() or card.asleep] or cards
        for card in (card for card in cards if card not in answering):
            self._flags.add("unmetered_gpus")
            self._notes.append(f"the GPU at {card.slots[0]} does not answer and is left out")
        return answering
