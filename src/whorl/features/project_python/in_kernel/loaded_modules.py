"""The source from which each of the user's modules was loaded, and the modules that it imports."""

import ast
import contextlib
import functools
import importlib.util
import os
import sys
from collections.abc import Iterator
from pathlib import Path


class LoadedModule:
    """One of the user's modules, as it was when it was last imported or reloaded."""

    def __init__(self, name: str, path: str) -> None:
        self.name = name
        self.path = path
        self._stamp = _stamp(path)
        self.source = Path(path).read_bytes()
        self.has_old_imports = False
        """Whether a module that it imports has been reloaded since, so that it may hold parts of the old."""
        self.is_reported = False

    @property
    def is_stale(self) -> bool:
        """Whether importing it in a new process would run other code. A deleted file cannot be reloaded."""
        with contextlib.suppress(OSError):
            return Path(self.path).read_bytes() != self.source or self.has_old_imports
        return False

    @property
    def may_be_stale(self) -> bool:
        """A quick test, which misses a change of the same size within a tick of the file system's clock."""
        return self.has_old_imports or _stamp(self.path) != self._stamp

    def imports(self) -> list[str]:
        """Return the names of the modules that its code imports, in any place."""
        is_package = os.path.basename(self.path) == "__init__.py"
        package = self.name if is_package else self.name.rpartition(".")[0]
        names = (name for statement in self._import_statements for name in imported_by(statement, package))
        return list(map(nearest_module, names))

    @functools.cached_property
    def _import_statements(self) -> list[ast.Import | ast.ImportFrom]:
        try:
            tree = ast.parse(self.source)
        except (SyntaxError, ValueError):
            return []
        return [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]


def imported_by(statement: ast.Import | ast.ImportFrom, package: str = "") -> Iterator[str]:
    """Yield the full names that a statement imports. Each is that of a module, or of something in one."""
    if isinstance(statement, ast.Import):
        yield from (alias.name for alias in statement.names)
        return
    with contextlib.suppress(ImportError):  # a relative import that leads nowhere
        module = importlib.util.resolve_name("." * statement.level + (statement.module or ""), package)
        yield from (f"{module}.{alias.name}" for alias in statement.names)


def nearest_module(name: str) -> str:
    """Return the name if a module has it, and otherwise the name of the module that it is in."""
    return name if name in sys.modules else name.rpartition(".")[0]


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ctime_ns, status.st_size
