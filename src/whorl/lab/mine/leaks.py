"""Finding a commit's added code in a text, so that an instruction does not give the answer away."""

import re
from collections.abc import Iterator

from whorl.lab.mine import python_code
from whorl.lab.mine.patches import Edit, Patch

_TOKEN = re.compile(r"""(?<!\w)"[^"\n]*"(?!\w)|(?<!\w)'[^'\n]*'(?!\w)|\w+|[^\w\s`]""")
_NOT_LOGIC = re.compile(r"(#|//|/?\*|@|(async +)?def |class |(from \S+ )?import )")
_OPERATOR = re.compile(r"[=+*/%<>\[&|^!-]|\( [^)]")
_LEAD_IN = re.compile(r"^(return|yield|if|elif|while|[\w.]+ *=) +|[:;,]$")
_DIFF = re.compile(r"(?m)^(diff --git |@@ .* @@|--- \S+\n\+\+\+ ).*(\n([ +@\\-].*|index .*))*\n?")
_MEANS = re.compile(r"\b([a-z]\w{2,})\(|\b(_[a-z]\w+)")
_ORDINARY = {"add", "all", "any", "get", "list", "next", "set", "type", "warn"}
"""Functions whose names are more often plain words."""
_RUN = 5
"""So many tokens in a row, with an operator among them, are code and not chance."""
_SHORTEST_LINE = 3
_CUT = "[...]"


class Leaks:
    """The pieces of code that a patch adds, and the words that tell how it works."""

    def __init__(self, patch: Patch) -> None:
        edits = [_without_docstrings(edit) for edit in patch.code_edits if not edit.name.endswith(".pyi")]
        self._pieces = {piece for edit in edits for piece in _new_pieces(edit)}
        in_tests = {word for edit in patch.test_edits for line in edit.added_lines() for word in _words(line)}
        self._means = {word for edit in edits for word in _means_of(edit)} - in_tests - _ORDINARY

    def found_in(self, text: str) -> bool:
        """Tell whether a text has a diff or added code."""
        return self.removed_from(text) != text

    def tells_how(self, sentence: str) -> bool:
        """Tell whether a sentence has added code, or names what only the new code calls or keeps private."""
        return self.found_in(" ".join(sentence.split())) or not self._means.isdisjoint(_words(sentence))

    def removed_from(self, text: str) -> str:
        """Return a text without diffs and added code. A line that is mostly such code goes whole."""
        lines = map(self._cleaned, without_diffs(text).split("\n"))
        return "\n".join(line for line in lines if line is not None)

    def _cleaned(self, line: str) -> str | None:
        tokens = list(_TOKEN.finditer(line))
        words = [token[0] for token in tokens]
        leaked: set[int] = set()
        for length in range(_SHORTEST_LINE, _RUN + 1):
            for first, piece in enumerate(_runs(words, length)):
                if piece in self._pieces:
                    leaked.update(range(first, first + length))
        if len(leaked) > len(tokens) * 0.7:
            return None
        starts = [place for place in sorted(leaked) if place - 1 not in leaked]
        ends = [place for place in sorted(leaked) if place + 1 not in leaked]
        for first, last in reversed(list(zip(starts, ends, strict=True))):
            line = line[: tokens[first].start()] + _CUT + line[tokens[last].end() :]
        return line


def without_diffs(text: str) -> str:
    return _DIFF.sub("", text)


def _without_docstrings(edit: Edit) -> Edit:
    if not edit.name.endswith(".py"):
        return edit
    return Edit(edit.name, python_code.without_docstrings(edit.old), python_code.without_docstrings(edit.new))


def _logic(lines: list[str]) -> list[str]:
    """Return the lines that do something, without their comments."""
    return [line.partition("  # ")[0] for line in lines if not _NOT_LOGIC.match(line)]


def _new_pieces(edit: Edit) -> Iterator[str]:
    """Yield the runs of tokens that an edit's code has, and that the file did not have before."""
    before = f" {' '.join(_TOKEN.findall(edit.old))} "
    for line in _logic(edit.added_lines()):
        pieces = _runs(_TOKEN.findall(line), _RUN)
        for short in (_TOKEN.findall(line), _TOKEN.findall(_LEAD_IN.sub("", line))):
            pieces += [" ".join(short)] if _SHORTEST_LINE <= len(short) < _RUN else []
        yield from (piece for piece in pieces if _OPERATOR.search(piece) and f" {piece} " not in before)


def _means_of(edit: Edit) -> set[str]:
    """Return the functions and private names that the added lines use, and the removed lines did not."""
    added = _MEANS.findall("\n".join(_logic(edit.added_lines())))
    return {"".join(groups) for groups in added} - _words("\n".join(edit.removed_lines()))


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))


def _runs(tokens: list[str], length: int) -> list[str]:
    return [" ".join(tokens[first : first + length]) for first in range(len(tokens) - length + 1)]
