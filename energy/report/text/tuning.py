"""What is said of the cheapest power limit or clock."""

from collections.abc import Callable

from energy.findings.pooling import Estimate, replicates_of
from energy.findings.tuning import (
    CLOCK,
    LEAST_SAVING_PCT,
    LIMIT,
    Trial,
    Tuning,
    setting_text,
    speed_of,
)
from energy.flags import in_order
from energy.power.sensor import WHOLE_MACHINE
from energy.report.text import subject
from energy.report.text.grids import NOTES, Grid, Lines, Summary, interval_text, range_mark
from energy.results.rows import Row, first_known, flags_of, known
from energy.words import capital, count, energy_unit, figure, item, listed, percent

MOST_ROWS = 40  # of the table of all settings, in a terminal
NOISY = 1.05  # times the start's energy, at the upper end of its interval
_STARTS = {"tune": "the starting", "stock": "the stock", "highest": "the highest measured"}
_ONE_RUN = "A setting has only one run, so the intervals leave out drift between runs."
_OF_A_SETTING = {"limit_not_reached", "limit_exceeded", "clock_not_held", "throttled"}


def summarise_tuning(tuning: Tuning, command: str = "", in_full: bool = False) -> Summary:
    """`command` makes the best setting of the largest batch size last."""
    winners = [tuning.best(start) for start in tuning.starts]
    every = [trial for start in tuning.starts for trial in in_setting_order(tuning, start)]
    within = f"within {count(tuning.max_slowdown_pct)}% of the speed at {start_text(tuning)}"
    shows_all = in_full or len(every) <= MOST_ROWS
    grids = [_grid(tuning, winners, f"The cheapest {within}", of_all=False)]
    grids += [_grid(tuning, every, "All settings", of_all=True)] if shows_all else []
    details = [("Method", basis(tuning)), *_host(winners[-1])]
    if any(_is_noisy(tuning, start) for start in tuning.starts):
        text = (
            "The starting setting's own measurements vary, so the search may have missed the best."
        )
        details.append(("Noise", f"{text} Stop other programs, or give a longer --window."))
    if command:
        size = f" for batch {count(winners[-1].row['batch'])}" if winners[1:] else ""
        details += [("To keep it", f"This sets it{size} until the next restart:"), ("", command)]
    flags = flags_of(
        *tuning.starts, *(trial.row for trial in every if shows_all), *(w.row for w in winners)
    )
    title = f"{subject.title_of(tuning.starts[0])}: the cheapest setting"
    lead = f"{finding(tuning)} {subject.covers(tuning.starts)}"
    lead = subject.qualified(lead, flags_of(*tuning.starts))
    return Summary(title, subject.heading(tuning.starts), grids, lead, details, flags)


def best_line(tuning: Tuning) -> tuple[str, str]:
    """For the report of one of its runs."""
    against = f"That is against {start_text(tuning)}; --max-slowdown 10 shows every setting."
    return "Best setting", f"{finding(tuning)} {against}"


def finding(tuning: Tuning) -> str:
    """For the largest batch size, and the smallest if that is another."""
    if not tuning.trials and tuning.finished:
        return "Nothing is to be gained: no limit or clock that this GPU accepts affects this work."
    ends = [*tuning.starts[:-1][:1], tuning.starts[-1]]
    sentences = [_verdict(tuning, start) for start in ends]
    if not any(tuning.best(start).changes or _is_open(tuning, start) for start in tuning.starts):
        sentences = [_nothing(tuning)]
    if not tuning.finished:
        sentences = ["the tune is unfinished", f"so far, {sentences[0]}", *sentences[1:]]
    return " ".join(f"{capital(sentence)}." for sentence in sentences)


def basis(tuning: Tuning) -> str:
    if tuning.basis != "tune":
        replicated = all(len(replicates_of(trial.row)) > 1 for trial in tuning.trials)
        return "Intervals are between each setting's runs." if replicated else _ONE_RUN
    rounds = {count(t.row["repeats"]) for t in tuning.trials if t.confirmed}
    text = "Each setting was tried once, against the starting one before and after it."
    if rounds:
        text += f" The best then alternated with that for {listed(sorted(rounds), 'or')} rounds, "
        text += "which alone give its figures and their 95% intervals."
    return text


def start_text(tuning: Tuning) -> str:
    own = setting_text(tuning.starts[0])
    return subject.noted(f"{_STARTS[tuning.basis]} setting", own)


def trial_text(trial: Trial) -> str:
    return setting_text(trial.changes or trial.row) or "unset"


def in_setting_order(tuning: Tuning, start: Row) -> list[Trial]:
    """With the start: limits from the highest down, then clocks."""
    trials = [Trial(start, start), *tuning.trials_at(start)]
    return sorted(trials, key=lambda t: [-first_known(t.row[n], 1e9) for n in (CLOCK, LIMIT)])


def _verdict(tuning: Tuning, start: Row) -> str:
    best, at = tuning.cheapest(start), f"at batch {count(start['batch'])}"
    if not (best.saves or _is_open(tuning, start)):
        return f"{at}, {_nothing(tuning)}"
    if not best.saves and _is_noisy(tuning, start):
        return f"{at}, the measurements vary too much to tell"
    kinds = {LIMIT: "a limit of {} W", CLOCK: "a clock of {} MHz"}
    setting = listed(kinds[name].format(count(value)) for name, value in best.changes.items())
    saving = best.saving_pct
    if not best.saves:
        interval = f"95% interval {percent(saving.low)} to {percent(saving.high)}"
        return f"{at}, the saving of {setting} is within the noise ({interval}): raise --repeats"
    saves = f"saves {percent(saving.value)} of the energy per {item(start['workload'])}"
    slowdown = best.slowdown_pct.value
    cost = f"and is {percent(slowdown)} slower" if slowdown > 0 else "and is no slower"
    doubt = "not confirmed" if tuning.basis == "tune" and not best.confirmed else ""
    return subject.noted(f"{at}, {setting} {saves} {cost}", doubt)


def _is_open(tuning: Tuning, start: Row) -> bool:
    """No saving is shown, but one may hide in the noise."""
    cheapest = tuning.cheapest(start)
    seems_to = cheapest.saving_pct.value >= 2 * LEAST_SAVING_PCT
    return not cheapest.saves and (seems_to or _is_noisy(tuning, start))


def _is_noisy(tuning: Tuning, start: Row) -> bool:
    return tuning.basis == "tune" and start["j_per_token_hi"] > NOISY * start["j_per_token"]


def _nothing(tuning: Tuning) -> str:
    return (
        f"nothing is to be gained: no setting was shown to save {count(LEAST_SAVING_PCT)}% "
        f"within {count(tuning.max_slowdown_pct)}% of the speed"
    )


def _host(best: Trial) -> Lines:
    if not known(best.host_w) or not best.changes or best.row["boundary"] in WHOLE_MACHINE:
        return []
    text = "A slower token keeps the rest of the machine on for longer, and that is not metered. "
    at = f"At batch {count(best.row['batch'])}"
    return [("Host", f"{text}{at}, {figure(best.host_w)} W there would cancel the saving.")]


def _grid(tuning: Tuning, trials: list[Trial], title: str, of_all: bool) -> Grid:
    """Only the table of the winners has room for intervals."""
    scale, unit = energy_unit(trial.row["j_per_token"] for trial in trials)
    each = item(trials[0].row["workload"]).split()[-1]
    falls = [fall for t in trials if t.changes for fall in (t.saving_pct, t.slowdown_pct)]
    mark, winners = range_mark(falls), [tuning.best(start) for start in tuning.starts]

    def fall(trial: Trial, estimate: Estimate) -> str:
        text = f"{estimate.value:z.1f} {'' if of_all else interval_text(*estimate, mark)}"
        return text.rstrip() if trial.changes else "-"

    def notes(trial: Trial) -> str:
        is_best = any(trial.row is winner.row for winner in winners)
        words = {
            "best": is_best and of_all,
            "too slow": not tuning.allows(trial),
            "unconfirmed": not of_all and tuning.basis == "tune" and not trial.confirmed,
        }
        own = [word for word in words if words[word] and trial.changes]
        return ", ".join([*own, *in_order(flags_of(trial.row) & _OF_A_SETTING)])

    columns: dict[str, Callable[[Trial], str]] = {
        "Batch": lambda trial: count(trial.row["batch"]),
        "Setting": trial_text,
        f"{capital(each)}s/s": lambda trial: figure(speed_of(trial.row)),
        "Watts": lambda trial: figure(trial.row["power_w"]),
        f"{unit}/{each}": lambda trial: figure(scale * trial.row["j_per_token"]),
        "Saving %": lambda trial: fall(trial, trial.saving_pct),
        "Slowdown %": lambda trial: fall(trial, trial.slowdown_pct),
        NOTES: notes,
    }
    if not any(map(notes, trials)):
        del columns[NOTES]
    return Grid(list(columns), [[show(t) for show in columns.values()] for t in trials], title)
