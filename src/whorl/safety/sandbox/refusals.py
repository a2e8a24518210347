"""What the sandbox has refused, and the file through which a supervisor reports that to the host."""

import contextlib
import os
from typing import Literal

import msgspec
from msgspec import Struct


class Refusal(Struct, frozen=True):
    """Something that was refused, as the right and target of the `/allow` that would lift it."""

    right: Literal["write", "read", "git", "host", "credential", "none"]
    target: str
    reason: str = ""


class Advice(Struct, frozen=True):
    """What the model and the user are told of a refusal."""

    text: str
    refusal: Refusal | None = None
    """What the user could allow, if that is known exactly."""


def how_to_lift(right: str, target: str, flag: str = "") -> str:
    """Return the sentence that names the `/allow` command, and perhaps the flag, which lifts a refusal."""
    or_flag = f", or with {flag}" if flag else ""
    return f"The user can lift that with `/allow {right} {target}`{or_flag}."


class Reporter:
    def __init__(self, path: bytes) -> None:
        self._path = path
        self._last: Refusal | None = None

    def report(self, refusal: Refusal) -> None:
        """Append a refusal. One that keeps recurring is written once, until the host takes the reports."""
        with contextlib.suppress(OSError, UnicodeError):
            if refusal == self._last and os.path.exists(self._path):
                return
            self._last = refusal
            with open(os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "wb") as file:
                file.write(msgspec.json.encode(refusal) + b"\n")


def take_reports(path: bytes) -> list[Refusal]:
    """Return the refusals since the last call, without repeats."""
    try:
        with open(path, "rb") as file:
            os.unlink(path)
            lines = file.read(1 << 20).splitlines()
    except FileNotFoundError:
        return []
    refusals = []
    for line in dict.fromkeys(lines):
        with contextlib.suppress(msgspec.DecodeError):
            refusals.append(msgspec.json.decode(line, type=Refusal))
    return refusals
