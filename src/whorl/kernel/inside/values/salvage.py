"""Unpickling that goes on past a failure, which spoils only the objects that are made from the failed one."""

import pickle
import pickletools
import sys
from collections import defaultdict
from collections.abc import Callable
from typing import IO, Any

from whorl.core.text import clip, scrub
from whorl.kernel.inside.values.former_names import present_module

_FILLING = {"BUILD", "APPEND", "APPENDS", "SETITEM", "SETITEMS", "ADDITEMS"}
_CALLING = {"REDUCE", "NEWOBJ", "NEWOBJ_EX", "BUILD"}
_TUPLES = {"TUPLE", "TUPLE1", "TUPLE2", "TUPLE3"}
_GUARDED = _FILLING | _CALLING | _TUPLES | {"STACK_GLOBAL", "FROZENSET"}
_ATOMS = {str, bytes, int, float, bool, type(None)}


class Spoiled(Exception):
    """A value that cannot be loaded. The message says why."""


class Refused(Exception):
    """A value that is never pickled. The message says what it is."""


def explain(error: BaseException) -> str:
    if isinstance(error, Spoiled | Refused):
        return scrub(str(error))
    try:
        message = " ".join(str(error).split())
    except Exception:
        message = ""
    return scrub(clip(f"{type(error).__name__}: {message}".removesuffix(": "), 200))


def _guarded(opcode: pickletools.OpcodeInfo, plain: Callable[[Any], None]) -> Callable[[Any], None]:
    marked = pickletools.markobject in opcode.stack_before
    taken = opcode.stack_before.index(pickletools.markobject) if marked else len(opcode.stack_before)
    return lambda salvager: salvager._step(opcode.name, plain, marked, taken)


class Salvager(pickle._Unpickler):
    """Much slower than the unpickler in C, so it takes over from that one only when a value has failed."""

    stack: list[Any]
    metastack: list[list[Any]]
    pop_mark: Callable[[], list[Any]]
    dispatch = pickle._Unpickler.dispatch | {
        ord(each.code): _guarded(each, pickle._Unpickler.dispatch[ord(each.code)])
        for each in pickletools.opcodes
        if each.name in _GUARDED
    }

    def __init__(self, file: IO[bytes], memo: dict[int, Any], last: Any, find: Callable[[Any], Any]) -> None:
        """`memo` is good up to the entry for `last`; the rest is from the pickle that failed."""
        super().__init__(file)
        end = max(index for index, value in memo.items() if value is last)
        self.memo = {index: value for index, value in memo.items() if index <= end}
        self.persistent_load = find  # type: ignore[method-assign,assignment]
        self._spoiled: dict[int, tuple[Any, str]] = {}
        self._holders: dict[int, list[Any]] = defaultdict(list)
        self._alive: list[Any] = []
        self._shunned: str | None = None

    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(present_module(module), name)

    def salvage(self, shunned: str | None) -> Any:
        """The next pickle's value. With a reason in `shunned`, nothing is called or imported for it."""
        self._shunned = shunned
        value = self.load()
        if id(value) in self._spoiled:
            raise Spoiled(self._spoiled[id(value)][1])
        return value

    def _step(self, name: str, plain: Callable[[Any], None], marked: bool, taken: int) -> None:
        below = self.metastack[-1] if marked else self.stack
        height = len(below) - taken
        operands = below[height:] + (self.stack if marked else [])
        cause = next((self._spoiled[id(each)][1] for each in operands if id(each) in self._spoiled), None)
        if name in _CALLING or (name == "STACK_GLOBAL" and present_module(operands[0]) not in sys.modules):
            cause = cause or self._shunned
        if cause is None or name in _TUPLES:
            try:
                plain(self)
            except (Exception, SystemExit) as error:
                cause = explain(error)
        if cause and name not in _TUPLES:
            if self.stack is not below:
                self.pop_mark()
            del below[height:]
            # A state setter is called on the object that lies beneath it, and its result is thrown away.
            arguments = operands[1] if name == "REDUCE" and type(operands[1]) is tuple else ()
            if below and len(arguments) == 2 and arguments[0] is below[-1]:
                self._spoil(below[-1], cause)
            below.append(operands[0] if name in _FILLING else object())
        if cause:
            self._spoil(below[-1], cause)
        else:  # an operand may be part of a cycle, and fail later
            for each in operands:
                if type(each) not in _ATOMS and each is not below[-1]:
                    self._holders[id(each)].append(below[-1])
                    self._alive.append(each)

    def _spoil(self, value: Any, cause: str) -> None:
        pending = [value]
        while pending:
            if id(value := pending.pop()) not in self._spoiled and type(value) not in _ATOMS:
                self._spoiled[id(value)] = value, cause
                pending += self._holders.pop(id(value), ())
