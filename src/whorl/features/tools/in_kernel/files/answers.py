"""What the file functions return, and showing it once wherever the call stands."""

import ast
import string
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from whorl.features.tools import stubs
from whorl.kernel.inside.functions.calling import Ready
from whorl.kernel.inside.link import link
from whorl.kernel.inside.presented import Presented
from whorl.kernel.inside.state import state

_SHOWN_AS_STATEMENTS = ("read", "grep")
_IN_A_WORD = string.ascii_letters + string.digits + string.punctuation.replace('"', "")
_ROOM_IN_A_FORK = 8000
_SHARE_OF_OUTPUT = 0.9

_bytes_shown: Counter[int | None] = Counter()
"""How much of each cell's output its pages and results have taken."""


class Answer(Ready, Presented):
    """A string that the model sees in another form, such as a numbered page. It is saved as a plain one."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        return str, (str.__str__(self),)


def answer(value: str, present: Callable[[], str]) -> Answer:
    result = Answer(value)
    result.present = present
    return result


def announce(summary: str, report: str) -> str:
    """Print the report of a call. Return its summary, which this cell does not show again."""
    print(report)
    cell = state.cell
    return answer(summary, lambda: "" if state.cell == cell else summary)


def fitting(rows: Iterable[str]) -> list[str]:
    """Return the first rows, as many as the cell's output still has room for, and at least one."""
    limit = link.call(stubs.output_limit()).result() if link.connected else _ROOM_IN_A_FORK
    kept: list[str] = []
    for row in rows:
        size = len(row.encode("utf-8", "backslashreplace")) + 1
        if kept and _bytes_shown[state.cell] + size > limit * _SHARE_OF_OUTPUT:
            break
        _bytes_shown[state.cell] += size
        kept.append(row)
    return kept


def shortened(line: str, limit: int) -> str:
    """Cut a long line between words, since half a secret would not be masked."""
    if len(line) <= limit:
        return line
    head = line[:limit].rstrip(_IN_A_WORD)
    return f"{head} [... {len(line) - len(head):,} more characters]"


class ShowStatements(ast.NodeTransformer):
    """Rewrites a statement such as `read(path)`, whose value Python would drop, to show that value."""

    def visit_Expr(self, node: ast.Expr) -> ast.Expr:
        names = (inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name))
        if any(name in _SHOWN_AS_STATEMENTS for name in names):
            shell = ast.Call(ast.Name("get_ipython", ast.Load()), [], [])
            node.value = ast.Call(ast.Attribute(shell, "present", ast.Load()), [node.value], [])
        return node
