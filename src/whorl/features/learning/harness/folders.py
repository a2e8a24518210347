"""Skills that are folders with a SKILL.md, as in the Agent Skills format. They are read, never edited."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import ClassVar

from msgspec import Struct

from whorl.core import frontmatter
from whorl.core.errors import UsageError
from whorl.core.home import project_root
from whorl.core.text import encodable
from whorl.features.learning.harness.edit_requests import is_module_name
from whorl.features.learning.harness.records import Kind

_BUNDLED = Path(__file__).parent / "skills"
_PLACES = (".whorl/skills", ".agents/skills", ".claude/skills")
_NAME = r"\w[\w.-]{0,63}"
_DEEPEST = 4


class SkillFolder(Struct, frozen=True):
    kind: ClassVar[Kind] = "skill"

    name: str
    description: str
    path: str
    """The path of its SKILL.md."""
    module: str | None = None
    """The package in its `src` folder."""
    is_for_user: bool = False
    """Whether it asks to be left out of the prompt."""

    @property
    def reference(self) -> str:
        return f"folder/skill/{self.name}"

    def instructions(self) -> str:
        body = frontmatter.read(Path(self.path))[1]
        if self.module:  # one of Whorl's own functions may have its name
            body += f"\n\nRun `import {self.module}` before you call it."
        return f"{body}\n\n(Its paths start from {os.path.dirname(self.path)}.)"


def in_project(cwd: Path) -> list[Path]:
    """Return the places for skills in `cwd`, and above it up to the project's root."""
    return [folder / place for folder in up_to_root(cwd) for place in _PLACES]


def up_to_root(cwd: Path) -> list[Path]:
    root = project_root(cwd)
    return [folder for folder in (cwd, *cwd.parents) if folder.is_relative_to(root)]


def outside_project(home: Path, user_home: str | None) -> list[Path]:
    """Return the places for the user's own skills, and then Whorl's."""
    return [home / "skills", *(Path(user_home, place) for place in _PLACES[1:] if user_home), _BUNDLED]


def discover(places: Iterable[Path], report: Callable[[str], None]) -> dict[str, SkillFolder]:
    """Return the skills in `places`, by name. The first of a name wins. This blocks."""
    found: dict[str, SkillFolder] = {}
    for place in dict.fromkeys(places):
        for path in files_in(place):
            try:
                skill = read(path)
                found.setdefault(skill.name, skill)
            except UsageError as error:
                report(f"Skipped a skill. {encodable(str(error))}")
    return found


def files_in(place: Path, depth: int = 0) -> Iterator[Path]:
    """Yield each SKILL.md under `place`, or `place` itself if it is a file."""
    try:
        names = sorted(os.listdir(place))
    except OSError:
        if depth == 0 and os.path.isfile(place):
            yield place
        return
    if own := [place / name for name in names if name.upper() == "SKILL.MD" and os.path.isfile(place / name)]:
        yield own[0]
    elif depth < _DEEPEST:
        for name in names:
            if not name.startswith(".") and name != "node_modules":
                yield from files_in(place / name, depth + 1)


def read(path: Path) -> SkillFolder:
    fields = frontmatter.read(path)[0]
    name = fields.get("name") or (path.parent.name if path.name.upper() == "SKILL.MD" else path.stem)
    description = fields.get("description")
    if not (isinstance(description, str) and description.strip()):
        raise UsageError(f"{path} needs a `description:` between two --- lines at its start.")
    name = "-".join(name.split()) if isinstance(name, str) else ""
    if not re.fullmatch(_NAME, name):
        raise UsageError(f"{path}: the name must be up to 64 letters, digits and hyphens.")
    if encodable(str(path)) != str(path):
        raise UsageError(f"{path} has a name that is not UTF-8.")
    module = name.replace("-", "_")
    has_code = os.path.isfile(path.parent / "src" / module / "__init__.py")
    if has_code and not is_module_name(module):
        raise UsageError(f"{path}: {module!r} cannot name a module here. Rename the skill.")
    is_for_user = str(fields.get("disable-model-invocation")).lower() in ("true", "yes")
    return SkillFolder(name, description.strip(), str(path), module if has_code else None, is_for_user)
