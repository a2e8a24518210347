"""The stub of the command behind `whorl bisect`."""

from whorl.core.stubs import Json, stub


@stub("bisect.run")
def bisect(check: str, timeout: float | None = ..., every: bool = ...) -> Json: ...
