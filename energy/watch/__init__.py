"""Energy under traffic that is not ours: recording it, and what the record tells."""
