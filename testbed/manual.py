"""The README and the pages under docs/, as tests read them."""

import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.token import Token

from testbed.scratch import Scratch

ROOT = Path(__file__).parent.parent
README = ROOT / "README.md"
CONTRIBUTING = ROOT / "CONTRIBUTING.md"
PAGES = [README, *sorted((ROOT / "docs").rglob("*.md"))]


def _tokens(page: Path) -> list[Token]:
    return MarkdownIt("commonmark").enable("table").parse(page.read_text("utf-8"))


def links(page: Path) -> Iterator[str]:
    for token in (child for each in _tokens(page) for child in each.children or ()):
        if token.type in ("link_open", "image"):
            yield str(token.attrs.get("href") or token.attrs["src"])


def anchors(page: Path) -> list[str]:
    """Of its headings, as GitHub spells them."""
    tokens, found = _tokens(page), list[str]()
    for index in (index for index, each in enumerate(tokens) if each.type == "heading_open"):
        words = "".join(each.content for each in tokens[index + 1].children or ())
        found.append(re.sub(r"[^\w -]", "", words.lower()).replace(" ", "-"))
    return [f"{each}-{n}" if (n := found[:at].count(each)) else each for at, each in enumerate(found)]


@dataclass(frozen=True)
class Example:
    language: str
    text: str


def examples(page: Path) -> Iterator[Example]:
    """Each fenced block. Of a shell block, each command."""
    for block in (each for each in _tokens(page) if each.type == "fence"):
        texts = block.content.replace("\\\n", "").splitlines() if block.info == "sh" else [block.content]
        yield from (Example(block.info, text) for text in texts if text.strip())


class Page:
    """Someone who works through a page. `left` has the examples that they have yet to try."""

    def __init__(self, path: Path, whorl: Scratch) -> None:
        self.path, self.whorl, self.left = path, whorl, list(examples(path))
        self.fill: dict[str, str] = {}
        """What to put in place of the page's placeholders and addresses."""

    def take(self, language: str, start: str = "") -> str:
        for each in self.left:
            if each.language == language and each.text.startswith(start):
                self.left.remove(each)
                return self.filled(each.text)
        raise LookupError(f"{self.path.name} has no further {language} example that starts with {start!r}.")

    def filled(self, text: str) -> str:
        for old, new in self.fill.items():
            text = text.replace(old, new)
        return text

    def sh(self, start: str = "", typed: str = "") -> str:
        """Run the next command that starts so, and return its stdout."""
        return self.shell(self.take("sh", start), typed)

    def the_rest(self) -> list[str]:
        return [self.sh() for each in list(self.left) if each.language == "sh"]

    def shell(self, command: str, typed: str = "") -> str:
        finished = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", command],
            cwd=self.whorl.project,
            env=self.whorl.env,
            input=typed,
            capture_output=True,
            text=True,
        )
        if finished.returncode or "Traceback" in finished.stderr:
            raise AssertionError(finished)
        return finished.stdout

    def cells(self, *cells: str, flags: tuple[str, ...] = ()) -> list[str]:
        """As `Scratch.cells`, but none may fail."""
        results = self.whorl.cells(*cells, flags=flags)
        if any(each.get("status", "ok") != "ok" for each in self.whorl.entries("cell_result")):
            raise AssertionError(results)
        return results

    def write(self, files: dict[str, str], folder: Path | None = None) -> None:
        """By default in the project. One that starts with `#!` is executable."""
        for name, text in files.items():
            (path := (folder or self.whorl.project) / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
            path.chmod(0o755 if text.startswith("#!") else 0o644)
