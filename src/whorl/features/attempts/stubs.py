"""Stubs of the commands for attempts."""

from whorl.core.stubs import Json, stub


@stub("attempts")
def attempts(count: str = ..., message: str = ...) -> str | Json: ...
@stub("attempts.run_for_cell")
def run_for_cell(
    task: str, n: int, check: str | None, score: str | None, models: list[str], hints: list[str]
) -> Json: ...
