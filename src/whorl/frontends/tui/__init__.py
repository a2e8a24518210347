"""The terminal interface: a Textual client of the daemon."""
