"""Where `energy watch` gets the counts of a server's own traffic."""
