"""Stubs of the commands of an agent's inbox."""

from whorl.core.stubs import stub


@stub("inbox.take_back")
def take_back(last: int | None = ...) -> list[dict[str, str]]: ...
@stub("inbox.go_on")
def go_on() -> None: ...
