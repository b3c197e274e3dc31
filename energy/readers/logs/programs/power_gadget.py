"""Intel Power Gadget's log. Its columns are numbered by socket."""

from energy.readers.logs.formats import LogFormat, has_columns

FORMATS = [
    LogFormat(
        "Intel Power Gadget",
        table_signature=has_columns("system time", r"processor power \d+"),
        sums=(
            ("chip", r"processor power \d+"),
            ("module", r"processor power \d+", r"dram power \d+"),
        ),
        nested=((".*processor.*", r"(.* )?(ia|gt) .*"), ("cumulative.*", ".* power .*")),
        intervals=True,
    )
]
