"""The everyday tools of a cell: shell commands, jobs, file edits and the web."""
