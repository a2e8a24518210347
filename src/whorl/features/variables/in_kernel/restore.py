"""Filling a new kernel from a snapshot."""

import os
import types
from collections import defaultdict
from typing import Any

from msgspec.structs import replace

from whorl.core.text import encodable
from whorl.features.variables.in_kernel.eviction import Evicted
from whorl.kernel import saved
from whorl.kernel.inside import origins, variables
from whorl.kernel.inside.state import state
from whorl.kernel.inside.values import (
    buffers,
    bundles,
    changes,
    chunks,
    loading,
    module_state,
    moved_paths,
    package_state,
    reimporting,
    snapshot,
    surroundings,
)
from whorl.kernel.inside.values.salvage import explain
from whorl.kernel.inside.values.surroundings import baseline

_files: dict[int, int] = {}


def lend(descriptor: int, number: int) -> None:
    """Keep a file of saved variables that `restore` will need."""
    _files[number] = descriptor


def restore(progress: int, number: int, skipped: dict[str, str], as_of: int) -> saved.Restored:
    """Fill the namespace from the snapshot `number`, and close the files that were lent.

    Each value's name is written to the file `progress` before it loads, in case that kills the kernel.
    """
    try:
        state.as_of = as_of
        return _restore(progress, number, skipped)
    finally:
        for descriptor in (progress, *_files.values()):
            os.close(descriptor)
        _files.clear()


def _restore(progress: int, number: int, skipped: dict[str, str]) -> saved.Restored:
    manifest = saved.read_manifest(_files[number], verify=False)
    remarks = baseline.apply(moved_paths.follow(manifest.surroundings))
    by_file: dict[int, dict[str, saved.Variable]] = defaultdict(dict, {number: {}})
    for variable in manifest.variables:
        if variable.stranded or not variable.lost:
            by_file[variable.stranded or number][variable.name] = variable
    # An older file gives back only the state of the modules that could not be imported since.
    names = bundles.read_header(chunks.reader(number, _files)).names
    up_to_date = {changes.module_of(name) for name in names if changes.is_change(name)}
    up_to_date |= package_state.WITH_SETTINGS
    total = loading.Loaded({}, {})
    # Oldest first: a class that two files hold takes its attributes from the later.
    for source, wanted in sorted(by_file.items()):
        untouched = up_to_date if source != number else set()
        with reimporting.finder_first(reimporting.SourceFinder(baseline.sources)), surroundings.kept():
            loaded = _load(source, set(wanted), skipped, progress, untouched)
        total.differences |= loaded.differences
        total.values |= loaded.values
        for name, variable in wanted.items():
            if reason := loaded.failures.get(name) or _install(variable, loaded.values[name]):
                total.failures[name] = reason
                snapshot.stranded[name] = replace(variable, lost=reason, stranded=source)
    module_state.note_imports()
    inexact = _by_variable(total.differences, total.values, total.failures)
    return saved.Restored(total.failures, list(map(encodable, remarks)), inexact)


def _load(
    source: int, wanted: set[str], skipped: dict[str, str], progress: int, untouched: set[str]
) -> loading.Loaded:
    """Load the `wanted` variables from one file."""

    def on_value(name: str) -> None:
        os.pwrite(progress, f"{name}\n".encode(), 0)

    if source not in _files or not _files.keys() >= set(saved.read_manifest(_files[source], False).packs):
        return loading.Loaded({}, dict.fromkeys(wanted, "its file is missing or damaged"))
    if skipped and wanted <= skipped.keys():
        return loading.Loaded({}, skipped)
    try:
        header = bundles.read_header(chunks.reader(source, _files))
        loaded = loading.load(chunks.reader(source, _files), wanted, skipped, on_value, untouched=untouched)
    except Exception as error:
        return loading.Loaded({}, dict.fromkeys(wanted, explain(error)))
    if not header.has_module_state:
        for module in sorted(origins.users_modules() - untouched):
            loaded.differences[module] = "an older Whorl saved it without what cells had set in it"
    return loaded


def _by_variable(
    differences: dict[str, str], values: dict[str, Any], failures: dict[str, str]
) -> dict[str, str]:
    """List how each module differs under the variables that came from it, or else under its own name."""
    inexact = {
        name: "it is a copy, no longer mapped to its file"
        for name in values
        if buffers.is_unmapped(values[name])
    }
    modules = {name: _module_of(value) for name, value in values.items()}
    for module, difference in differences.items():
        names = sorted(name for name, own_module in modules.items() if own_module == module)
        if module.startswith(changes.OF_VARIABLE):
            names = list(values.keys() & {module.removeprefix(changes.OF_VARIABLE)})
        elif not names and module not in failures:
            names = [f"the module {module}"]
        inexact |= dict.fromkeys(map(encodable, names), encodable(difference))
    return inexact


def _module_of(value: Any) -> object:
    """Return the name of the module that a value is, or that has its code if that is the user's."""
    if issubclass(type(value), types.ModuleType):
        return origins.names_of(value).get("__name__")
    definition = value if issubclass(type(value), type | types.FunctionType) else type(value)
    return definition.__module__ if origins.is_users_name(definition.__module__) else None


def _install(variable: saved.Variable, value: Any) -> str | None:
    """Put a loaded value in the namespace. Return why that is impossible, if it is."""
    if type(value) is not Evicted:
        variables.namespace()[variable.name] = value
    elif variable.evicted not in _files:
        return "its file is missing or damaged"
    else:
        if value.descriptor < 0:
            value.descriptor = os.dup(_files[variable.evicted])
        value.stand_in_for(variable.name)
    state.last_use[variable.name] = state.cells_run - variable.idle
    return None
