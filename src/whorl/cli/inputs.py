"""Gathering what the user gave: messages, `@file`, `--context` and piped input."""

from __future__ import annotations

import argparse
import contextlib
import os
import stat
import sys
import time

from whorl.core import size_limits
from whorl.core.errors import UsageError, suggest
from whorl.core.home import Home
from whorl.core.text import decode, encodable, encoding_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, BinaryIO

_PATIENCE = 3.0
_LONGEST_PIPED_MESSAGE = 20_000
_ABANDONED_AFTER = 86_400
_PIPED = {"label": "the piped input", "temporary": True}


class Inputs:
    """The user's messages and attachments. Use it in a `with`, which removes copies that no session took."""

    def __init__(self, home: Home) -> None:
        self.messages: list[str] = []
        self.attachments: list[dict[str, Any]] = []
        """The attachments go with the first message that is not a command."""
        self._home = home
        self._copies: list[str] = []
        self._took_stdin = False

    def gather(
        self, options: argparse.Namespace, may_be_empty: bool = False, with_stdin: bool = True
    ) -> None:
        for value in options.context or ():
            name, equals, path = value.partition("=")
            if not equals or os.path.exists(value) or os.sep in name:
                name, path = "", value
            self._attach(path, name or "context")
        for word in options.words:
            if word.startswith("@") and _names_a_file(word[1:], is_alone=len(options.words) == 1):
                self._attach(word[1:], None)
            else:
                self.messages.append(_typed(word))
        self.messages = [text for text in (*self.messages, *map(_typed, options.literal)) if text.strip()]
        if with_stdin:
            self._read_stdin()
        if getattr(options, "goal", None) is not None and not self.messages:
            self.messages.append(_typed(options.goal))
        if not (self.messages or self.attachments or may_be_empty):
            raise UsageError('There is nothing to do. Give a message, as in: whorl -p "Fix the failing test"')

    def __enter__(self) -> Inputs:
        return self

    def __exit__(self, *_: object) -> None:
        for path in self._copies:
            with contextlib.suppress(OSError):
                os.unlink(path)

    def _attach(self, given: str, variable: str | None) -> None:
        path = "/dev/stdin" if given == "-" else os.path.expanduser(given)
        self._took_stdin |= path == "/dev/stdin"
        attachment: dict[str, Any] = {"path": os.path.abspath(path), "label": _typed(given)}
        try:
            if not os.path.isdir(path):
                with size_limits.open_file(path, allow_pipe=True) as file:
                    # The host cannot open what only this process has, such as `<(command)`.
                    if path.startswith("/dev/") or not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                        with _NoticeIfSlow():
                            copy = self._copy(file, "The piped input" if path == "/dev/stdin" else given)
                        attachment = {"path": copy, **_PIPED}
        except OSError as error:
            raise UsageError(f"Cannot read {given!r}: {error.strerror}.{_similar(path)}") from None
        if _typed(attachment["path"]) != attachment["path"]:
            raise UsageError(f"The path {given!a} is not UTF-8. Rename it, or pipe the file in.")
        self.attachments.append(attachment | {"variable": variable})

    def _read_stdin(self) -> None:
        if sys.stdin.isatty() or self._took_stdin:
            return
        if os.path.samestat(os.fstat(0), os.stat(os.devnull)):
            return
        with _NoticeIfSlow():
            if not sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
                return
            path = self._copy(sys.stdin.buffer, "The piped input")
        if not self.messages and os.path.getsize(path) <= _LONGEST_PIPED_MESSAGE:
            with open(path, "rb") as file:
                data = file.read()
            if encoding_of(data):
                self.messages += filter(None, [decode(data).strip()])
                return
        self.attachments.append({"path": path, **_PIPED})

    def _copy(self, stream: BinaryIO, name: str) -> str:
        self._home.incoming.mkdir(mode=0o700, exist_ok=True)
        for left in self._home.incoming.iterdir():  # by a client that was killed
            with contextlib.suppress(OSError):
                if time.time() - left.stat().st_mtime > _ABANDONED_AFTER:
                    left.unlink()
        path = str(self._home.incoming / os.urandom(8).hex())
        self._copies.append(path)
        with open(path, "wb") as file:
            file.writelines(size_limits.blocks(stream, size_limits.LARGEST_VARIABLE, name))
        return path


class _NoticeIfSlow:
    """Tells the user what Whorl is waiting for, if the pipe that is read in this `with` stays open."""

    def __enter__(self) -> None:
        import threading

        text = "Waiting for piped input to end. If there is none, add </dev/null."
        self._timer = threading.Timer(_PATIENCE, print, [text], {"file": sys.stderr})
        self._timer.start()

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()
        self._timer.join()


def _names_a_file(text: str, is_alone: bool) -> bool:
    """Return whether an argument that starts with `@` is a path, and not a message like "@bob says hi"."""
    words = text.split()
    if len(words) <= 1 or os.path.exists(os.path.expanduser(text)):
        return True
    if "\n" in text or os.path.isfile(words[0]):
        return False
    extension = os.path.splitext(text)[1][1:]
    has_extension = extension.isalnum() and not extension.isdigit()
    signs_of_a_path = (has_extension, os.sep in words[0], len(words) <= 3, not is_alone)
    return sum(signs_of_a_path) >= 2


def text_or_file(value: str) -> str:
    """Return the contents of the file that an argument names, or else the argument itself."""
    looks_like_a_path = value.startswith(("./", "../")) or value.endswith((".md", ".txt"))
    is_file = os.path.exists(value) and not os.path.isdir(value)
    if not is_file and not (looks_like_a_path and len(value.split()) == 1):
        return _typed(value)
    try:
        return decode(size_limits.read(value, size_limits.LARGEST_PROMPT, allow_pipe=True)).strip()
    except OSError as error:
        raise UsageError(f"Cannot read {value}: {error.strerror}.") from None


def _typed(argument: str) -> str:
    """Return an argument as text, even from a terminal that is not set to UTF-8."""
    return argument if encodable(argument) == argument else decode(os.fsencode(argument))


def _similar(path: str) -> str:
    folder, name = os.path.split(path)
    try:
        others = [os.path.join(folder, other) for other in os.listdir(folder or ".") if other != name]
        return suggest(path, others)
    except OSError:
        return ""
