"""Tables of sweeps."""
