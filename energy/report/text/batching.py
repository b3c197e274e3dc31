"""What a comparison says of whole sweeps: what batching gave each, and where they cross."""

from energy.findings.comparison import SavingDifference
from energy.findings.crossover import Crossover, leads, speed_per_device
from energy.findings.limits import best_row
from energy.findings.pooling import one_run_each, replicates_of
from energy.report.text.finding import kernel_change_note, savings, speed_up
from energy.report.text.grids import Lines
from energy.report.text.subject import joined
from energy.results.rows import Row, flags_of, known, measured
from energy.words import count, figure, listed, percent

_USUAL_LARGEST = 8  # of published laptop sweeps


def batching_lines(sweeps: list[list[Row]]) -> Lines:
    lines, climbing = [], []
    for rows in (measured(sweep, "batch") for sweep in sweeps):
        if len(rows) > 1 and (text := _batching(rows)):
            lines.append((f"Batching on {rows[0]['run_id']}", text))
            climbing += [rows[0]["run_id"]] if best_row(rows[1:]) is rows[-1] else []
    if climbing:
        which = "any run" if len(climbing) == len(sweeps) else listed(climbing, "or")
        lines.append(("", f"No larger batch was measured on {which}."))
    return lines


def _batching(rows: list[Row]) -> str:
    if (saved := savings(rows, _USUAL_LARGEST)) and "estimated" in flags_of(*rows):
        saved = f"By estimate, {saved[0].lower()}{saved[1:]}"
    return joined(saved, speed_up(rows), kernel_change_note(rows), by=" ")


def crossover_text(
    one: list[Row], other: list[Row], found: list[Crossover], letters: dict[str, str]
) -> str:
    one, other = (measured(rows, "batch", "j_per_token") for rows in (one, other))
    every = leads(one, other)
    if not every:
        return "None: the runs' batch sizes do not overlap."
    resolved = [lead for lead in every if lead.resolved]
    span = f"from batch {count(every[0].batch)} to {count(every[-1].batch)}"
    texts = []
    if not resolved:
        texts.append(f"None: their difference is within the noise at every size {span}.")
    elif not found:
        cheaper = (one if resolved[0].excess < 0 else other)[0]["run_id"]
        sizes = listed([count(lead.batch) for lead in resolved])
        where = span if resolved == every else f"at batch {sizes}; elsewhere it is within the noise"
        texts.append(f"None: {cheaper} is cheaper {where}.")
    for crossing in found:
        winner = letters[crossing.cheaper_above]
        text = f"{winner} becomes cheaper at about batch {figure(crossing.batch)}"
        speeds = [speed_per_device(rows, crossing.batch) for rows in (one, other)]
        if known(sum(speeds)):
            text += (
                f", where each device gives {figure(speeds[0])} tokens/s on A and "
                f"{figure(speeds[1])} on {other[0]['run_id']}"
            )
        texts.append(f"{text}.")
    bare = [rows[0]["run_id"] for rows in (one, other) if not measured(rows, "j_per_token_hi")]
    if bare and found:
        texts.append(f"Without intervals for {listed(bare)}, that may be chance.")
    elif resolved and one_run_each(replicates_of(one[0]), replicates_of(other[0])):
        texts.append("That rests on only one run of each.")
    if resolved and one[0]["boundary"] != other[0]["boundary"]:
        return f"Not like for like, since the boundaries differ. {' '.join(texts)}"
    return " ".join(texts)


def saving_text(found: SavingDifference) -> str:
    text = (
        f"From batch {count(found.from_batch)} to {count(found.batch)}, {found.a} saves "
        f"{percent(found.saving_a_pct)} and {found.b} {percent(found.saving_b_pct)}: a difference "
        f"of {figure(found.difference)} points"
    )
    span = f"{figure(found.difference_lo)} to {figure(found.difference_hi)}"
    return f"{text} ({span}{'' if found.resolved else '; may be chance'})."
