"""GPU-Z's sensor log."""

from energy.readers.logs.formats import LogFormat, has_columns

FORMATS = [
    LogFormat(
        "GPU-Z",
        table_signature=has_columns("date", "board power draw|gpu chip power draw|perf cap reason"),
        sums=(("gpu", "board power draw|power consumption"),),
        nested=(("board power draw", "(?!cpu).*"),),
    )
]
