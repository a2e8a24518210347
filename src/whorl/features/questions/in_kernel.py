"""`ask()`: a cell's question for the user."""

from collections.abc import Iterable

from whorl.core.text import encodable
from whorl.features.questions import stubs
from whorl.kernel.inside.functions.calling import checked, wrong
from whorl.kernel.inside.functions.slow_calls import SlowCall


@checked
def ask(
    question: str,
    options: Iterable[object] | None = None,
    default: object = None,
    timeout: float | None = None,
) -> SlowCall:
    """Ask the user a question, and wait for the answer.

    That is one of the options, or the user's own words. The wait does not count against the cell's timeout.
    If nobody is there, or `timeout` seconds pass, it gives `default`. With no default it then raises.
    It grants nothing: when the sandbox refuses what you need, Whorl itself asks the user.

    Example:
        database = await ask("Which database?", options=["postgres", "sqlite"], default="sqlite")
    """
    if not isinstance(question, str):
        raise wrong(ask, f"the question must be one string, not {type(question).__name__}")
    if isinstance(options, str) or not isinstance(options, Iterable | None):
        raise wrong(ask, "options must be a list")
    offered = [] if options is None else list(options)
    texts = [_text(option) for option in offered]

    def result(answer: str | None) -> object:
        if answer is None:
            return default
        return offered[texts.index(answer)] if answer in texts else answer

    request = stubs.ask(_text(question), texts, None if default is None else _text(default), timeout)
    return SlowCall("ask(...)", request, result, is_free=True)


def _text(value: object) -> str:
    return str.__str__(encodable(str(value))).strip()
