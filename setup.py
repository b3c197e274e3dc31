"""What pyproject.toml cannot say. Any Python must be able to read this file."""

import sys
import tempfile

from setuptools import setup

if sys.version_info < (3, 11):  # noqa: UP036
    # An old pip would install an empty package called UNKNOWN, or complain of something else.
    sys.exit(
        "error: energy-per-token needs Python 3.11 or newer, and this is "
        + sys.version.split()[0]
        + ".\n       Run `make install`, which finds a newer one or says how to get it."
    )

# In the checkout's own build/, files that have since been deleted would get into every wheel.
with tempfile.TemporaryDirectory() as scratch:
    setup(
        options={"build": {"build_base": scratch}},
        distclass=globals().get("DISTRIBUTION"),  # set by light/setup.py
    )
