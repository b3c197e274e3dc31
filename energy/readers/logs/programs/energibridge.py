"""EnergiBridge's log: the system's power on a Mac, and energy counters elsewhere."""

from energy.readers.logs.formats import LogFormat, has_columns

FORMATS = [
    LogFormat(
        "EnergiBridge",
        table_signature=has_columns(
            "delta", "time", r"cpu usage \d+|(cpu|package) energy|system power"
        ),
        sums=(
            ("system", "system power"),
            ("chip", "(cpu|package) energy"),
            ("module", "(cpu|package) energy", "dram energy"),
        ),
        nested=(("system power", ".*"), ("(cpu|package) energy", r"(core|pp)\d+ energy")),
    )
]
