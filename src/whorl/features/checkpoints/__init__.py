"""A checkpoint of the workspace before each turn, a record of what the turn changed, and `/undo`."""
