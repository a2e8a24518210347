"""`whorl evolve`: a search, by gepa, for a harness that scores more."""
