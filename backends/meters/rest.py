"""Whether a GPU has been seen at rest. One that never is has another user, listed or not."""

from energy.power.sensor import DeviceState

BUSY_PCT = 50
# A worker that spins while it waits for its peers shows as busy too, but draws less than this
# share of the power limit.
BUSY_SHARE = 0.25


def is_working(state: DeviceState, watts: float | None, limit_w: float | None) -> bool:
    """False where that cannot be told."""
    draws = watts is not None and limit_w is not None and watts > BUSY_SHARE * limit_w
    return draws and (state.utilisation_pct or 0) >= BUSY_PCT
