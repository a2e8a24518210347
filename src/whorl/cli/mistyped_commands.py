"""Telling a mistyped command from a message, before the model is paid to answer it."""

import argparse

from whorl.cli.subcommand_list import SUBCOMMANDS
from whorl.core.errors import UsageError, is_slip, suggest

_REPLIES = ("answer", "approve", "reject")
_OTHER_NAMES = {
    "help": "whorl --help",
    "version": "whorl --version",
    "resume": "whorl -r SESSION",
    "continue": "whorl -c",
    "fork": "whorl --fork SESSION",
    "ls": "whorl list",
    "ps": "whorl list",
    "kill": "whorl stop SESSION",
    **dict.fromkeys(_REPLIES, "whorl send SESSION ANSWER"),
    "auth": "whorl login",
    **dict.fromkeys(("delete", "rm"), "whorl session delete SESSION"),
    **dict.fromkeys(("config", "settings"), "/settings, in the terminal interface"),
    **dict.fromkeys(("usage", "cost"), "whorl -p -c /usage"),
    **{name: f"whorl session {name}" for name in ("prune", "search", "import", "export")},
    **{name: f"whorl -p -c /{name}" for name in ("undo", "redo", "rewind", "diff", "compact")},
}
"""What people type from habit, and how Whorl spells it."""
_GO_ON = ("continue", "resume", "approved", "rejected", *_REPLIES)
_FIRST_UNSPACED_SCRIPT = "\u0e00"
"""Thai. From here on, as in Chinese and Japanese, a whole sentence may have no space in it."""
_AS_A_MESSAGE = " If it is a message, put it in quotes after -p or --."


def refuse_lone_word(typed: list[str], options: argparse.Namespace) -> None:
    """Raise `UsageError` if the first message is one word that was not marked as a message.

    A flag or an `@file` shows that work is wanted. With one, only a word like a command is refused.
    """
    messages = [word for word in options.words if not word.startswith("@")]
    if options.print or options.mode or not messages or not _is_lone_word(messages[0]):
        return
    word = messages[0]
    continues = options.latest or options.resume is not None or options.fork is not None
    if continues and word.casefold() in _GO_ON:
        return
    refuse_command(word)
    if messages == typed:
        hint = suggest(word, SUBCOMMANDS) or " See whorl --help."
        raise UsageError(f"Unknown subcommand {word}.{hint}{_AS_A_MESSAGE}")


def refuse_command(word: str) -> None:
    """Raise `UsageError` if the word is a command's name, or one typing error away from one."""
    if word in SUBCOMMANDS:
        raise UsageError(f"The subcommand {word} must come first, as in: whorl {word}.{_AS_A_MESSAGE}")
    spellings = _OTHER_NAMES | {name: name for name in SUBCOMMANDS}
    folded = word.casefold()
    similar = (name for name in spellings if is_slip(folded, name))
    meant = folded if folded in spellings else next(similar, None)
    if meant:
        raise UsageError(f"Unknown subcommand {word}. Did you mean {spellings[meant]}?{_AS_A_MESSAGE}")


def _is_lone_word(text: str) -> bool:
    is_slash_command = text.startswith("/")  # which the session checks
    return len(text.split()) == 1 and not is_slash_command and max(text) < _FIRST_UNSPACED_SCRIPT
