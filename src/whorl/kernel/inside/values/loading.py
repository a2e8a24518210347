"""Loading saved values without running the user's code against the outside world.

Unpickling imports modules and calls `__setstate__` and the like. So a stream that holds the user's code
is loaded in a trial first. Each trial that ends in an effect rules out one module or value. The kernel loads
the rest only after a trial has passed.
"""

import contextlib
import signal
import sys
import tempfile
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import IO, Any

from whorl.kernel.inside import origins
from whorl.kernel.inside.trials import effects, trial
from whorl.kernel.inside.values import bundles, changes, reimporting
from whorl.kernel.inside.values.salvage import Unloadable, explain


@dataclass
class Loaded:
    values: dict[str, Any]
    failures: dict[str, str]
    """Why some variables are not among the values."""
    differences: dict[str, str] = field(default_factory=dict)
    """For some modules, how they differ from what was saved."""


def load(
    file: IO[bytes],
    wanted: set[str] | None = None,
    skipped: Mapping[str, str] = {},
    on_value: Callable[[str], None] = lambda name: None,
    shared: Mapping[int, Any] = {},
    untouched: Collection[str] = (),
    is_copy: bool = False,
) -> Loaded:
    """Load a stream, and apply the changes to modules that it holds, except to those in `untouched`.

    `is_copy` says that the originals live on elsewhere. `bundles.load` describes the other arguments.
    `file` must not share its position with a fork.
    """
    header = bundles.read_header(file)
    if wanted is not None:
        wanted = wanted | set(filter(changes.is_change, header.names))
    skipped = dict(skipped)

    def attempt(on_step: Callable[[str], None]) -> Loaded:
        file.seek(0)
        values, failures = bundles.load(file, wanted, skipped, on_step, shared, is_copy)
        differences = changes.apply(values, failures, untouched, on_step)
        return Loaded(values, failures, differences)

    if not header.has_users_code or effects.is_watched():
        return attempt(on_value)
    with contextlib.suppress(OSError):
        tempfile.gettempdir()  # its first call writes a file, to test the folder
    imports = reimporting.ImportFilter()
    with reimporting.finder_first(imports):
        descriptors = getattr(file, "descriptors", [])
        _rule_out_effects(attempt, descriptors, imports, skipped, on_value)
        return _attempt_under_watch(attempt, on_value)


_Attempt = Callable[[Callable[[str], None]], Loaded]


def _rule_out_effects(
    attempt: _Attempt,
    descriptors: list[int],
    imports: reimporting.ImportFilter,
    skipped: dict[str, str],
    on_value: Callable[[str], None],
) -> None:
    """Repeat the trial until it passes, each time skipping a value or banning a module."""
    kept: list[Loaded] = []  # or their finalizers would be on trial too
    while True:
        verdict, name = trial.run(lambda: kept.append(attempt(trial.reach)), on_value, descriptors)
        match verdict:
            case trial.Passed():
                return
            case trial.Needs(modules):
                imports.import_installed(modules)
                continue
            case trial.Effect(action, modules) if set(modules) - imports.banned.keys():
                imports.banned |= dict.fromkeys(modules, action)
                continue
            case trial.Effect(action):
                reason = f"loading it would {action}"
            case trial.Died(code) if code in (-signal.SIGSYS, -signal.SIGXFSZ):
                reason = "loading it would change something outside the kernel"
            case trial.Died(code):
                reason = f"the process that tried to load it exited with code {code}"
        if not name or name in skipped:
            raise Unloadable(reason)
        skipped[name] = reason


def _attempt_under_watch(attempt: _Attempt, on_value: Callable[[str], None]) -> Loaded:
    """Load for real, and refuse any effect, since code may not repeat what it did in its trial."""
    current = ""
    refused: dict[str, str] = {}
    half_imported: list[str] = []

    def on_step(name: str) -> None:
        nonlocal current
        current = name
        on_value(name)

    def refuse(action: str) -> None:
        frames = origins.importing(sys._getframe())
        if frames and not origins.is_users_file(str(frames[0].f_globals["__file__"])):
            return  # an installed module is setting itself up
        error = Unloadable(f"loading it would {action}")
        refused[current] = explain(error)
        half_imported.extend(trial.effect_here(action).modules)
        raise error

    with effects.watching(refuse):
        loaded = attempt(on_step)
    for name in refused.keys() & loaded.values.keys():  # its code caught the refusal
        bundles.never_finalize(loaded.values.pop(name))
        loaded.failures[name] = refused[name]
    for module in sys.modules.keys() & half_imported:
        loaded.differences[module] = "its import was kept from changing something outside the kernel"
    return loaded
