"""Power logs: any table of readings, and the formats of known programs."""
