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
    """`await ask("Which database?", options=["postgres", "sqlite"])` waits for the user, and gives a string.

    That is one of the options, or the user's own words. The wait does not count against the cell's timeout.
    If nobody is there, or `timeout` seconds pass, it gives `default`. With no default it then raises.
    It grants nothing: when the sandbox refuses what you need, Whorl itself asks the user.
    """
    if not isinstance(question, str):
        raise wrong(ask, f"the question must be one string, not {type(question).__name__}")
    if isinstance(options, str) or not isinstance(options, Iterable | None):
        raise wrong(ask, "options must be a list")
    listed = [] if options is None else [_text(option) for option in options]
    request = stubs.ask(_text(question), listed, None if default is None else _text(default), timeout)
    return SlowCall("ask(...)", request, lambda answer: default if answer is None else answer, is_free=True)


def _text(value: object) -> str:
    return str.__str__(encodable(str(value))).strip()
