"""Tolerating a model's slips: a needless `await` is harmless, and a wrong call shows the right one."""

import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any, ParamSpec, TypeVar, cast

P = ParamSpec("P")
R = TypeVar("R")


class Ready:
    """Mixed into a value that is already there, so that awaiting it gives it."""

    def __await__(self) -> Generator[Any, None, Any]:
        yield from ()
        return self._awaited()

    def _awaited(self) -> Any:
        return self


class _Nothing(Ready):
    """A stand-in for None that can be awaited."""

    def _awaited(self) -> None:
        return None

    def __bool__(self) -> bool:
        return False

    def __repr__(self) -> str:
        return "None"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        pass


class _Plain(Ready):
    """A mixin for awaitable subclasses of built-in types, which await and pickle as the built-in type."""

    def _awaited(self) -> Any:
        return type(self).__bases__[1](self)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(self).__bases__[1], (self._awaited(),)


_AWAITABLE_TYPES: dict[type, type] = {
    kind: type(kind.__name__, (_Plain, kind), {}) for kind in (str, bytes, int, float, list, dict)
}


class _Truth(Ready, int):
    """A stand-in for a bool that can be awaited. `bool` itself cannot be subclassed."""

    def _awaited(self) -> bool:
        return bool(self)

    def __repr__(self) -> str:
        return repr(bool(self))


def ready(value: R) -> R:
    """Return `value` in a form that tolerates `await`."""
    if value is None:
        return cast(R, _Nothing())
    awaitable = _Truth if isinstance(value, bool) else _AWAITABLE_TYPES.get(type(value))
    return awaitable(value) if awaitable else value


def usage(function: Callable[..., Any], name: str = "") -> str:
    """Return how to call a function, without annotations."""
    parameters = inspect.signature(function).parameters.values()
    bare = [
        parameter.replace(annotation=parameter.empty) for parameter in parameters if parameter.name != "self"
    ]
    return f"{name or function.__name__}{inspect.Signature(bare)}"


def wrong(function: Callable[..., Any], problem: str) -> TypeError:
    """Return the error for a wrong call, which shows the right one."""
    return TypeError(f"{problem}. Call it as {usage(function)}")


def checked(function: Callable[P, R]) -> Callable[P, R]:
    """Make a function answer arguments that do not fit its signature by showing the right call."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            signature.bind(*args, **kwargs)
        except TypeError as error:
            raise wrong(function, str(error)) from None
        return function(*args, **kwargs)

    return call
