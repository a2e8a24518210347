"""Changes to modules, which a stream holds beside the variables and which are applied once all has loaded."""

from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from whorl.kernel.inside.values.salvage import Unloadable, explain

_MARK = "@"
OF_VARIABLE = "__main__."
"""A change that says how a variable differs has this and the variable's name in place of a module's."""


class Change(NamedTuple):
    """A call that restores something in a module. Stored pickles name this class and each `function`."""

    function: Callable[..., str | None]
    """Makes the change. It may return how the module still differs."""
    arguments: tuple[Any, ...]
    needs_trial: bool = False
    """Whether making it might have an effect, although none of the user's code is pickled with it."""


def lost(reason: str) -> Change:
    """Return the placeholder for a change that could not be saved."""
    return Change(_fail, (reason,))


def _fail(reason: str) -> None:
    raise Unloadable(reason)


def name_for(module: str, part: str) -> str:
    """Return a change's name in a stream. `part` says what is missing without it, as in "its CONFIG"."""
    return f"{_MARK}{module}:{part}"


def module_of(name: str) -> str:
    return name.removeprefix(_MARK).partition(":")[0]


def is_change(name: str) -> bool:
    return name.startswith(_MARK)


def apply(
    values: dict[str, Any],
    failures: dict[str, str],
    untouched: Collection[str],
    on_step: Callable[[str], None],
) -> dict[str, str]:
    """Take the changes out of `values` and `failures`, and make them. Return how modules still differ."""
    differences: dict[str, list[str]] = defaultdict(list)
    for name in list(filter(is_change, [*values, *failures])):
        module, _, part = name.removeprefix(_MARK).partition(":")
        change = values.pop(name, None)
        failure = failures.pop(name, None)
        if module in untouched:
            continue
        if change:
            on_step(name)
            try:
                if difference := change.function(*change.arguments):
                    differences[module].append(difference)
            except Exception as error:
                failure = explain(error)
        if failure:
            differences[module].append(f"{part} did not come back: {failure}")
    return {module: _summary(found) for module, found in differences.items()}


def _summary(differences: list[str]) -> str:
    more = f", and {len(differences) - 3} more" if len(differences) > 3 else ""
    return ", ".join(differences[:3]) + more
