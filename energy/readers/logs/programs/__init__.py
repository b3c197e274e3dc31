"""One file for each program whose log is known. Each has a list `FORMATS`."""
