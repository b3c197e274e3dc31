"""Programs whose logs are plain tables, known by their columns."""

from energy.readers.cells import words
from energy.readers.logs.formats import TABLE, LogFormat, has_columns

FORMATS = [
    LogFormat(  # its columns differ from machine to machine
        "HWiNFO",
        table_signature=lambda s: s.width > 30 and words(" ".join(s.names[:2])) == ("date", "time"),
        nested=TABLE.nested,
    ),
    LogFormat(  # its columns are numbered by socket
        "Intel Power Gadget",
        table_signature=has_columns("system time", r"processor power \d+"),
        sums=(
            ("chip", r"processor power \d+"),
            ("module", r"processor power \d+", r"dram power \d+"),
        ),
        nested=((".*processor.*", r"(.* )?(ia|gt) .*"), ("cumulative.*", ".* power .*")),
        intervals=True,
    ),
    LogFormat(  # the system's power on a Mac, and energy counters elsewhere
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
    ),
    LogFormat(
        "GPU-Z",
        table_signature=has_columns("date", "board power draw|gpu chip power draw|perf cap reason"),
        sums=(("gpu", "board power draw|power consumption"),),
        nested=(("board power draw", "(?!cpu).*"),),
    ),
    LogFormat(
        "Home Assistant",
        table_signature=has_columns("entity id", "state", "last (changed|updated)"),
        held=True,
    ),
]
