"""Setting points apart where one line's bar would hide another's. No other point moves."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import Transform
from numpy.typing import ArrayLike, NDArray

from energy.findings.pooling import Estimate
from energy.results.rows import first_known


def steps_apart(
    lines: Sequence[Sequence[tuple[float, Estimate]]],
) -> dict[tuple[int, float], float]:
    """By line and x: how many steps a point moves."""
    spans = defaultdict(list)
    for index, line in enumerate(lines):
        for x, (value, low, high) in line:
            spans[x].append((first_known(low, value), first_known(high, value), index))
    steps: dict[tuple[int, float], float] = {}
    for x, found in spans.items():
        overlaps, top = list[set[int]](), -math.inf
        for low, high, index in sorted(found, key=lambda span: (span[0], -span[1])):
            overlaps += [] if low < top else [set()]
            overlaps[-1].add(index)
            top = max(top, high)
        for group in map(sorted, overlaps):
            steps |= {(index, x): place - (len(group) - 1) / 2 for place, index in enumerate(group)}
    return {key: step for key, step in steps.items() if step}


class Shifts(Transform):
    """On the page and not in the data, so that it works alike on every scale."""

    input_dims = output_dims = 2

    def __init__(self, axes: Axes, shifts_pt: Mapping[float, float]) -> None:
        super().__init__()
        self._axes, self._shifts_pt = axes, shifts_pt

    def transform_non_affine(self, values: ArrayLike) -> NDArray[np.float64]:
        drawn, moved = np.asarray(values), np.array(values, dtype=float)
        for x, shift_pt in self._shifts_pt.items():
            there = np.isclose(drawn[..., 0], self._axes.transData.transform((x, 1))[0])
            moved[..., 0] += there * shift_pt * self._axes.figure.dpi / 72
        return moved
