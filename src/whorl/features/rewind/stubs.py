"""Stubs of the commands that rewind a session."""

from whorl.core.stubs import stub


@stub("rewind.entry")
def rewind_to_entry(entry: str) -> str: ...
