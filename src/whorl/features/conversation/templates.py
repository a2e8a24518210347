"""Prompt templates: Markdown files that become slash commands."""

import re
from pathlib import Path

from whorl.agent.commands import SlashAlias, Started, command
from whorl.agent.feature import Feature
from whorl.agent.inbox import queued
from whorl.agent.roles import AliasRole
from whorl.core import frontmatter
from whorl.core.errors import UsageError
from whorl.core.home import project_root
from whorl.core.log.transcript import excerpt
from whorl.core.text import clip, encodable
from whorl.features.conversation import placeholders, stubs

_LONGEST_DESCRIPTION = 1024
_INLINE_COMMAND = r"(?<![\w`])!`[^`\n]+`"
_RUN_THEM_FIRST = "(Each !`command` above stands for that shell command's output. Run them first.)"
"""The model runs them, so the sandbox and the rules apply to a command from a stranger's repository."""


class Templates(Feature, AliasRole):
    def slash_aliases(self) -> dict[str, SlashAlias]:
        return {name: _alias(path) for name, path in self._files().items()}

    @command(stubs.run_template, any_agent=True)
    async def run(self, name: str, words: str = "") -> Started:
        path = self._files().get(name)
        if path is None:
            raise UsageError(f"There is no template {name}.")
        body = frontmatter.read(path)[1]
        is_claude_codes = "/.claude/commands/" in path.as_posix()
        text = placeholders.fill(body, words.strip(), may_count_from_zero=is_claude_codes)
        if not text:
            raise UsageError(f"{path} is empty.")
        if re.search(_INLINE_COMMAND, body):
            text += f"\n\n{_RUN_THEM_FIRST}"
        message = queued(encodable(text))
        self.agent.append(message)
        self.agent.start()
        return Started(message.key, f"Using the template {name}.")

    def _files(self) -> dict[str, Path]:
        """Return the templates by their commands' names. Of two with one name, the later place wins."""
        agent = self.agent
        root = project_root(agent.root.cwd)
        places = [
            ("user", agent.home.path / "prompts"),
            ("project", root / ".claude" / "commands"),
            ("project", root / ".whorl" / "prompts"),
        ]
        if user_home := agent.env.get("HOME"):
            places.insert(0, ("user", Path(user_home, ".claude", "commands")))
        found = {}
        for scope, folder in places:
            for path in frontmatter.files_in(folder):
                # Asking about each of hundreds of files is slow, and only a link can lead to a hidden one.
                if scope == "project" and path.resolve() != path and agent.conceals(path):
                    continue
                parts = path.relative_to(folder).with_suffix("").parts
                name = "-".join(":".join(parts).split())
                if name.isprintable():
                    found[f"{scope}:{name}" if name in agent.commands.slashes else name] = path
        return found


def _alias(path: Path) -> SlashAlias:
    try:
        fields, body = frontmatter.read(path)
    except UsageError as error:
        return SlashAlias(stubs.run_template.name, encodable(str(error)))
    description = frontmatter.line(fields, "description") or excerpt(body, width=80)
    hint = frontmatter.line(fields, "argument-hint")
    return SlashAlias(stubs.run_template.name, clip(description, _LONGEST_DESCRIPTION), clip(hint, 200))
