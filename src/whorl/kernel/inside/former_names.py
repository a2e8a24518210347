"""Where to find the classes and functions that stored pickles name by an earlier module path.

Snapshots must open in every later release, so a module that a pickle can name gets a row here when it moves.
"""

_MODULES = {
    "whorl.errors": "whorl.core.errors",
}


def present_name(module: str, name: str) -> tuple[str, str]:
    """Return today's module and name for what a pickle calls `module` and `name`."""
    return _MODULES.get(module, module), name
