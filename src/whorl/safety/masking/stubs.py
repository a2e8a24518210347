"""Stubs of the commands by which a kernel learns what masked text stands for."""

from whorl.core.stubs import stub


@stub("secrets.real_edit")
def real_edit(text: str, old: str, new: str) -> tuple[str, str]: ...
@stub("secrets.meanings")
def marker_meanings(before: str, after: str) -> list[str | None] | None: ...
