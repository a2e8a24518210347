"""The errors that Whorl explains to a person or a model in one line, with no traceback."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable


class WhorlError(Exception):
    """Something failed. The message says what, and what to do next."""


class UsageError(WhorlError):
    """A flag, setting, path or argument is wrong."""


class MissingKey(UsageError):
    """A provider's key cannot be had. The session can go on once the user supplies it."""


class OverBudget(WhorlError):
    """A limit forbids the next model call."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A " Did you mean ...?" sentence to append to an error, or nothing if no choice is close."""
    import difflib

    by_folded = {choice.casefold(): choice for choice in choices}
    close = difflib.get_close_matches(word.casefold(), by_folded, n=3, cutoff=0.6)
    # Swapped letters are a likelier slip than a lost one: `--modle` is `--model`, not `--mode`.
    close.sort(key=lambda choice: sorted(choice) != sorted(word.casefold()))
    return f" Did you mean {by_folded[close[0]]}?" if close else ""
