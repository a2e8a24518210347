"""Stubs of the commands that this feature's kernel code calls."""

from whorl.core.stubs import stub


@stub("instructions.reached")
def reached(folders: list[str]) -> None: ...
