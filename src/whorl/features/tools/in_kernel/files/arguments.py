"""Accepting the names that other agents' tools have for the same arguments."""

import functools
import os
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from whorl.kernel.inside.functions.calling import checked

P = ParamSpec("P")
R = TypeVar("R")

PathName = str | os.PathLike[str]


def also_named(**own_names: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Make a `checked` function that takes each of these keywords for the parameter that it names."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        strict: Callable[..., R] = checked(function)

        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            return strict(*args, **{own_names.get(name, name): value for name, value in kwargs.items()})

        return call

    return decorate
