"""`energy tune`: the search for the cheapest power limit or clock, and its folder."""
