"""Functions for the commands that the host's features declare."""

import inspect
import os
from collections.abc import Callable
from typing import Any, TypeVar

from whorl.core.stubs import Request
from whorl.kernel.frames import Declaration, Parameter
from whorl.kernel.inside.functions.calling import ready, wrong
from whorl.kernel.inside.functions.pending import Pending
from whorl.kernel.inside.functions.slow_calls import SlowCall
from whorl.kernel.inside.link import link

R = TypeVar("R")


class Group:
    """The commands under one name, such as `goal`."""

    def __init__(self, name: str) -> None:
        self.__name__ = name
        self.__doc__ = ""

    def __repr__(self) -> str:
        return f"<{self.__name__}: {', '.join(name for name in vars(self) if not name.startswith('_'))}>"


def ask_host(request: Request[R]) -> R:
    """Run a host command with arguments that a cell gave, and return its result."""
    return link.call(request.converted(portable)).result()


def function_for(declaration: Declaration) -> Callable[..., Any]:
    """Return the function by which cells call a host command."""
    signature = inspect.Signature(list(map(_as_python, declaration.parameters)))

    def function(*args: Any, **kwargs: Any) -> Any:
        try:
            given = signature.bind(*args, **kwargs).arguments
            request = Request[Any](declaration.name, given).converted(portable)
            if declaration.slow:
                return SlowCall(f"{declaration.name}(...)", request)
            answer = link.call(request)
        except TypeError as error:
            raise wrong(function, str(error)) from None
        return ready(answer.result())

    function.__name__ = function.__qualname__ = declaration.name
    function.__doc__ = declaration.doc
    function.__signature__ = signature  # type: ignore[attr-defined]
    return function


def _as_python(parameter: Parameter) -> inspect.Parameter:
    default = inspect.Parameter.empty if parameter.required else parameter.default
    return inspect.Parameter(parameter.name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default)


def portable(value: Any) -> Any:
    """Return an argument in a form that can be sent to the host."""
    if isinstance(value, Pending):
        value._not_a_value()
    if hasattr(type(value), "rlm_child_id"):
        return value.rlm_child_id
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, str):
        return str.__str__(value)  # msgpack takes no subclass
    return list(value) if isinstance(value, range) else value
