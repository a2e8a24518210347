"""What a supervisor enforces, and how it tells the host what it has refused."""

import contextlib
import os
from typing import Literal

import msgspec
from msgspec import Struct


class FilePolicy(Struct, frozen=True):
    rules: dict[bytes, str]
    """The sandbox's rules."""
    pinned: tuple[bytes, ...] = ()
    has_mounts: bool = True
    git_program: bytes = b"git"
    guarded_for_git: tuple[bytes, ...] = ()
    """Config files that the rules guard, and to which a cell may still add what runs nothing."""
    repositories: tuple[bytes, ...] = ()
    """Folders in which the user runs git."""
    worktrees: bytes = b""
    """The one of them that has the sub-agents' worktrees."""
    hooks: tuple[bytes, ...] = ()
    """Folders of hooks, besides those in git folders."""
    checkout: bytes = b""
    """The project's. Each linked worktree has its own copy of the folders of hooks that are in it."""
    included: tuple[bytes, ...] = ()
    """Files that git reads as part of its config."""
    allowed: tuple[bytes, ...] = ()
    """Paths that the user has opened by name."""
    allowed_in_git: tuple[str, ...] = ()
    """`hooks`, and the names of settings."""


class NetworkPolicy(Struct, frozen=True):
    gateway: bytes
    """The Unix socket at which the host answers questions about addresses."""
    gateway_pid: int
    token: str
    closed_ports: tuple[int, ...] = ()
    """The ports about which the host must be asked even on loopback."""


class Policy(Struct, frozen=True):
    reports: bytes = b""
    """The file to which refusals are appended."""
    files: FilePolicy | None = None
    network: NetworkPolicy | None = None


class Refusal(Struct, frozen=True):
    """Something that was refused, as the right and target of the `/allow` that would lift it."""

    right: Literal["write", "read", "git", "host", "none"]
    target: str
    reason: str = ""


class Reporter:
    def __init__(self, policy: Policy) -> None:
        self._path = policy.reports
        self._last: Refusal | None = None

    def report(self, refusal: Refusal) -> None:
        """A program that keeps trying is reported once, until the host has taken the reports."""
        with contextlib.suppress(OSError, UnicodeError):
            if refusal == self._last and os.path.exists(self._path):
                return
            self._last = refusal
            with open(os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "wb") as file:
                file.write(msgspec.json.encode(refusal) + b"\n")


def take_reports(path: bytes) -> list[Refusal]:
    """The refusals since the last call, without repeats."""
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
