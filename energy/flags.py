"""The closed set of quality flags. Pooling, publishing, captions and comparisons ask the flag."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from typing import Literal

UNKNOWN_BIAS = "Which run that favours is not known."


class Effect(Enum):
    SPOILS = "spoils"  # the window stays on disk, leaves every figure, and is measured again
    VOIDS = "voids"  # the energy is not the work's: a run stops unless asked, and is not published
    DESCRIBES = "describes"  # something else was measured, so it is part of the set-up
    NOTES = "notes"  # it says how well the thing was measured, and is shown


SPOILS, VOIDS, DESCRIBES, NOTES = Effect


@dataclass(frozen=True)
class Flag:
    effect: Effect
    meaning: str
    remedy: str
    mark: str = ""  # stays with the figure wherever it goes, even inside a plot
    bias: str = ""  # in a comparison, after the run's name: whom it favours
    noted_in: Literal["tables", "comparisons"] | None = None  # even if all their rows have it
    in_plots: bool = True  # it changes how a plot of energy or speed is read
    barred_from: Literal["datasets", "shipped runs"] | None = None  # whatever its effect
    asked_by: tuple[str, ...] = ()  # it voids, but a run goes on if one of these options is given

    def __str__(self) -> str:
        return f"{self.meaning} {self.remedy}".rstrip()

    @property
    def in_setup(self) -> bool:
        return self.effect in (VOIDS, DESCRIBES)

    @property
    def publishable(self) -> bool:
        return self.effect is not VOIDS and self.barred_from != "datasets"

    @property
    def shippable(self) -> bool:
        """May a run with it be among the project's own measured runs?"""
        return self.publishable and not self.barred_from

    @property
    def reason(self) -> str:
        """The meaning as a clause."""
        return self.meaning[0].lower() + self.meaning[1:].removesuffix(".")


_ANY_CHOICE = ("meter", "gpus", "query")

FLAGS = {
    # Where the figure comes from
    "simulated": Flag(DESCRIBES,
        "The figures come from a simulation.", "Measure on a real device.",
        mark="SIMULATED", barred_from="shipped runs"),
    "estimated": Flag(DESCRIBES,
        "Energy is estimated from CPU time, not measured.", "See `energy doctor`.",
        mark="ESTIMATED, not measured", bias=f"is an estimate, not a measurement. {UNKNOWN_BIAS}",
        noted_in="tables", barred_from="shipped runs"),
    "predicted": Flag(NOTES,
        "Predicted from other loads, not measured.", "Run this load to confirm it.",
        noted_in="tables", barred_from="datasets"),
    "external": Flag(DESCRIBES,
        "Measured by others with other tools.", "The source has their method.",
        mark="measured by others"),
    "wrong_device": Flag(VOIDS,
        "The meter did not see the work, or never rose above idle.",
        "Name the working device with `--gpus` or `--meter`, and stop its other users.",
        mark="wrong device metered", bias="was metered on a device that did not do the work.",
        noted_in="comparisons", asked_by=_ANY_CHOICE),
    "random_weights": Flag(DESCRIBES,
        "Random weights can draw more or less power than trained ones.", "Use a real model.",
        bias=f"ran random weights. {UNKNOWN_BIAS}"),
    "plain_path": Flag(DESCRIBES,
        "The model ran on unoptimised code, whose overhead inflates the savings.",
        "Use a supported model type, without `--mode plain`.",
        bias="ran on unoptimised code, whose overhead counts against it."),
    "random_prompts": Flag(DESCRIBES,
        "The prompts were random tokens, which overstate a mixture of experts' savings.",
        "Give the model its tokenizer.",
        bias="ran random tokens, which use fewer experts and so favour it."),
    "fallback": Flag(NOTES,
        "The optimised code failed, so the sweep began again on simpler code.",
        "Please report the reason, which is in run.json.", in_plots=False),
    "memory_excluded": Flag(DESCRIBES,
        "This GPU's sensor leaves out its shared memory.", "Add a wall meter's log.",
        bias="leaves out its memory, which favours it."),
    "mig_slice": Flag(VOIDS,
        "The work ran on a MIG slice, but the figure is the whole GPU's.",
        "Use a whole GPU, or name the `--meter` to accept that.",
        mark="whole board metered for a slice", asked_by=_ANY_CHOICE,
        bias="had a slice of its GPU and is charged the whole board, which counts against it."),
    "partial_offload": Flag(VOIDS,
        "Part of the model ran on the CPU.",
        "Use a smaller model or, if `energy doctor` finds a meter for the CPU too, give "
        "`--meter` both names with a comma between.",
        mark="part of the work on the CPU", asked_by=("meter", "query"),
        bias="ran partly on the CPU, which slows it and which a GPU's meter leaves out."),
    "unmetered_gpus": Flag(VOIDS,
        "A GPU that may have done work was not metered.",
        "Name them all with `--gpus`, or use `--prometheus` for several machines.",
        mark="some GPUs left out", asked_by=_ANY_CHOICE,
        bias="may have used GPUs that were not metered, which favours it."),
    # One window
    "suspended": Flag(SPOILS,
        "The machine slept, or this process was stopped.", "Keep it awake, with its lid open."),
    "other_client": Flag(SPOILS,
        "The server counted tokens for another client.", "Stop its other clients."),
    "other_program": Flag(SPOILS,
        "Another program worked on the device.", "Stop it, and any other client of the server."),
    "stalled": Flag(SPOILS,
        "The server sent nothing for far longer than usual.", "See its log."),
    "lost_tokens": Flag(SPOILS,
        "The server broke off answers, so energy went into tokens that do not count.",
        "See its log."),
    "dropout": Flag(SPOILS,
        "The sensor stuck, or gave too few readings.", "Check it with `energy doctor`."),
    "outlier": Flag(SPOILS,
        "Speed or power was far from that of other rounds.", "Stop other programs."),
    "setup_changed": Flag(SPOILS,
        "The power limit, mode or supply changed during the run.", "Set it back."),
    # The run as a whole
    "incomplete": Flag(NOTES,
        "The run did not finish.", "Continue it with `--resume`.",
        barred_from="shipped runs"),
    "modified": Flag(NOTES,
        "The folder was edited after the run finished.", "Restore the original.",
        barred_from="datasets"),
    "spoiled_windows": Flag(NOTES,
        "Some measurements of this load were disturbed, and left out.",
        "windows.csv has each, with its cause.", in_plots=False),
    "other_card": Flag(NOTES,
        "The run was resumed on another GPU of the same model.",
        "Expect a few percent between cards."),
    "noisy": Flag(NOTES,
        "Rounds varied beyond the tolerance.", "Add rounds, or stop other work.", in_plots=False),
    "drift": Flag(NOTES,
        "Speed or power kept changing from round to round.",
        "Raise `--warm-up`, or stop other programs."),
    "above_roof": Flag(NOTES,
        "Faster than the device's memory bandwidth or FLOP/s should allow.",
        "Check the model's size; a tiny one can fit in a cache.",
        noted_in="comparisons"),
    "kernel_change": Flag(NOTES,
        "A larger batch took less time a step, so part of the saving is from another kernel.", ""),
    "superlinear": Flag(NOTES,
        "Speed grew far more than the batch did, which batching cannot explain.",
        "Measure the smaller size again."),
    # The machine
    "throttled": Flag(NOTES,
        "The device slowed down because of heat or its power supply.", "Improve cooling or power."),
    "limit_not_reached": Flag(NOTES,
        "Power stayed below the limit that was set, so the limit had no effect.",
        "Set a lower one, or a `--gpu-clock`."),
    "limit_exceeded": Flag(NOTES,
        "The GPU drew far more than the power limit that was set.",
        "Set a higher one, or a `--gpu-clock`."),
    "clock_not_held": Flag(NOTES,
        "Under load, the GPU did not run at the clock that was set.",
        "windows.csv has the clock seen; heat or the power limit can hold it lower.",
        mark="clock not held", noted_in="tables", barred_from="datasets"),
    "host_bound": Flag(NOTES,
        "The GPU waited for the CPU, which inflates the savings.", "Use a faster CPU.",
        bias="kept its GPU waiting for the CPU, which counts against it."),
    "shared_device": Flag(NOTES,
        "Another program ran in the background, and its energy is included.", "Stop it."),
    "sharing_unknown": Flag(NOTES,
        "Other programs may have used the device unseen, as happens in a container.",
        "Check from the host.", in_plots=False),
    "on_battery": Flag(DESCRIBES,
        "The machine ran on battery, which can lower clocks.", "Plug it in if you can."),
    "low_power": Flag(DESCRIBES, "A low-power mode was on, which lowers clocks.", "Switch it off."),
    # The sensor
    "gap": Flag(NOTES,
        "Some power readings are missing, so the figure comes from the rest.",
        "Check the meter or logger."),
    "frozen": Flag(VOIDS,
        "The reading never changed, so the sensor may be stuck.",
        "Check it with `energy doctor`, or name another `--meter`.",
        mark="sensor stuck", bias=f"has a reading that never changed. {UNKNOWN_BIAS}",
        asked_by=("meter", "query")),
    "dropped_readings": Flag(NOTES,
        "Impossible power readings were left out.", "If there are many, check the meter or logger.",
        in_plots=False),
    "implausible_power": Flag(VOIDS,
        "No such device can draw this power.", "Check the unit, or name another `--meter`.",
        mark="impossible power", asked_by=("meter", "query"),
        bias="has a power that no such device draws, so its unit may be wrong."),
    "instant_only": Flag(NOTES,
        "This GPU's sensor samples only part of the time.", "Keep windows at 5 s or more."),
    "counter_mismatch": Flag(NOTES,
        "The device's energy counter disagrees with its power readings, which are used here.",
        "Check against another meter."),
    "short_window": Flag(NOTES, "The window is too short for this sensor.", "Measure for longer."),
    "idle_unloaded": Flag(NOTES,
        "Idle power was taken without a model loaded, so it may be low.", "", in_plots=False),
    "sampled_power": Flag(NOTES,
        "Power was read only now and then, which misses bursts of work.",
        "Record an energy counter, or read power every second.", mark="from sampled power"),
    "assumed_boundary": Flag(NOTES,
        "The query does not say which part of the machine it measures.",
        "State it: `--query 'wall=METRIC'`."),
    "unaligned": Flag(NOTES,
        "The log's clock could not be matched to the run's.", "Confirm `--offset`."),
    # Servers
    "failed_requests": Flag(NOTES,
        "Some requests failed, and their tokens do not count.", "See the server's log."),
    "queued": Flag(NOTES,
        "The server queued requests, so this batch size was not reached.",
        "Raise its limit on parallel requests.", noted_in="tables", barred_from="datasets"),
    "miscounted": Flag(NOTES,
        "The server's `usage` disagreed with `max_tokens` and the chunks it sent, so chunks were "
        "counted.", "Update the server."),
    "short_prompt": Flag(NOTES,
        "The server counted far shorter prompts than `--prompt-tokens`.",
        "Raise its context length."),
    "short_output": Flag(NOTES,
        "Answers ended before `--new-tokens`.",
        "Give the server more context per slot, if it honours `ignore_eos`."),
    "uneven_stream": Flag(NOTES,
        "Tokens were not streamed one by one, so their timing is left empty.", ""),
    "client_limited": Flag(NOTES,
        "The client could not keep up with the server.", "Run it on a faster or idler CPU."),
    "counted_by_chunks": Flag(NOTES,
        "Some answers had no token counts, so their chunks were counted, but not their prompts.",
        "Have clients ask for `stream_options.include_usage`."),
    "overloaded": Flag(NOTES, "Requests arrived faster than they were served.", "Lower `--rate`."),
}  # fmt: skip


def flag_named(name: str) -> Flag:
    return FLAGS.get(name) or Flag(NOTES, "Not a flag of this release.", "")


def in_order(names: Iterable[str]) -> list[str]:
    """Each name once, in the order of FLAGS, then any from a later release."""
    present = set(names)
    return [name for name in FLAGS if name in present] + sorted(present - FLAGS.keys())


def with_effect(effect: Effect, names: Iterable[str]) -> list[str]:
    return [name for name in in_order(names) if flag_named(name).effect is effect]


def marks_of(names: Iterable[str]) -> list[str]:
    return [mark for name in in_order(names) if (mark := flag_named(name).mark)]


def join_flags(names: Iterable[str]) -> str:
    """The `flags` cell."""
    return ";".join(in_order(names))


def split_flags(*cells: object) -> set[str]:
    """The names in any number of `flags` cells. An empty cell may be NaN or None."""
    names = {name.strip() for cell in cells if isinstance(cell, str) for name in cell.split(";")}
    return names - {""}
