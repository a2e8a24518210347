"""What a host and a kernel say to each other: msgpack, each frame after its length."""

import struct
from collections.abc import Mapping
from typing import Any, Literal

import msgspec
from msgspec import Struct

from whorl.core.messages import Image
from whorl.kernel.supervision.policy import Policy

LARGEST = 256 << 20
LENGTH = struct.Struct("!I")

ZYGOTE_RECORD = struct.Struct("!cqq")
"""A message between the host and the zygote: one of the letters below, a pid and an exit code."""
FORK, WATCH, FORGET, SUPERVISE, RECORD = b"F", b"W", b"G", b"S", b"R"
FORKED, EXITED, ALL_ENDED = b"P", b"X", b"E"

KernelCode = Mapping[str, tuple[str, ...]]
"""Modules for a kernel to import, each with those of its names that cells can use without an import.

A dotted name such as `rlm.harness` puts the module's `harness` on an object that another module offers.
"""


class _Frame(Struct, frozen=True, tag=True, array_like=True):
    pass


class Parameter(Struct, frozen=True):
    name: str
    required: bool
    default: Any = None


class Declaration(Struct, frozen=True):
    """A host command, as the kernel needs it to offer a function of the same name."""

    name: str
    parameters: tuple[Parameter, ...]
    doc: str
    slow: bool = False


class Confinement(Struct, frozen=True):
    """How a kernel confines itself: it calls `hook`, a `module:function`, before it starts a thread."""

    hook: str
    options: dict[str, Any] = {}


Purpose = Literal["cells", "review", "merge"]
"""Git for a review may write even where the session is read-only, and for a merge in the user's checkout."""


class Start(_Frame, frozen=True):
    cwd: str
    env: dict[bytes, bytes]
    overlay: str
    """The virtual environment that takes what `%pip` installs."""
    job_folder: str
    commands: tuple[Declaration, ...] = ()
    confinement: Confinement | None = None
    umask: int | None = None
    process_limits: dict[str, list[int]] = {}
    moves: tuple[tuple[str, str], ...] = ()
    """The old and new directory of each move of the session, which its snapshot may be older than."""
    policies: tuple[Policy, ...] = ()
    """What a supervisor enforces on a confined kernel. Empty where the system has no supervision."""
    code: KernelCode = {}
    purpose: Purpose = "cells"


class Execute(_Frame, frozen=True):
    id: int
    cell: int
    code: str


class Invoke(_Frame, frozen=True):
    """Call `module:function` between cells. If `descriptors` were sent beside it, they come first."""

    id: int
    target: str
    arguments: dict[str, Any]
    descriptors: int = 0
    at_once: bool = False
    """Whether to call it in a thread of its own, even while a cell runs."""


class Call(_Frame, frozen=True):
    """Run a host command. With id 0, no answer is wanted."""

    id: int
    name: str
    arguments: dict[str, Any]
    blocking: bool = True
    """Whether the caller does nothing else until it is answered."""


class Cancel(_Frame, frozen=True):
    """Nobody wants the answer to this call any more."""

    id: int


class Awaiting(_Frame, frozen=True):
    """The running cell has begun or ceased to await a slow call."""

    id: int
    is_awaited: bool
    is_free: bool
    """Whether the wait is kept off the cell's deadline."""


class Answer(_Frame, frozen=True):
    """The answer to a `Call`, an `Execute`, an `Invoke`, or with id 0 to `Start`."""

    id: int
    value: Any = None
    error: str | None = None


class Picture(_Frame, frozen=True):
    image: Image


class Live(_Frame, frozen=True):
    """A command's output as it comes, to be shown to the user and not to the model."""

    data: bytes


class Background(_Frame, frozen=True):
    """Output of something that an earlier cell left running."""

    data: bytes


ToKernel = Start | Execute | Invoke | Answer
ToHost = Call | Cancel | Awaiting | Answer | Picture | Live | Background

to_kernel: msgspec.msgpack.Decoder[ToKernel] = msgspec.msgpack.Decoder(ToKernel)
to_host: msgspec.msgpack.Decoder[ToHost] = msgspec.msgpack.Decoder(ToHost)


def encode(frame: ToKernel | ToHost) -> bytes:
    body = msgspec.msgpack.encode(frame)
    if len(body) > LARGEST:
        raise ValueError(f"{len(body):,} bytes are too many to pass between kernel and host; use a file")
    return LENGTH.pack(len(body)) + body
