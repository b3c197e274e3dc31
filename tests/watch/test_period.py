import pytest

from energy.errors import UsageError
from energy.readers.logs.options import LogOptions
from energy.watch.period import moment_s

NOW_S = 1_800_000_000  # 2027-01-15 08:00 UTC
OPTIONS = LogOptions(zone="Europe/Berlin")


@pytest.mark.parametrize(
    ("text", "ago_s"),
    [
        ("now", 0),
        ("90", 90),
        ("30m", 1800),
        ("24H", 86400),
        ("1h30m", 5400),
        ("1.5 hours", 5400),
        ("2w", 14 * 86400),
        ("1799999000", 1000),
        ("2027-01-15 08:00", 3600),
        ("2027-01-15T07:30:00Z", 1800),
        ("14.01.2027", 33 * 3600),
    ],
)
def test_spellings(text, ago_s):
    assert NOW_S - moment_s(text, "--since", NOW_S, OPTIONS) == ago_s


@pytest.mark.parametrize(
    "text", ["", "0", "-1h", "1h30", "1y", "1,5h", "08:00", "01/02/2027", "9e99"]
)
def test_what_is_unclear_is_refused(text):
    with pytest.raises(UsageError, match="--since"):
        moment_s(text, "--since", NOW_S, OPTIONS)
