"""Reading the project's instruction file, to give it to rollouts. This blocks."""

from collections.abc import Mapping
from pathlib import Path

from whorl.core import size_limits
from whorl.core.home import Home
from whorl.core.secrets.redactor import Redactor
from whorl.core.text import decode
from whorl.features.exchange.keys import known_keys
from whorl.features.orientation.instruction_files import LONGEST
from whorl.lab.rollouts.progress import say

_NAMES = ("AGENTS.md", "CLAUDE.md")


def read(project: Path, home: Home, env: Mapping[str, str]) -> tuple[str, str]:
    """Return the name of the file and its text with secrets masked, or two empty strings."""
    for name in _NAMES:
        path = project / name
        if not path.is_file():
            continue
        if not _is_own_markdown(path.resolve(), project.resolve()):
            say(f"{name} is left out, as it does not link to one of the project's own Markdown files.")
        elif text := decode(size_limits.read(path, size_limits.LARGEST_PROMPT)).strip():
            secrets = Redactor.for_session(env, project, known_keys(home, env))
            secrets.refresh()
            return name, f"Instructions from {name}:\n\n{secrets.mask(text)[:LONGEST]}"
    return "", ""


def _is_own_markdown(real: Path, project: Path) -> bool:
    """Tell whether a file may go to the model. An agent can make a link to one that it cannot read."""
    if real.suffix != ".md" or not real.is_relative_to(project):
        return False
    return {".git", ".whorl"}.isdisjoint(real.relative_to(project).parts)
