"""The SDK's version. Whorl installs beside an older one than its client needs, since verifiers pins that."""

import functools

from whorl.core.errors import UsageError

_OLDEST = (2, 4)


@functools.cache
def require() -> None:
    from importlib import metadata

    if tuple(map(int, (version := metadata.version("mcp")).split(".")[:2])) < _OLDEST:
        raise UsageError(f"MCP servers need the package mcp 2.4 or later, and Whorl's Python has {version}.")
