"""Filling a new kernel from a snapshot."""

import os
from collections import defaultdict
from typing import Any

from msgspec.structs import replace

from whorl.kernel import saved
from whorl.kernel.inside import descriptors, moved, pickling, reimporting, snapshot, variables
from whorl.kernel.inside.eviction import Evicted
from whorl.kernel.inside.salvage import explain
from whorl.kernel.inside.state import state
from whorl.kernel.inside.surroundings import baseline
from whorl.text import scrub

_files: dict[int, int] = {}


def lend(descriptor: int, number: int) -> None:
    """The host hands over a file that `restore` will need."""
    _files[number] = descriptor


def restore(progress: int, number: int, shunned: dict[str, str], as_of: int) -> saved.Restored:
    """Before each value its name goes into the file `progress`, in case loading it kills the kernel."""
    try:
        manifest = saved.read_manifest(_files[number], verify=False)
        state.as_of = as_of
        remarks = baseline.apply(moved.follow(manifest.surroundings))
        sources: dict[int, dict[str, saved.Variable]] = defaultdict(dict)
        for each in manifest.variables:
            if each.stranded or not each.lost:
                sources[each.stranded or number][each.name] = each
        failures = {}
        # Oldest first: a class that two files hold takes its attributes from the later.
        for source, wanted in sorted(sources.items()):
            with reimporting.carefully(baseline.sources):
                values, failed = _load(source, set(wanted), shunned, progress)
            for name, each in wanted.items():
                if reason := failed.get(name) or _install(each, values[name]):
                    failures[name] = reason
                    snapshot.stranded[name] = replace(each, lost=reason, stranded=source)
        return saved.Restored(failures, [scrub(remark) for remark in remarks])
    finally:
        for descriptor in (progress, *_files.values()):
            os.close(descriptor)
        _files.clear()


def _load(
    source: int, wanted: set[str], shunned: dict[str, str], progress: int
) -> tuple[dict[str, Any], dict[str, str]]:
    def on_value(name: str) -> None:
        os.pwrite(progress, f"{name}\n".encode(), 0)

    if source not in _files:
        return {}, dict.fromkeys(wanted, "its file is missing or damaged")
    if wanted <= shunned.keys():
        return {}, shunned
    try:
        return pickling.load(descriptors.reader(_files[source]), wanted, shunned, on_value)
    except Exception as error:
        return {}, dict.fromkeys(wanted, explain(error))


def _install(variable: saved.Variable, value: Any) -> str | None:
    """Returns why it cannot."""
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
