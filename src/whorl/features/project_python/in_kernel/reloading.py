"""Reloading the user's edited modules when a cell imports them, and telling the model of old code.

Nothing is reloaded unasked, because that would run a module's top level, which may do anything.
"""

import ast
import contextlib
import importlib
import re
import sys
import threading
import types
from collections.abc import Collection, Iterable, Iterator
from importlib.machinery import SourceFileLoader
from typing import Any

from IPython.core.interactiveshell import InteractiveShell

from whorl.core.text import listed
from whorl.features.project_python.in_kernel.loaded_modules import LoadedModule, imported_by
from whorl.kernel.inside import origins, variables
from whorl.kernel.inside.cells import hooks
from whorl.kernel.inside.state import state

_MOST_NAMED = 8
_DEFINITIONS = (type, types.FunctionType, origins.LRU_CACHE)

_loaded: dict[str, LoadedModule] = {}
_old_namespaces: dict[str, dict[str, Any]] = {}
"""What each module held before the running cell first reloaded it."""
_statement = threading.local()
"""While a cell's import statement runs: the modules that it has loaded (`done`), those that it has looked at
for them (`visited`), and whether any module was stale as it began (`has_stale`)."""
_get_code = SourceFileLoader.get_code


def _get_code_and_note_source(loader: SourceFileLoader, name: str) -> types.CodeType | None:
    """Stand in for `SourceFileLoader.get_code`, through which every import and reload of a file goes."""
    if name not in sys.modules or not origins.is_users_file(loader.path):
        return _get_code(loader, name)
    module = LoadedModule(name, loader.path)
    earlier = _loaded.get(name)
    # From the source, since a `.pyc` file passes for current after an edit of the same size within a second.
    code = loader.source_to_code(module.source, loader.path) if earlier else _get_code(loader, name)
    if earlier and earlier.is_stale:
        _mark_importers(name)
    _loaded[name] = module
    if hasattr(_statement, "done"):
        _statement.done.add(name)
        if _statement.has_stale:
            _reload_stale(module.imports(), _statement.visited)
    return code


def _present() -> list[LoadedModule]:
    return [module for module in list(_loaded.values()) if module.name in sys.modules]


def _mark_importers(name: str) -> None:
    last_part = name.rpartition(".")[2].encode()
    for module in _present():
        may_import = last_part in module.source or module.name.startswith(f"{name}.")
        if may_import and name in module.imports():
            module.has_old_imports = True


@contextlib.contextmanager
def importing(*names: str) -> Iterator[None]:
    """Run one import statement of a cell, after reloading the stale modules that it leads to."""
    _statement.done = set()
    _statement.visited = set()
    try:
        parts = [name.split(".") for name in names]
        with_parents = [".".join(name[:length]) for name in parts for length in range(len(name), 0, -1)]
        _statement.has_stale = any(module.is_stale for module in _present())
        while _statement.has_stale and _reload_stale(with_parents, set()):
            pass  # in a circle of imports, a reload makes a module stale that was passed already
        yield
    finally:
        for name in _statement.done & _loaded.keys():
            _loaded[name].has_old_imports = False
        del _statement.done


def _reload_stale(names: Iterable[str], visited: set[str]) -> bool:
    """Reload the stale modules among these, each after those that it imports. Return whether any was."""
    has_reloaded = False
    for name in names:
        if name in visited or name not in _loaded or name not in sys.modules:
            continue
        visited.add(name)
        loaded = _loaded[name]
        current = LoadedModule(name, loaded.path) if loaded.is_stale else loaded
        has_reloaded |= _reload_stale(current.imports(), visited)
        if name not in _statement.done and _loaded[name].is_stale:
            _statement.done.add(name)
            _reload(sys.modules[name])
            has_reloaded = True
    return has_reloaded


def _reload(module: types.ModuleType) -> None:
    """Run a module's file again in an emptied namespace. If that fails, the module stays as it was."""
    name = module.__name__
    namespace = vars(module)
    old = dict(namespace)
    loaded = _loaded[name]
    for key in old:
        is_pythons = key in ("__name__", "__spec__", "__builtins__")
        if not (is_pythons or sys.modules.get(f"{name}.{key}", ...) is old[key]):
            del namespace[key]
    try:
        importlib.reload(module)
    except BaseException:
        namespace.clear()
        namespace.update(old)
        _loaded[name] = loaded
        _statement.done.discard(name)
        raise
    _old_namespaces.setdefault(name, old)
    definitions = {id(value): key for key, value in old.items() if _defined_in(value) == name}
    for variable, value in variables.own().items():
        key = definitions.get(id(value), "")
        if issubclass(type(value), _DEFINITIONS) and key in namespace:
            InteractiveShell.instance().user_ns[variable] = namespace[key]


def _defined_in(value: Any) -> object:
    """Return the name of the module whose code a module, a function, a class or an instance runs."""
    if issubclass(type(value), types.ModuleType):
        return origins.names_of(value).get("__name__")
    return value.__module__ if issubclass(type(value), _DEFINITIONS) else type(value).__module__


def _report_reloads() -> None:
    """Name the modules that the cell has reloaded, and the variables that are still from before."""
    left_over = []
    for variable, value in variables.own().items():
        for name, old in _old_namespaces.items():
            new = getattr(sys.modules.get(name), "__dict__", {})
            is_copy = old.get(variable, ...) is value and new.get(variable, ...) is not value
            definition = value if issubclass(type(value), _DEFINITIONS) else type(value)
            is_old = old.get(definition.__name__) is definition and _defined_in(definition) == name
            if is_copy or is_old:
                left_over.append(variable)
                break
    state.notes.append(
        f"Reloaded {_names(_old_namespaces)}. Objects that were made before keep the old code or value"
        + (f", such as {_names(left_over)}." if left_over else ".")
    )


def _report_stale(code: str) -> None:
    """Name the stale modules: once as they become so, and again whenever a cell uses the project's code."""
    stale = [module for module in _present() if module.may_be_stale and module.is_stale]
    if not stale:
        return
    words = set(re.findall(r"\w+", code))
    sources = {_defined_in(value) for name, value in variables.own().items() if name in words}
    used = _with_imports([name for name in _loaded if name in sources])
    if named := [module for module in stale if module.name in used or not module.is_reported]:
        for module in named:
            module.is_reported = True
        names = _names([module.name for module in named])
        state.notes.append(f"The kernel still has the old code of {names}. An import in a cell reloads it.")


def _with_imports(waiting: list[str]) -> set[str]:
    """Return these modules, and all of the user's modules that they lead to."""
    found = set()
    while waiting:
        name = waiting.pop()
        if name in _loaded and name not in found:
            found.add(name)
            waiting += _loaded[name].imports()
    return found


def _names(names: Collection[str]) -> str:
    return listed(sorted(names)[:_MOST_NAMED], len(names))


class _ImportWrapper(ast.NodeTransformer):
    """Puts `with importing(...)` around each import statement of a cell, except those in definitions."""

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.expr):
            return node
        if not isinstance(node, ast.Import | ast.ImportFrom):
            return self.generic_visit(node)
        names = [name for name in imported_by(node) if name.partition(".")[0] not in sys.stdlib_module_names]
        if not names:
            return node
        source = f"with __import__('sys').modules[{__name__!r}].importing(*{names!r}): pass"
        (wrapper,) = ast.parse(source).body
        assert isinstance(wrapper, ast.With)
        for part in ast.walk(wrapper):
            ast.copy_location(part, node)
        wrapper.body = [node]
        return wrapper


@contextlib.contextmanager
def _around_cell(code: str) -> Iterator[None]:
    transformers = InteractiveShell.instance().ast_transformers
    if not any(isinstance(transformer, _ImportWrapper) for transformer in transformers):
        transformers.append(_ImportWrapper())
    try:
        yield
    finally:
        if _old_namespaces:
            _report_reloads()
            _old_namespaces.clear()
        _report_stale(code)


SourceFileLoader.get_code = _get_code_and_note_source  # type: ignore[method-assign, assignment]
hooks.around_cell.append(_around_cell)
