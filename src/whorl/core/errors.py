"""The errors that Whorl explains to a person or a model in one line, with no traceback."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from whorl.core.causes import HaltCause

_LONGEST_TYPO = 1000
_SHORTEST_CORRECTED = 4
"""Letters. A shorter word is one typo away from too many others."""


class WhorlError(Exception):
    """Something failed. The message says what, and what to do next."""

    _halt_cause: HaltCause = "internal"  # private, since cells and users' programs get these errors

    def __init__(self, *args: object, halt_cause: HaltCause | None = None) -> None:
        super().__init__(*args)
        if halt_cause:
            self._halt_cause = halt_cause


class UsageError(WhorlError):
    """A flag, setting, path or argument is wrong."""


class MissingKey(UsageError):
    """A provider's key cannot be had. The session can go on once the user supplies it."""

    _halt_cause = "credentials"


class MissingExtra(UsageError):
    """An optional part of Whorl is not installed."""


class OverBudget(WhorlError):
    """A limit forbids the next model call."""

    _halt_cause = "forbidden"


ERROR_CAUSES = {"key": MissingKey, "extra": MissingExtra}
"""The errors that keep their type between the daemon and a client, by their `cause` in the protocol."""


def halt_cause_of(error: Exception) -> HaltCause:
    """Return the cause of the halt, if this error ends an agent's work."""
    return error._halt_cause if isinstance(error, WhorlError) else "internal"


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a " Did you mean ...?" sentence to append to an error, or nothing if no choice is close."""
    if len(word) > _LONGEST_TYPO:
        return ""
    import difflib

    by_folded = {choice.casefold(): choice for choice in choices}
    close = difflib.get_close_matches(word.casefold(), by_folded, n=3, cutoff=0.6)
    # Swapped letters are a likelier typo than a lost one: `--modle` is `--model`, not `--mode`.
    close.sort(key=lambda choice: sorted(choice) != sorted(word.casefold()))
    return f" Did you mean {by_folded[close[0]]}?" if close else ""


def is_slip(typed: str, word: str) -> bool:
    """Whether `typed` is `word` with one letter added, lost or wrong, or with two neighbours swapped."""
    if typed == word or len(word) < _SHORTEST_CORRECTED:
        return False
    while typed[:1] == word[:1]:
        typed, word = typed[1:], word[1:]
    swapped = typed[:2][::-1] + typed[2:]
    return word in (typed[1:], swapped) or word[1:] in (typed, typed[1:])


def needs_extra(what: str, extra: str, advice: str = "") -> MissingExtra:
    """Return the error for an extra that is not installed.

    It names no command, since Whorl may have come from a clone, a wheel or git, by uv, pipx or pip.
    """
    remedy = f"Repeat Whorl's install with [{extra}] among its extras. {advice}".strip()
    return MissingExtra(f"{what} needs the extra `{extra}`. {remedy}")
