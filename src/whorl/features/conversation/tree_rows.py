"""A session's tree as rows of text."""

from collections.abc import Iterable, Iterator, Mapping

from msgspec import Struct

from whorl.core.log.entries import CellResult, CellStarted, Entry
from whorl.core.log.transcript import Role, excerpt, passage, shown_text


class Node(Struct, frozen=True):
    """An entry that has a row in the tree."""

    id: int
    parent: int
    """The nearest entry above it that is a node too, or 0."""
    role: Role
    text: str
    labels: tuple[str, ...] = ()
    cell: int = 0
    """The number of the cell whose output it is."""


def nodes(entries: Iterable[Entry], labels: Mapping[str, int], with_cells: bool) -> tuple[list[Node], int]:
    """Return the tree's nodes, and the id of the one that the session stands at."""
    names: dict[int, tuple[str, ...]] = {}
    for label, entry_id in labels.items():
        names[entry_id] = (*names.get(entry_id, ()), label)
    found: list[Node] = []
    nearest = {0: 0}
    last = 0
    started = None
    for entry in entries:
        cell = 0
        if isinstance(entry, CellStarted):
            started = entry
        elif isinstance(entry, CellResult) and started and started.call_id == entry.call_id:
            cell, started = started.id, None
        above = nearest.get(entry.parent, last)
        said = passage(entry)
        is_main = said and said.role in ("user", "assistant", "summary") and not said.code
        if is_main or (said and with_cells) or entry.id in names:
            role = said.role if said else "notice"
            text = excerpt(shown_text(entry), width=80)
            found.append(Node(entry.id, above, role, text, names.get(entry.id, ()), cell))
            above = entry.id
        nearest[entry.id] = last = above
    return found, last


def rows(found: list[Node], here: int) -> Iterator[str]:
    for node, start in placed(found):
        labels = "".join(f" [{label}]" for label in node.labels)
        marker = "  <- here" if node.id == here else ""
        role = "cell" if node.cell else node.role
        yield f"{start}{node.cell or node.id}{labels} {role}: {node.text}{marker}"


def placed(found: list[Node]) -> Iterator[tuple[Node, str]]:
    """Yield each node with the start of its row. Only a fork in the tree indents."""
    children: dict[int, list[Node]] = {}
    for node in found:
        children.setdefault(node.parent, []).append(node)

    def below(parent: int, indent: str) -> list[tuple[Node, str, str]]:
        """Return a node's children, last first, with the start of their own row and of the rows under it."""
        if len(children.get(parent, ())) < 2:
            return [(node, indent, indent) for node in children.get(parent, ())]
        *older, newest = children[parent]
        others = [(node, f"{indent}├ ", f"{indent}│ ") for node in reversed(older)]
        return [(newest, f"{indent}└ ", f"{indent}  "), *others]

    stack = below(0, "")
    while stack:
        node, start, indent = stack.pop()
        yield node, start
        stack += below(node.id, indent)
