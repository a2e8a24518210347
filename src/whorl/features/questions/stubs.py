"""Stubs of the commands that ask the user, and that answer."""

from whorl.core.stubs import stub


@stub("questions.ask")
def ask(question: str, options: list[str], default: str | None, timeout: float | None) -> str | None: ...
@stub("questions.answer")
def answer(question: int, text: str | None) -> bool: ...
