"""Python runs this at the start of every process that a test starts."""

from fakes import pages

pages.leave_out()
