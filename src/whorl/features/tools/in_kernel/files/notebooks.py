"""Jupyter notebooks as the text of their cells."""

import json
import re
from typing import Any

from whorl.core.text import clip_middle, without_escapes
from whorl.features.tools.in_kernel.files.contents import Content, lines_of

_LONGEST_OUTPUT = 2000
_BETWEEN_CELLS = "\0"


class Notebook:
    def __init__(self, text: str) -> None:
        self._text = text
        self._document = json.loads(text)
        self._cells = self._document["cells"]
        self.sources = _BETWEEN_CELLS.join("".join(cell["source"]) for cell in self._cells)
        """The code of all cells, as one text to edit."""

    @classmethod
    def of(cls, content: Content) -> "Notebook | None":
        """Return the file as a notebook, or None if it is not a valid one."""
        try:
            return cls(content.text) if content.name.endswith(".ipynb") else None
        except (ValueError, LookupError, TypeError):
            return None

    def shown(self) -> str:
        """Return the cells with their outputs."""
        parts = []
        for number, cell in enumerate(self._cells, 1):
            parts += [f"# %% cell {number} [{cell.get('cell_type')}]", "".join(cell["source"])]
            for output in cell.get("outputs", ()):
                parts += ["# output:", clip_middle(_output_text(output), _LONGEST_OUTPUT).rstrip("\n")]
        return "\n".join(parts)

    def with_sources(self, sources: str) -> str:
        """Return the notebook's JSON with edited `sources`, indented as it was."""
        for cell, source in zip(self._cells, sources.split(_BETWEEN_CELLS), strict=True):
            if source != "".join(cell["source"]):
                cell["source"] = lines_of(source)
        indent = re.match(r"\{\n([ \t]*)", self._text)
        is_escaped = self._text.isascii() and "\\u" in self._text
        text = json.dumps(self._document, indent=indent[1] if indent else None, ensure_ascii=is_escaped)
        return text + self._text[len(self._text.rstrip()) :]


def _output_text(output: dict[str, Any]) -> str:
    if "ename" in output:
        return f"{output['ename']}: {output.get('evalue')}"
    data = output.get("data", {})
    text = "".join(output.get("text") or data.get("text/plain") or "")
    pictures = "".join(f" [{kind}]" for kind in data if kind.startswith("image/"))
    return without_escapes(text) + pictures
