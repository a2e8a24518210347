"""Where to find the modules, classes and functions that stored pickles know by an earlier name.

Snapshots must open in every later release, so whatever a pickle can name gets a row here when it moves.
Rows chain, so a second move adds a row and changes none. tests/kernel/test_pickled_names.py lists the names.
"""

import pickle
from typing import Any

_MODULES = {
    "whorl.errors": "whorl.core.errors",
    "whorl.sdk": "whorl.frontends.sdk",
    "whorl.kernel.api.calling": "whorl.kernel.inside.functions.calling",
    "whorl.kernel.api.commands": "whorl.kernel.inside.functions.commands",
    "whorl.kernel.api.editing": "whorl.features.tools.in_kernel.editing",
    "whorl.kernel.api.failures": "whorl.kernel.inside.shell_commands.failures",
    "whorl.kernel.api.harness": "whorl.features.learning.in_kernel.harness",
    "whorl.kernel.api.history": "whorl.features.conversation.in_kernel.history",
    "whorl.kernel.api.pending": "whorl.kernel.inside.functions.pending",
    "whorl.kernel.api.pictures": "whorl.features.conversation.in_kernel.attachments",
    "whorl.kernel.api.queries": "whorl.features.subagents.in_kernel.queries",
    "whorl.kernel.api.recursion": "whorl.features.subagents.in_kernel.rlm",
    "whorl.kernel.api.shell": "whorl.kernel.inside.shell_commands.jobs",
    "whorl.kernel.api.skills": "whorl.features.learning.in_kernel.skills",
    "whorl.kernel.api.slow": "whorl.kernel.inside.functions.slow_calls",
    "whorl.kernel.api.web": "whorl.features.tools.in_kernel.web",
    "whorl.features.tools.in_kernel.editing": "whorl.features.tools.in_kernel.files.editing",
    "whorl.kernel.inside.buffers": "whorl.kernel.inside.values.buffers",
    "whorl.kernel.inside.changes": "whorl.kernel.inside.values.changes",
    "whorl.kernel.inside.eviction": "whorl.features.variables.in_kernel.eviction",
    "whorl.kernel.inside.module_state": "whorl.kernel.inside.values.module_state",
    "whorl.kernel.inside.package_state": "whorl.kernel.inside.values.package_state",
    "whorl.kernel.inside.pickling": "whorl.kernel.inside.values.pickling",
    "whorl.kernel.inside.snapshot": "whorl.kernel.inside.values.snapshot",
}


def present_module(module: str) -> str:
    """Return today's name for a module that a pickle names."""
    while module in _MODULES:
        module = _MODULES[module]
    return module


class Unpickler(pickle.Unpickler):
    """An unpickler that follows moves."""

    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(present_module(module), name)
