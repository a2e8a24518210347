"""Stubs: the typed names by which code in another process or layer asks for a command.

    @stub("goal.set")
    def set_goal(objective: str, token_budget: int | None = ...) -> Json: ...

Calling `set_goal("Pass the tests")` only makes a `Request`, which a client or a kernel then sends. The method
that carries it out is marked `@command(set_goal)`, so mypy checks both ends against this one signature.
Defaults are the method's. This module does not import `typing`, since `whorl -p` imports it.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Generic, ParamSpec, TypeVar

    P = ParamSpec("P")
    R = TypeVar("R", covariant=True)
    Json = dict[str, Any]
    Encoded = Any
    """An argument that the method checks and receives as a type of its own, such as a struct."""
else:
    P = R = None
    Json, Encoded = dict, object

    class Generic:
        def __class_getitem__(cls, _: object) -> type:
            return cls


class Request(Generic[R]):
    """A command's name and arguments. `R` is the type of its result."""

    def __init__(self, name: str, arguments: Json) -> None:
        self.name = name
        self.arguments = arguments

    def converted(self, convert: Callable[[Any], Any]) -> Request[R]:
        """Return the request with `convert` applied to each argument."""
        return Request(self.name, {name: convert(value) for name, value in self.arguments.items()})

    def is_for(self, *stubs: Stub[..., Any]) -> bool:
        return any(self.name == stub.name for stub in stubs)


class Stub(Generic[P, R]):
    """A command's name and signature. Call it to make a request."""

    def __init__(self, name: str, signature: Callable[P, R]) -> None:
        self.name = name
        self._parameters = signature.__code__.co_varnames

    def __call__(self, /, *positional: P.args, **named: P.kwargs) -> Request[R]:
        return Request(self.name, dict(zip(self._parameters, positional, strict=False), **named))


def stub(name: str) -> Callable[[Callable[P, R]], Stub[P, R]]:
    """Turn a function without a body into the stub of the command `name`."""
    return lambda signature: Stub(name, signature)
