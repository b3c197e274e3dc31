"""The sentences that a sweep's report leads with, and why it saved what it did."""

import math

from energy.findings.cost import JOULES_PER_KWH
from energy.findings.limits import best_row
from energy.report.text import subject
from energy.results.rows import Row, first_known, flags_of, known, measured, unresolved
from energy.results.sweeps import load_name
from energy.words import capital, change, count, energy, figure, item, listed, percent
from energy.workloads import DECODE, workload_of

ANSWER_TOKENS = 500  # a typical answer in a chat, whatever length was measured
_DOUBTS = {"kernel_change": "kernel change", "superlinear": "overstated"}


def finding(rows: list[Row]) -> str:
    by_batch, by_rate = (measured(rows, load, "j_per_token") for load in ("batch", "rate_per_s"))
    if priced := by_batch or by_rate or measured(rows, "j_per_token"):
        texts = [_cost(priced[0]), savings(by_batch) or _busiest(by_rate), subject.covers(priced)]
    elif not measured(rows) and "queued" in flags_of(*rows):
        texts = ["the server queued requests at every size, so no batch size was reached."]
    else:
        missing = "No power was measured" if rows[0]["meter"] else "The table has no power_w"
        texts = [speed_up(rows), f"{missing}, so energy is unknown."]
    unfinished = " The run did not finish." * ("incomplete" in flags_of(*rows))
    return subject.qualified(subject.joined(*texts, by=" "), flags_of(*rows)) + unfinished


def _cost(row: Row) -> str:
    each, work = item(row["workload"]), workload_of(row["workload"])
    text = f"{'an' if each[0] in 'aeiou' else 'a'} {each} costs {energy(row['j_per_token'])}"
    text += f" at {load_name(row)}" if known(row["batch"]) or known(row["rate_per_s"]) else ""
    prompt, answer = (
        f"{count(row[name])}-token " * (row[name] > 0) for name in ("prompt_tokens", "new_tokens")
    )
    tokens, what = ANSWER_TOKENS, f"a {ANSWER_TOKENS}-token answer"
    if not work.generates:
        tokens, what = row["prompt_tokens"] if work.has_prompt else 0, f"one {prompt}prompt"
    elif work.whole_requests and answer:  # its prefill is in the figure, so no other length will do
        tokens, what = row["new_tokens"], f"one {answer}answer with its {prompt}prompt"
    elif work.whole_requests:
        what = f"{ANSWER_TOKENS} tokens of answers, with their prompts"
    elif work is DECODE:
        what += " without its prompt"
    if tokens > 0:
        own = row["j_per_request"] if work.whole_requests and answer else math.nan
        joules = first_known(own, tokens * row["j_per_token"])
        text += f", or {figure(1000 * joules / JOULES_PER_KWH)} Wh for {what}"
    return f"{text}{', idle time included' * known(row['rate_per_s'])}."


def _named(rows: list[Row], also: float = math.nan) -> list[tuple[str, Row]]:
    """The second size, the cheapest and the largest."""
    sizes = {rows[1]["batch"], also, best_row(rows[1:])["batch"], rows[-1]["batch"]}
    second = f"batching a second {workload_of(rows[0]['workload']).member}"
    chosen = (row for row in rows[1:] if row["batch"] in sizes)
    return [(second if row["batch"] == 2 else load_name(row), row) for row in chosen]


def savings(rows: list[Row], also: float = math.nan) -> str:
    """`also` is one more batch size to name."""
    if len(rows := measured(rows, "batch", "j_per_token")) < 2:
        return ""
    first, texts = rows[0], list[str]()
    for name, row in _named(rows, also):
        saving = 100 * (1 - row["j_per_token"] / first["j_per_token"])
        text = f"saved {percent(saving)}" if saving >= 0 else f"cost {percent(-saving)} more"
        text += "" if texts else f" per {item(row['workload'])}"
        doubts = ["within the noise"] if unresolved(row, "total_saving_pct") else []
        doubts += [word for flag, word in _DOUBTS.items() if flag in flags_of(row)]
        texts.append(subject.noted(f"{name} {text}", ", ".join(doubts)))
    return capital(f"{f'against {load_name(first)}, ' * (first['batch'] > 1)}{'; '.join(texts)}.")


def _busiest(rows: list[Row]) -> str:
    """An overloaded rate has no steady latency, so it is not held up as the busy case."""
    if len(rows) < 2:
        return ""
    quiet, busy = rows[0], ([r for r in rows[1:] if "overloaded" not in flags_of(r)] or rows)[-1]
    text = f"At {load_name(busy)} a token costs {energy(busy['j_per_token'])}"
    if "overloaded" in flags_of(busy):
        return f"{text}, but the server is overloaded."
    if known(quiet["latency_s"] + busy["latency_s"]):
        waits = f"{figure(quiet['latency_s'])} s to {figure(busy['latency_s'])} s"
        text += f", and mean latency goes from {waits}"
    return f"{text}."


def speed_up(rows: list[Row]) -> str:
    if not (timed := measured(rows, "tokens_per_s")):
        return ""
    first, last = timed[0], timed[-1]
    text = f"{load_name(first)} gave {figure(first['tokens_per_s'])} {item(first['workload'])}s/s"
    if timed[1:]:
        gain = change(last["tokens_per_s"] / first["tokens_per_s"], "speed")
        text += f"; {load_name(last)} gave {gain}"
    return f"{capital(text)}."


def why(rows: list[Row]) -> str:
    """Energy per token is power ÷ speed, so a saving is speed that grew faster than power."""
    sized = measured(rows, "batch", "j_per_token", "tokens_per_s", "power_w")
    if (note := kernel_change_note(rows)) or len(sized) < 2:
        return note
    named, texts = _named(sized), []
    for name, row in (named[0], *named[1:][-1:]):
        speed, power = (row[column] / sized[0][column] for column in ("tokens_per_s", "power_w"))
        texts.append(f"{name} brought {change(speed, 'speed')} for {change(power, 'power')}")
    return f"{capital('; '.join(texts))}."


def kernel_change_note(rows: list[Row]) -> str:
    """Where a step got shorter as the batch grew."""
    notes = {
        "kernel_change": "a step took less time than with fewer sequences, so the engine switched "
        "kernels. Savings from there on come partly from the software, not from batching.",
        "superlinear": "speed grew far more than the batch did. Batching cannot do that, so "
        "something slowed a smaller size, and the savings are overstated.",
    }
    for flag, note in notes.items():
        if sizes := [count(row["batch"]) for row in rows if flag in flags_of(row)]:
            return f"At batch {listed(sizes)} {note}"
    return ""
