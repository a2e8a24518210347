"""Unpickling that goes on past a failure, and loses only the objects that are made from the failed one."""

import pickle
import pickletools
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import IO, Any

from whorl.core.text import clip, encodable
from whorl.kernel.inside.sizes import ATOMS
from whorl.kernel.inside.values.former_names import present_module

_FILLING = {"BUILD", "APPEND", "APPENDS", "SETITEM", "SETITEMS", "ADDITEMS"}
_CALLING = {"REDUCE", "NEWOBJ", "NEWOBJ_EX", "BUILD"}
_TUPLES = {"TUPLE", "TUPLE1", "TUPLE2", "TUPLE3"}
_GUARDED = _FILLING | _CALLING | _TUPLES | {"STACK_GLOBAL", "FROZENSET"}


class Unloadable(Exception):
    """A value that cannot be loaded. The message says why."""


class Unsavable(Exception):
    """A value that is never pickled. The message says what it is."""


def explain(error: BaseException) -> str:
    """Return one short line that tells the model what an error was."""
    if isinstance(error, Unloadable | Unsavable):
        return encodable(str(error))
    try:
        message = " ".join(str(error).split())
    except Exception:
        message = ""
    return encodable(clip(f"{type(error).__name__}: {message}".removesuffix(": "), 200))


def _guarded(opcode: pickletools.OpcodeInfo, handler: Callable[[Any], None]) -> Callable[[Any], None]:
    """Return a handler for the opcode that runs its usual handler through `Salvager._step`."""
    is_marked = pickletools.markobject in opcode.stack_before
    taken = opcode.stack_before.index(pickletools.markobject) if is_marked else len(opcode.stack_before)
    return lambda salvager: salvager._step(opcode.name, handler, is_marked, taken)


class Salvager(pickle._Unpickler):
    """An unpickler that skips what fails. It is much slower than the one in C, so it is the second try."""

    stack: list[Any]
    metastack: list[list[Any]]
    pop_mark: Callable[[], list[Any]]
    dispatch = pickle._Unpickler.dispatch | {
        ord(opcode.code): _guarded(opcode, pickle._Unpickler.dispatch[ord(opcode.code)])
        for opcode in pickletools.opcodes
        if opcode.name in _GUARDED
    }

    def __init__(
        self,
        file: IO[bytes],
        memo: dict[int, Any],
        last: Any,
        find: Callable[[Any], Any],
        arrays: Iterable[Any],
    ) -> None:
        """Go on where another unpickler failed. Its `memo` is good up to the entry for `last`."""
        super().__init__(file, buffers=arrays)
        end = max(index for index, value in memo.items() if value is last)
        self.memo = {index: value for index, value in memo.items() if index <= end}
        self.persistent_load = find  # type: ignore[method-assign,assignment]
        self._failed: dict[int, tuple[Any, str]] = {}
        """By address, each object that is not whole, and why."""
        self._holders: dict[int, list[Any]] = defaultdict(list)
        """By address, the objects that were made from each object."""
        self._alive: list[Any] = []
        """Kept, so that no other object gets their addresses."""
        self._skipped: str | None = None

    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(present_module(module), name)

    def salvage(self, skipped: str | None) -> Any:
        """Load the next pickle. If `skipped` gives a reason, nothing is called or imported for it."""
        self._skipped = skipped
        value = self.load()
        if id(value) in self._failed:
            raise Unloadable(self._failed[id(value)][1])
        return value

    def _step(self, opcode: str, handler: Callable[[Any], None], is_marked: bool, taken: int) -> None:
        """Run an opcode, or leave a failed object in place of its result.

        It takes `taken` operands from the stack, and if `is_marked` also all those above the last mark.
        """
        below = self.metastack[-1] if is_marked else self.stack
        height = len(below) - taken
        operands = below[height:] + (self.stack if is_marked else [])
        cause = self._reason_to_skip(opcode, operands)
        if cause is None or opcode in _TUPLES:
            try:
                handler(self)
            except (Exception, SystemExit) as error:
                cause = explain(error)
        if cause and opcode not in _TUPLES:
            if self.stack is not below:
                self.pop_mark()
            del below[height:]
            # A state setter is called on the object that lies beneath it, and its result is thrown away.
            arguments = operands[1] if opcode == "REDUCE" and type(operands[1]) is tuple else ()
            if below and len(arguments) == 2 and arguments[0] is below[-1]:
                self._mark_failed(below[-1], cause)
            below.append(operands[0] if opcode in _FILLING else object())
        if cause:
            self._mark_failed(below[-1], cause)
            return
        for operand in operands:  # it may be part of a cycle, and fail later
            if type(operand) not in ATOMS and operand is not below[-1]:
                self._holders[id(operand)].append(below[-1])
                self._alive.append(operand)

    def _reason_to_skip(self, opcode: str, operands: list[Any]) -> str | None:
        for operand in operands:
            if id(operand) in self._failed:
                return self._failed[id(operand)][1]
        imports = opcode == "STACK_GLOBAL" and present_module(operands[0]) not in sys.modules
        return self._skipped if imports or opcode in _CALLING else None

    def _mark_failed(self, value: Any, cause: str) -> None:
        """Mark an object as not whole, and with it all that hold it."""
        pending = [value]
        while pending:
            value = pending.pop()
            if id(value) not in self._failed and type(value) not in ATOMS:
                self._failed[id(value)] = value, cause
                pending += self._holders.pop(id(value), ())
