"""Checking that an action, which is a Python program, uses only the game's tools and types.

Factorio's library runs each action as Python, beside its connection to the server's console.
"""

import ast
import builtins
import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from whorl.lab.environments.game import Refusal

_BUILTINS = """abs all any bool dict enumerate float int isinstance len list max min print range reversed
round set sorted str sum tuple zip Exception"""
_METHODS = "append extend get index items join keys name pop sort split startswith value values"
_SYNTAX = (
    *(ast.Module, ast.Expr, ast.Assign, ast.AugAssign, ast.If, ast.For, ast.While, ast.Break, ast.Continue),
    *(ast.Pass, ast.Assert, ast.Try, ast.ExceptHandler, ast.Call, ast.keyword, ast.Name, ast.Attribute),
    *(ast.Constant, ast.JoinedStr, ast.FormattedValue, ast.List, ast.Tuple, ast.Set, ast.Dict, ast.Starred),
    *(ast.Subscript, ast.Slice, ast.BinOp, ast.BoolOp, ast.UnaryOp, ast.Compare, ast.IfExp, ast.ListComp),
    *(ast.SetComp, ast.DictComp, ast.GeneratorExp, ast.comprehension),
    *(ast.expr_context, ast.operator, ast.boolop, ast.unaryop, ast.cmpop),
)


@dataclass(frozen=True)
class Vocabulary:
    """The names and attributes that an action may use."""

    names: frozenset[str]
    attributes: frozenset[str]
    taken: frozenset[str] = frozenset(dir(builtins))
    """Names that mean something where the program runs. Any other is free for its variables."""

    def reserving(self, taken: Iterable[str]) -> "Vocabulary":
        return dataclasses.replace(self, taken=self.taken | set(taken))

    def check(self, program: Any) -> None:
        """Raise `Refusal` if a program uses anything else."""
        if not isinstance(program, str):
            raise Refusal("An action is a program, as a string.")
        try:
            tree = ast.parse(program)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise Refusal(f"The program is not Python: {error}") from None
        for node in ast.walk(tree):
            if problem := self._problem(node):
                raise Refusal(f"Line {getattr(node, 'lineno', 1)}: {problem}. Nothing was run.")

    def _problem(self, node: ast.AST) -> str | None:
        match node:
            case ast.Name(name, ast.Load()) if name in self.names:
                return None
            case ast.Name(name) | ast.ExceptHandler(name=str(name)) if (
                name in self.taken or name in self.names or (name[0] == "_" and name != "_")
            ):
                return f"the name `{name}` is reserved"
            case ast.Attribute(attr=name) if name not in self.attributes:
                return f"`.{name}` is not part of the game"
            case ast.Attribute(ctx=ast.Store()):
                return "an attribute cannot be set"
        return None if isinstance(node, _SYNTAX) else f"{type(node).__name__} is not allowed in an action"


def vocabulary_of(tools: Iterable[str], modules: Iterable[ModuleType]) -> Vocabulary:
    """Allow the tools, and the classes that these modules define, with their public members."""
    classes = {}
    for module in modules:
        for name, kind in vars(module).items():
            if isinstance(kind, type) and kind.__module__ == module.__name__ and not issubclass(kind, type):
                classes[name] = kind
    members = set(_METHODS.split())
    for kind in classes.values():
        members.update(vars(kind), getattr(kind, "model_fields", ()), getattr(kind, "__members__", ()))
    public = (name for name in members if not name.startswith(("_", "model_")))
    return Vocabulary(frozenset((*tools, *classes, *_BUILTINS.split())), frozenset(public))
