"""The errors that Whorl explains to a person or a model in one line, with no traceback."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

_LONGEST_SLIP = 1000
_SHORTEST_SLIPPED = 4
"""Letters. A shorter word is one slip away from too many others."""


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
    if len(word) > _LONGEST_SLIP:
        return ""
    import difflib

    by_folded = {choice.casefold(): choice for choice in choices}
    close = difflib.get_close_matches(word.casefold(), by_folded, n=3, cutoff=0.6)
    # Swapped letters are a likelier slip than a lost one: `--modle` is `--model`, not `--mode`.
    close.sort(key=lambda choice: sorted(choice) != sorted(word.casefold()))
    return f" Did you mean {by_folded[close[0]]}?" if close else ""


def is_slip(typed: str, word: str) -> bool:
    """Whether `typed` is `word` with one letter added, lost or wrong, or with two neighbours swapped."""
    if typed == word or len(word) < _SHORTEST_SLIPPED:
        return False
    while typed[:1] == word[:1]:
        typed, word = typed[1:], word[1:]
    swapped = typed[:2][::-1] + typed[2:]
    return word in (typed[1:], swapped) or word[1:] in (typed, typed[1:])


def needs_extra(what: str, extra: str) -> str:
    """It names no command, since Whorl may have come from a clone, a wheel or git, by uv, pipx or pip."""
    return f"{what} needs the extra `{extra}`. Repeat Whorl's install with [{extra}] among its extras."
