"""What a watch has seen so far, redrawn in a terminal. A log gets none of it."""

from collections import Counter, deque

from rich.live import Live
from rich.text import Text

from energy.cli.printing import err, labelled
from energy.flags import marks_of
from energy.watch.samples import Step
from energy.words import duration, energy, figure, percent

RECENT = 10  # steps
_BARS = "▁▂▃▄▅▆▇█"


class LiveView:
    def __init__(self) -> None:
        self._live = Live(console=err, auto_refresh=False, transient=True)
        self._totals, self._recent = Counter[str](), deque[Counter[str]](maxlen=40)

    def add(self, step: Step) -> None:
        if step.gap or not err.is_terminal:
            return
        sums: Counter[str] = Counter()
        waiting_j = 0 if step.works else step.joules
        sums.update(
            step.counts | {"seconds": step.seconds, "joules": step.joules, "waiting_j": waiting_j}
        )
        if step.setup.books_late and "sequence_steps" in sums:
            sums["output_tokens"] = sums["sequence_steps"]
        self._totals.update(sums)
        self._recent.append(sums)
        recent: Counter[str] = Counter()
        for one in list(self._recent)[-RECENT:]:
            recent.update(one)
        watts = [one["joules"] / one["seconds"] for one in self._recent]
        bars = "".join(_BARS[round(7 * w / (max(watts) or 1))] for w in watts)
        named = [str(step.setup.columns.get(name) or "") for name in ("model", "meter", "boundary")]
        lines = [
            ("Server", ", ".join(filter(None, [*named, *marks_of(step.setup.flags)]))),
            ("Power", f"{bars} {figure(watts[-1])} W"),
            (f"Last {duration(round(recent['seconds']))}", _line(recent)),
            (f"All {duration(round(self._totals['seconds']))}", _line(self._totals)),
        ]
        self._live.update(Text("\n".join(labelled(lines))))
        self._live.start()
        self._live.refresh()

    def close(self) -> None:
        if self._live.is_started:
            self._live.stop()


def _line(sums: Counter[str]) -> str:
    tokens, parts = sums["output_tokens"], []
    if tokens > 0:
        parts += [
            f"{figure(tokens / sums['seconds'])} tokens/s",
            f"{energy(sums['joules'] / tokens)}/token",
        ]
    if sums["steps"] > 0:
        parts.append(f"batch {figure(sums['sequence_steps'] / sums['steps'])}")
    if sums["joules"] > 0:
        parts.append(f"{percent(100 * sums['waiting_j'] / sums['joules'])} waiting")
    return ", ".join(parts)
