"""Prompt templates: Markdown files that become slash commands."""

import re
import shlex
from pathlib import Path

from whorl.agent.commands import SlashAlias, Started, command
from whorl.agent.feature import Feature
from whorl.agent.inbox import queued
from whorl.agent.interfaces import SlashAliases
from whorl.core import frontmatter
from whorl.core.errors import UsageError
from whorl.core.home import project_root
from whorl.core.log.transcript import excerpt
from whorl.core.text import encodable
from whorl.features.conversation import stubs

_PLACEHOLDER = r"\$(?:(ARGUMENTS\b|@)|([1-9])(?![\d.,]\d|\d))"


class Templates(Feature, SlashAliases):
    def slash_aliases(self) -> dict[str, SlashAlias]:
        found = {}
        for name, path in self._files().items():
            try:
                fields, body = frontmatter.read(path)
                doc = excerpt(str(fields.get("description") or body), width=80)
            except UsageError as error:
                doc = encodable(str(error))
            found[name] = SlashAlias(stubs.run_template.name, doc)
        return found

    @command(stubs.run_template, any_agent=True)
    async def run(self, name: str, words: str = "") -> Started:
        path = self._files().get(name)
        if path is None:
            raise UsageError(f"There is no template {name}.")
        text = expand(frontmatter.read(path)[1], words.strip())
        if not text:
            raise UsageError(f"{path} is empty.")
        message = queued(encodable(text))
        self.agent.append(message)
        self.agent.start()
        return Started(message.key, f"Using the template {name}.")

    def _files(self) -> dict[str, Path]:
        root = project_root(self.agent.root.cwd)
        paths = [*(self.agent.home.path / "prompts").glob("*.md")]
        for folder in (root / ".claude" / "commands", root / ".whorl" / "prompts"):
            paths += (path for path in folder.glob("*.md") if not self.agent.conceals(path))
        return {
            path.stem: path for path in paths if re.fullmatch(r"[^\W\d][\w-]*", path.stem) and path.is_file()
        }


def expand(template: str, words: str) -> str:
    """Fill in `$1` to `$9` with single words, and `$ARGUMENTS` or `$@` with all. Or else append them."""
    try:
        split = shlex.split(words)
    except ValueError:  # an apostrophe
        split = words.split()
    text, used = re.subn(
        _PLACEHOLDER, lambda m: words if m[1] else "".join(split[int(m[2]) - 1 : int(m[2])]), template
    )
    return (text if used else f"{text}\n\n{words}").strip()
