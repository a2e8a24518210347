"""Reading a cell's code for markers that it could write to a file."""

import ast
import re
from collections import Counter

from whorl.core.secrets.marker import MARKER
from whorl.core.secrets.restoring import labels


def labels_outside_edits(code: str) -> set[str]:
    """Return the label of each marker in a cell, except those that are only in an edit or a comparison."""
    found = Counter(labels(code))
    # Shell lines and magics are not Python, and a marker in one is never exempt.
    python = re.sub(r"(?m)^([ \t]*)[!%].*", r"\1pass", code)
    if code.lstrip().startswith(("%%patch", "%%apply_patch")):
        return set()
    if code.lstrip().startswith("%%"):
        return set(found)
    try:
        tree = ast.parse(python)
    except (SyntaxError, ValueError, RecursionError):
        return set(found)
    for node in _harmless_strings(tree):
        line_start = python.split("\n")[node.lineno - 1].encode()[: node.col_offset].decode(errors="replace")
        source = ast.get_source_segment(python, node) or ""
        found -= Counter(labels(line_start.replace(MARKER, "\n") + source))
    return set(found)


def _harmless_strings(tree: ast.Module) -> list[ast.expr]:
    """Return the arguments of edits, the operands of comparisons, and what is assigned for those alone."""
    harmless: list[ast.expr] = []
    for node in ast.walk(tree):
        match node:
            case ast.Call(func=ast.Name(id="edit" | "apply_patch")):
                harmless += [*node.args, *(keyword.value for keyword in node.keywords)]
            case ast.Compare():
                harmless += [node.left, *node.comparators]
    harmless_uses = Counter(node.id for node in harmless if isinstance(node, ast.Name))
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    all_uses = Counter(node.id for node in names if isinstance(node.ctx, ast.Load))
    for node in ast.walk(tree):
        match node:
            case ast.Assign(targets=[ast.Name(id=name)]) if 0 < harmless_uses[name] == all_uses[name]:
                harmless.append(node.value)
    return [node for node in harmless if not any(isinstance(inner, ast.Call) for inner in ast.walk(node))]
