"""Finding and reading instruction files, and the files that they import. All of this blocks."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path

from whorl.agent.agent import Agent
from whorl.core import repository, size_limits
from whorl.core.errors import UsageError
from whorl.core.home import project_root
from whorl.core.rebuildable import is_dependency_or_cache
from whorl.core.secrets import stores
from whorl.core.secrets.files import is_credentials_file, is_env_file
from whorl.core.text import decode, encoding_of

LONGEST = 64_000
ADVICE = "Fix it, or pass --no-context-files."

_ALTERNATIVES = (("AGENTS.md", "CLAUDE.md"), (".claude/CLAUDE.md",), ("CLAUDE.local.md",))
"""Of each group, a folder's first file that has any text is used."""
_DEEPEST_IMPORT = 5
_MOST_IMPORTS = 100
_IMPORT = re.compile(r"""(?<![^\s(*_])@(?:"([^"\n]{1,500})"|((?:\\ |\S){1,500}))""")
_CODE_OR_COMMENT = re.compile(r"(?s)(?<!`)(`++).{1,2000}?(?<!`)\1(?!`)|<!--.*?(?:-->|\Z)")


def user_folders(agent: Agent) -> list[Path]:
    """Return the folders whose instructions hold in every project."""
    folders = [agent.home.path]
    if claude := agent.env.get("CLAUDE_CONFIG_DIR"):
        folders.append(agent.cwd / claude)
    if home := agent.env.get("HOME"):
        folders.append(Path(home))
    return folders


def starting_folders(agent: Agent) -> list[Path]:
    """Return the folders whose instructions a session starts with, the most general first."""
    folders = [*reversed(agent.cwd.parents), agent.cwd]
    if agent.worktree and agent.cwd.is_relative_to(agent.worktree.root):
        inside = [folder for folder in folders if folder.is_relative_to(agent.worktree.root)]
        folders = [*reversed(agent.project.parents), agent.project, *inside]
    return [*user_folders(agent), *folders]


def files_in(folder: Path) -> list[Path]:
    """Return the files of a folder that may hold instructions."""
    return [folder / name for names in _ALTERNATIVES for name in names if os.path.isfile(f"{folder}/{name}")]


def subfolders_on_the_way(folders: Iterable[str], cwd: Path) -> list[str]:
    """Return the other folders with instructions at or above these, relative to the project's root."""
    root = project_root(cwd)
    passed: set[Path] = set()
    for folder in folders:
        passed.update(_folders_down_to(Path(os.path.normpath(folder)), root))
    others = passed - {cwd, *cwd.parents}
    return [str(folder.relative_to(root)) for folder in sorted(others) if files_in(folder)]


def _folders_down_to(folder: Path, root: Path) -> Iterator[Path]:
    """Yield the project's folders on the way to `folder`, but none of a dependency or of another worktree."""
    if not folder.is_relative_to(root):
        return
    below = root
    for part in folder.relative_to(root).parts:
        below /= part
        if is_dependency_or_cache(bytes(below)) or _main_checkout(below) == root:
            return
        yield below


class Reader:
    """Reads the instructions of folders. It gives each file once, however many ways lead to it."""

    def __init__(self, agent: Agent, warn: Callable[[str], None]) -> None:
        self._agent = agent
        self._warn = warn
        self._root = _real(project_root(agent.cwd))
        self._main_checkout = agent.project if agent.worktree else _main_checkout(self._root)
        self._texts: dict[Path, str] = {}
        """By real path."""
        self._imports_left = _MOST_IMPORTS

    def read(self, folder: Path) -> Iterator[tuple[Path, str]]:
        """Yield the path and text of each of a folder's files and of their imports. Raises `UsageError`."""
        limit = None if folder in user_folders(self._agent) else self._limit_in(_real(folder))
        for names in _ALTERNATIVES:
            for name in names:
                path = folder / name
                if not os.path.isfile(path) or self._is_replaced_by_worktree(folder, name):
                    continue
                real = _real(path)
                is_link_to_markdown = real.suffix == ".md"  # as to the user's dotfiles
                if refusal := self._refusal(real, None if is_link_to_markdown else limit, folder):
                    if real != _real(folder) / name:
                        self._warn(f"{path} is left out, as it links to a file that {refusal}.")
                    continue
                yield from self._with_imports(path, limit, folder, depth=0)
                if self._texts[real]:
                    break

    def _with_imports(
        self, path: Path, limit: Path | None, origin: Path, depth: int
    ) -> Iterator[tuple[Path, str]]:
        """Yield a file and then its imports, which must lie within `limit`. It is read for `origin`."""
        real = _real(path)
        if real in self._texts:
            return
        text = self._texts[real] = _text_of(path)
        if text:
            yield path, text
        if depth and limit is None and real.is_relative_to(self._root):
            limit = self._root  # a project's file gains no rights when the user's file imports it
        for name in _imported_names(text[:LONGEST]):
            imported = self._find(name, [real.parent, path.parent])
            if imported is None:
                if name.endswith(".md"):
                    self._warn(f"{path} imports {name}, which does not exist.")
            elif imported in self._texts:
                continue
            elif refusal := self._refusal(imported, limit, origin):
                self._warn(f"{path} imports {name}, which is left out, as it {refusal}.")
            elif depth == _DEEPEST_IMPORT or not self._imports_left:
                most = f"{_MOST_IMPORTS} files and {_DEEPEST_IMPORT} levels"
                self._warn(f"Some imports of {path} are left out, as imports stop at {most}.")
            else:
                self._imports_left -= 1
                try:
                    yield from self._with_imports(imported, limit, origin, depth + 1)
                except UsageError as error:
                    self._warn(str(error))

    def _find(self, name: str, folders: list[Path]) -> Path | None:
        """Return the real path of the file that an import names, perhaps with punctuation after it."""
        name = name.replace("\\ ", " ").replace("\\", "/")
        if name.startswith("~/"):
            name = self._agent.env.get("HOME", "~") + name[1:]
        bare = name.partition("#")[0].rstrip(".,;:!?)*_\u3002\uff0c")
        paths = (folder / spelling for folder in folders for spelling in (name, bare))
        return next((_real(path) for path in paths if os.path.isfile(path)), None)

    def _limit_in(self, folder: Path) -> Path:
        """Return the folder that the imports of a folder's files must stay within."""
        return self._root if folder.is_relative_to(self._root) else folder

    def _refusal(self, real: Path, limit: Path | None, origin: Path) -> str | None:
        """Return why a file may not go to the model, if it may not."""
        home = self._agent.home.path
        is_users_own = real.suffix == ".md" and real.is_relative_to(_real(home))
        if origin == home and limit is None and (is_users_own or real in map(_real, files_in(home))):
            return None  # though all of Whorl's home is hidden from cells
        if limit and not real.is_relative_to(limit):
            return f"is outside {limit}"
        is_secret = is_credentials_file(real.name) or is_env_file(real.name) or real.name == ".npmrc"
        if is_secret or ".git" in real.parts or any(map(real.is_relative_to, self._stores)):
            return "may hold secrets"
        return "is hidden from the agent" if self._agent.conceals(real) else None

    @cached_property
    def _stores(self) -> list[Path]:
        """The user's credential stores, which stay out of the prompt even without the sandbox."""
        paths = [*stores.paths(self._agent.env), self._agent.home.location]
        found = [_real(Path(path)) for path in paths if os.path.lexists(path)]
        return [store for store in found if not self._root.is_relative_to(store)]

    def _is_replaced_by_worktree(self, folder: Path, name: str) -> bool:
        """Tell whether a file is the main checkout's copy of one that the agent's worktree has."""
        return folder == self._main_checkout and os.path.isfile(self._root / name)


def _main_checkout(folder: Path) -> Path | None:
    """Return the checkout of which `folder` is a linked worktree, if it is one."""
    git_folder = repository.git_folder(str(folder))
    if git_folder is None or os.path.basename(git_folder) != ".git":
        return None
    checkout = Path(git_folder).parent
    return None if checkout == folder else checkout


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _text_of(path: Path) -> str:
    """Read enough of a file to tell whether it is too long. Raises `UsageError`."""
    try:
        with size_limits.open_file(path) as file:
            data = file.read(4 * LONGEST + 8)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. {ADVICE}") from None
    if path.suffix != ".md" and encoding_of(data) is None:
        raise UsageError(f"{path} is left out of the instructions, as it is not text.")
    return decode(data).strip()


def _imported_names(markdown: str) -> list[str]:
    """Return each `@path` that stands outside code and comments."""
    if not _IMPORT.search(markdown):
        return []
    from markdown_it import MarkdownIt  # slow to load

    blocks = MarkdownIt().disable("inline").parse(markdown)
    texts = (block.content for block in blocks if block.type in ("inline", "html_block"))
    prose = (_CODE_OR_COMMENT.sub(" ", text) for text in texts)
    return [quoted or plain for text in prose for quoted, plain in _IMPORT.findall(text)]
