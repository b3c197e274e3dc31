"""Intel's GPUs, on which only a launched engine runs."""

from typing import NoReturn

from energy.backend import Target
from energy.errors import EnergyError, UsageError
from energy.machine import sensor_remedy
from energy.settings import Settings

from .meters.linux.cards import working_cards


def check() -> str:
    if not (cards := working_cards(Target("intel"))):
        raise EnergyError(
            "No Intel GPU with a power sensor was found.",
            sensor_remedy("Integrated graphics are measured with the CPU, by `--meter rapl`."),
        )
    return f"{' + '.join(card.device for card in cards)}, with llama.cpp"


def refuse_own_engine(settings: Settings) -> NoReturn:
    raise UsageError("The intel backend runs only llama.cpp.", "Give a GGUF file as `--model`.")
