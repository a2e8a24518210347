"""Which files decide what git runs, and whether what they hold is safe."""

import enum
import itertools
import os
import stat
from collections.abc import Iterator

from whorl.safety.sandbox.confinement.rules import WRITE, rule_at
from whorl.safety.sandbox.git import settings
from whorl.safety.sandbox.git.nested import NestedRepositories
from whorl.safety.sandbox.policy import FilePolicy
from whorl.safety.sandbox.refusals import Refusal

LARGEST_FILE = 1 << 20
"""Bytes in a file that is read before it is written."""
HOOKS = "hooks"
"""What the user allows so that hooks can be installed."""

_CONFIGS = (b"config", b"config.worktree")
_GIT_FOLDER_ENTRIES = (b"HEAD", b"objects", b"commondir")


class Kind(enum.Enum):
    CONFIG = enum.auto()
    HOOK = enum.auto()
    HOOK_FOLDER = enum.auto()
    DOT_GIT = enum.auto()
    COMMON_FOLDER = enum.auto()
    """A `commondir` file, which says where a worktree's config and hooks are."""


class SensitiveFiles:
    """Classifies the files in the folders where the user runs git, and checks changes to them."""

    def __init__(self, policy: FilePolicy) -> None:
        self._policy = policy
        self._rules = {os.fsdecode(path): rule for path, rule in policy.rules.items()}
        self._roots = set(policy.repositories)
        self._nested = NestedRepositories(policy.git_program)
        self.guarded = policy.guarded_for_git
        inside = [folder for folder in policy.hooks if folder.startswith(policy.checkout + b"/")]
        self._hooks_in_checkout = [folder.removeprefix(policy.checkout) for folder in inside]
        """Each starts with a slash."""

    def is_in_repository(self, path: bytes) -> bool:
        """Tell whether the user may run git there. Elsewhere, as in temp folders, a cell is free."""
        return not self._roots.isdisjoint(_upwards(path))

    def leads_to_guarded_path(self, path: bytes) -> bool:
        """Tell whether putting something else at `path` would replace a path that is guarded by its name."""
        named = (*self._roots, *self._policy.hooks, *self._policy.included, *self._nested.hooks)
        if any((place + b"/").startswith(path + b"/") for place in named):
            return True
        folders = (folder for hooks in self._hooks_in_checkout for folder in _upwards(hooks))
        return any(self._is_in_worktree(path, folder) for folder in folders)

    def original_hook(self, path: bytes) -> bytes | None:
        """Return the project's own hook of the same name, if this is a hook of a linked worktree."""
        for folder in _upwards(path):
            for hooks in self._hooks_in_checkout:
                if self._is_in_worktree(folder, hooks):
                    return self._policy.checkout + hooks + path.removeprefix(folder)
        return None

    def kind(self, path: bytes) -> Kind | None:
        """Return what a file is to git, or None if it runs nothing or the user has opened it."""
        if path in self._policy.allowed:
            return None
        if path in self._policy.included:
            return Kind.CONFIG
        if not self.is_in_repository(path):
            return None
        folder, name = os.path.split(path)
        for above in itertools.takewhile(self._is_below_checkout, _upwards(folder)):
            self._nested.add_checkout(above)
        if path in self._nested.included:
            return Kind.CONFIG
        if name.lower() == b".git":
            return Kind.DOT_GIT
        if name == b"commondir":
            return Kind.COMMON_FOLDER
        if name in _CONFIGS and is_git_folder(folder):
            return Kind.CONFIG
        hooks = next(filter(self._is_hook_folder, _upwards(path)), None)
        if hooks is None or name.endswith(b".sample") or self._allows_hooks(hooks):
            return None
        return Kind.HOOK_FOLDER if hooks == path else Kind.HOOK

    def is_writable(self, path: bytes) -> bool:
        """Tell whether a cell could write there if git were not guarded."""
        return path in self.guarded or rule_at(self._rules, os.fsdecode(path)) == WRITE

    def check(self, kind: Kind, path: bytes, old: bytes | None, new: bytes) -> Refusal | None:
        """Return why the file at `path` may not come to hold `new`, if it may not."""
        if new == old:
            return None
        if len(new) > LARGEST_FILE:
            return _permanent_refusal(path, "is too large for a file of git's")
        match kind:
            case Kind.CONFIG:
                return self._check_config(path, old or b"", new)
            case Kind.DOT_GIT:
                # A sub-agent's worktree may be of any repository, even of one in a temp folder.
                is_new_worktree = old is None and path.rsplit(b"/", 2)[0] == self._policy.worktrees
                if is_new_worktree:
                    return None
                return self._check_pointer(path, new) or self._check_new_worktree(path, old, new)
            case Kind.COMMON_FOLDER:
                is_usual = is_worktrees_record(os.path.dirname(path)) and new.strip() == b"../.."
                return None if is_usual else common_folder_refusal(path)
        return hook_refusal(path)

    def check_new_git_folder(self, path: bytes) -> Refusal | None:
        """Check the folder above `path`, if making `path` would turn it into a git folder."""
        folder, name = os.path.split(path)
        if name not in _GIT_FOLDER_ENTRIES or not self.is_in_repository(folder) or is_git_folder(folder):
            return None
        return self.check_folder(folder) if is_git_folder(folder, adding=name) else None

    def check_folder(self, folder: bytes) -> Refusal | None:
        """Return why a folder, as it is now, may not become a git folder, if it may not."""
        hooks = folder + b"/hooks"
        if os.path.lexists(hooks) and not self._allows_hooks(hooks):
            names = os.listdir(hooks) if os.path.isdir(hooks) else []
            if os.path.islink(hooks) or any(not name.endswith(b".sample") for name in names):
                return hook_refusal(hooks)
        for name in (*_CONFIGS, b"commondir"):
            path = folder + b"/" + name
            if not os.path.lexists(path):
                continue
            content = read(path)
            if content is None:
                return _permanent_refusal(path, "must be a plain file")
            kind = Kind.CONFIG if name in _CONFIGS else Kind.COMMON_FOLDER
            if refusal := self.check(kind, path, None, content):
                return refusal
        return None

    def _check_config(self, path: bytes, old: bytes, new: bytes) -> Refusal | None:
        wanted = settings.read(self._policy.git_program, new)
        if wanted is None:
            return _permanent_refusal(path, "would not be a config file that git can read")
        doubtful = [setting for setting in wanted if not settings.is_harmless(*setting)]
        had = settings.read(self._policy.git_program, old) if doubtful and old else None
        for key, value in doubtful:
            if (key, value) in (had or ()) or self._is_harmless_here(path, key, value):
                continue
            name = key.decode(errors="replace")
            if key == b"core.hookspath":
                if not self._allows_hooks(os.path.dirname(path) + b"/hooks"):
                    return hook_refusal(path)
            elif name.lower() not in self._policy.allowed_in_git:
                return Refusal("git", name, f"git's setting {name} could run a program outside the sandbox")
        return None

    def _is_harmless_here(self, config: bytes, key: bytes, value: bytes) -> bool:
        """Tell whether a setting that names a folder is harmless, given what is in that folder."""
        folder = os.path.dirname(config)
        if key == b"core.worktree":
            return self.is_in_repository(os.path.realpath(os.path.join(folder, value)))
        remote = settings.local_remote(key, value)
        if remote is None:
            return False
        start = os.path.dirname(folder) if folder.endswith(b"/.git") else folder
        path = os.path.join(start, remote)
        return all(self._adopt_remote(os.path.realpath(spelling)) for spelling in (path, path + b".git"))

    def _adopt_remote(self, remote: bytes) -> bool:
        """Guard a remote's folder from now on, if a cell has left nothing in it that runs."""
        if self.is_in_repository(remote) or not self.is_writable(remote):
            return True
        folders = [folder for folder in (remote, remote + b"/.git") if is_git_folder(folder)]
        for folder in filter(os.path.lexists, folders):
            if os.path.islink(folder) or not os.path.isdir(folder):
                return False
        self._roots.add(remote)  # first, since its own remotes may lead back here
        if any(map(self.check_folder, folders)):
            self._roots.remove(remote)
            return False
        return True

    def _check_pointer(self, path: bytes, content: bytes) -> Refusal | None:
        if not content.startswith(b"gitdir: "):
            return None  # git stops at such a file. uv marks its folders with an empty one
        named = os.path.join(os.path.dirname(path), content.removeprefix(b"gitdir: ").rstrip(b"\r\n"))
        if b"\0" not in named:
            target = os.path.realpath(named)
            if self.is_in_repository(target) and is_in_git_folder(target):
                return None
        return _permanent_refusal(path, "may point only into a git folder of this project")

    def _check_new_worktree(self, path: bytes, old: bytes | None, new: bytes) -> Refusal | None:
        """Refuse to make a worktree of a folder that has hooks already."""
        if _points_to_worktree(old) or not _points_to_worktree(new):
            return None
        for hooks in self._hooks_in_checkout:
            folder = os.path.dirname(path) + hooks
            if os.path.lexists(folder) and not self._allows_hooks(folder):
                return hook_refusal(folder)
        return None

    def _is_below_checkout(self, folder: bytes) -> bool:
        return folder != self._policy.checkout and self.is_in_repository(folder)

    def _is_hook_folder(self, path: bytes) -> bool:
        if path in self._nested.hooks or path in self._policy.hooks:
            return True
        if path.endswith(b"/hooks") and is_git_folder(os.path.dirname(path)):
            return True
        return any(self._is_in_worktree(path, hooks) for hooks in self._hooks_in_checkout)

    def _is_in_worktree(self, path: bytes, ending: bytes) -> bool:
        """Tell whether `path` is a linked worktree followed by `ending`. Sub-agents' do not count."""
        top = path.removesuffix(ending)
        if top == path or os.path.dirname(top) == self._policy.worktrees:
            return False
        return _points_to_worktree(read(top + b"/.git"))

    def _allows_hooks(self, folder: bytes) -> bool:
        return HOOKS in self._policy.allowed_in_git or folder in self._policy.allowed


def is_git_folder(folder: bytes, adding: bytes = b"") -> bool:
    """Tell whether git would take a folder for its own, once it also has the entry `adding`."""
    if os.path.basename(folder).lower() == b".git":
        return True
    head, objects, common = (
        name == adding or os.path.lexists(folder + b"/" + name) for name in _GIT_FOLDER_ENTRIES
    )
    return head and (objects or common)


def is_in_git_folder(path: bytes) -> bool:
    return any(map(is_git_folder, _upwards(path)))


def is_worktrees_record(folder: bytes) -> bool:
    above = os.path.dirname(folder)
    return above.endswith(b"/worktrees") and is_git_folder(os.path.dirname(above))


def read(path: bytes) -> bytes | None:
    """Return the start of a plain file that has no other name, and None for anything else."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            found = os.fstat(file.fileno())
            is_plain = stat.S_ISREG(found.st_mode) and found.st_nlink == 1
            return file.read(LARGEST_FILE + 1) if is_plain else None
    except OSError:
        return None


def hook_refusal(path: bytes) -> Refusal:
    shown = path.decode(errors="replace")
    return Refusal("git", HOOKS, f"{shown} would make git run a hook outside the sandbox")


def common_folder_refusal(path: bytes) -> Refusal:
    return _permanent_refusal(path, "would make git read its settings from somewhere else")


def direct_write_refusal(path: bytes) -> Refusal:
    return _permanent_refusal(path, "can be changed only by git, as with `git config`")


def link_refusal(path: bytes) -> Refusal:
    return _permanent_refusal(path, "decides what git runs, and cannot be a link")


def _points_to_worktree(dot_git: bytes | None) -> bool:
    return dot_git is not None and os.path.dirname(dot_git.rstrip(b"/\r\n")).endswith(b"/worktrees")


def users_checkout_refusal(path: bytes) -> Refusal:
    return _permanent_refusal(path, "belongs to the user's checkout, which only `whorl merge` changes")


def _permanent_refusal(path: bytes, why: str) -> Refusal:
    shown = path.decode(errors="replace")
    return Refusal("none", shown, f"{shown} {why}")


def _upwards(path: bytes) -> Iterator[bytes]:
    """Yield the path, and then the folders above it."""
    while path:
        yield path
        path = path.rpartition(b"/")[0]
