"""Reading Python source for what it defines and what it uses. Nothing is run."""

import ast
import contextlib
import functools
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

from whorl.lab.mine.documents import sentences_of

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_CODE_IN_DOCSTRING = re.compile(r"(?m)\A\s|^\s*(>>>|\.\. |```|def |class )")


@dataclass(frozen=True)
class Definition:
    """A function, a class, or a name that is assigned to."""

    parameters: tuple[str, ...] | None = None
    """Each as its source has it, without `self`. None if it is not called."""
    prose: tuple[str, ...] = ()
    """The sentences of its docstring, without the examples."""
    body: str = ""
    """A text that changes when its code does."""


@functools.lru_cache(maxsize=16)
def parsed(text: str) -> ast.Module:
    """Return a file's tree, which is empty if this Python cannot read it."""
    with (
        contextlib.suppress(SyntaxError, ValueError, RecursionError),
        warnings.catch_warnings(action="ignore"),
    ):
        return ast.parse(text)
    return ast.Module([], [])


@functools.lru_cache(maxsize=16)
def definitions(text: str) -> dict[str, Definition]:
    """Return what a file defines, by names such as `Cache.clear`. An attribute's name is like `.size`."""
    tree = parsed(text)
    attributes = (node for node in ast.walk(tree) if isinstance(node, ast.Attribute))
    stored = {f".{node.attr}": Definition() for node in attributes if isinstance(node.ctx, ast.Store)}
    return dict(_defined_in(tree, "")) | stored


@functools.lru_cache(maxsize=16)
def uses(text: str) -> dict[str, str]:
    """Return the names that a file imports, reads as attributes or gives as keywords.

    Each has the dotted path by which the file reaches it from an import, or else an empty text.
    """
    nodes = list(ast.walk(parsed(text)))
    imported: dict[str, str] = {}
    used: dict[str, str] = {}
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                imported[alias.asname or top] = alias.name if alias.asname else top
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                path = f"{node.module}.{alias.name}" if node.module and not node.level else ""
                imported[alias.asname or alias.name] = used[alias.name] = path
    for node in nodes:
        if isinstance(node, ast.Attribute):
            used[node.attr] = used.get(node.attr) or _path_of(node, imported)
        elif isinstance(node, ast.keyword) and node.arg:
            used.setdefault(node.arg, "")
        elif isinstance(node, ast.Name) and "*" in imported:
            used.setdefault(node.id, "")
    return used


def strings(text: str) -> list[str]:
    """Return a file's string constants, without its docstrings."""
    tree = parsed(text)
    docstrings = set(_docstrings(tree))
    constants = (node for node in ast.walk(tree) if isinstance(node, ast.Constant) and node not in docstrings)
    return [node.value for node in constants if isinstance(node.value, str)]


def without_docstrings(text: str) -> str:
    spans = (range(node.lineno, (node.end_lineno or 0) + 1) for node in _docstrings(parsed(text)))
    cut = {number for span in spans for number in span}
    return "\n".join(line for number, line in enumerate(text.split("\n"), 1) if number not in cut)


def _docstrings(tree: ast.Module) -> Iterator[ast.expr]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            yield node.value


def _defined_in(parent: ast.AST, prefix: str) -> Iterator[tuple[str, Definition]]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, _Function):
            yield prefix + node.name, _definition(node, node)
        elif isinstance(node, ast.ClassDef):
            methods = (each for each in node.body if isinstance(each, _Function))
            maker = next((each for each in methods if each.name in ("__init__", "__new__")), None)
            yield prefix + node.name, _definition(node, maker)
            yield from _defined_in(node, f"{prefix}{node.name}.")
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield prefix + node.id, Definition()
        elif isinstance(node, ast.stmt | ast.excepthandler):
            yield from _defined_in(node, prefix)


def _definition(node: ast.ClassDef | _Function, function: _Function | None) -> Definition:
    decorators = map(ast.unparse, function.decorator_list if function else ())
    is_property = any(each.endswith(("property", ".setter")) for each in decorators)
    parameters = tuple(_parameters(function.args)) if function and not is_property else None
    body = ast.dump(node) if node is function else ""
    return Definition(parameters, tuple(_sentences(ast.get_docstring(node) or "")), body)


def _parameters(arguments: ast.arguments) -> Iterator[str]:
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [*[None] * (len(positional) - len(arguments.defaults)), *arguments.defaults]
    for argument, default in zip(positional, defaults, strict=True):
        if argument.arg not in ("self", "cls"):
            yield _parameter(argument, default)
    if arguments.vararg or arguments.kwonlyargs:
        yield f"*{arguments.vararg.arg if arguments.vararg else ''}"
    yield from map(_parameter, arguments.kwonlyargs, arguments.kw_defaults)
    if arguments.kwarg:
        yield f"**{arguments.kwarg.arg}"


def _parameter(argument: ast.arg, default: ast.expr | None) -> str:
    return f"{argument.arg}={ast.unparse(default)}" if default else argument.arg


def _sentences(docstring: str) -> Iterator[str]:
    for paragraph in re.split(r"\n\s*\n", docstring):
        if paragraph and not _CODE_IN_DOCSTRING.search(paragraph):
            yield from sentences_of(paragraph)


def _path_of(node: ast.expr, imported: dict[str, str]) -> str:
    if isinstance(node, ast.Attribute):
        above = _path_of(node.value, imported)
        return f"{above}.{node.attr}" if above else ""
    return imported.get(node.id, "") if isinstance(node, ast.Name) else ""
