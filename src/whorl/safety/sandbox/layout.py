"""The rules for one tree of agents. They depend on its root alone, so no child has more rights."""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import whorl
from whorl.agent.agent import Agent
from whorl.agent.roles import AccessRole
from whorl.core.home import project_root
from whorl.core.interpreter import library_path
from whorl.core.repository import git_folder
from whorl.core.secrets import stores
from whorl.kernel import overlay
from whorl.safety.credentials.tools import pip_files
from whorl.safety.sandbox import places, repositories, ssh
from whorl.safety.sandbox.caches import caches, user_cache
from whorl.safety.sandbox.confinement.abilities import Abilities
from whorl.safety.sandbox.confinement.rules import GUARD, HIDE, READ, WRITE, Rules, around, at, parents
from whorl.safety.sandbox.git.sensitive_files import HOOKS
from whorl.safety.sandbox.grants import Grants
from whorl.safety.sandbox.policy import FilePolicy

# Root could change the system through these. The rest of /proc is each process's own, and CUDA writes there.
_SYSTEM_CONTROLS = ("/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus", "/proc/fs")


class Layout:
    """At one path, a later rule replaces an earlier one."""

    def __init__(self, root: Agent, grants: Grants, packages: str, offered: Abilities) -> None:
        self.rules: Rules = {}
        self._root, self._packages, self._grants, self._offered = root, packages, grants, offered
        self._resolved: dict[str, tuple[str, tuple[str, ...]]] = {"/": ("/", ())}
        self._project, homes = str(project_root(root.cwd)), stores.homes(root.env)
        # A checkout that takes in the user's home, as for dotfiles, is too much to grant unasked.
        is_too_wide = any(_within(self._real(home), self._project) for home in homes)
        self._workspace = str(root.cwd) if is_too_wide else self._project
        if grants.undoable and _within(grants.undoable, self._workspace):
            self._workspace = grants.undoable

        may_write, git = grants.mode == "workspace", git_folder(self._workspace) or ""
        read = [absolute(root, each) for each in grants.read]
        self.variables, cache_folders = (
            caches(root.env, str(root.home.packages), bool(grants.network), read) if may_write else ({}, [])
        )
        self.variables |= ssh.variables(root.env)
        own = [root.log.folder / "jobs", *([root.home.packages, worktrees(root)] if may_write else [])]
        for folder in (each for path in own for each in (path.parent, path)):
            folder.mkdir(mode=0o700, exist_ok=True)
        scratch = [*places.temporary(root.env), *map(str, own)]
        work = [self._workspace, git, packages, *cache_folders]
        self._git, self._given = git, [absolute(root, each) for each in grants.write]
        given = self._given
        self._reach = dict.fromkeys(map(self._real, homes), READ)
        self._reach |= dict.fromkeys(map(self._real, (*scratch, *work, *given)), WRITE)

        self._open(READ, homes)
        self._open(WRITE, scratch)
        if offered.namespaces or os.geteuid() != 0:
            self._open(WRITE, ["/proc"])
        self._open(READ, [] if is_too_wide else [self._project])
        self._open(WRITE if may_write else READ, work)
        self._open(READ, [] if grants.undoable else [self._workspace, git])
        self._hide()
        self._guard(self._what_runs_unconfined())
        self._guard(self._what_git_runs())
        self._open(GUARD, (path for path in read if at(self.rules, self._real(path) or "/") == HIDE))
        self._open(WRITE, given)
        self._protected = [
            str(root.cwd / path) for each in root.with_role(AccessRole) for path in each.protected_paths()
        ]
        self._protect(self._protected)

    @property
    def pinned(self) -> list[str]:
        """Moving one of these aside would let something else take the place of what a rule is about."""
        rules, links = self.rules, {link for _, links in self._resolved.values() for link in links}
        fixed = [path for path, rule in rules.items() if not rule == WRITE == around(rules, path)]
        ways = {each for path in (*fixed, *links) for each in parents(path)} | links
        return [path for path in ways if path != "/" and at(rules, path) == WRITE == around(rules, path)]

    @property
    def policy(self) -> FilePolicy:
        """What a supervisor needs in order to judge changes to files."""
        root, rules = self._root, self.rules | self._services()
        program = shutil.which("git", path=root.env.get("PATH", os.defpath)) or "git"
        named = repositories.named_by(program, self._workspace, self._git, root.env)
        given = [os.fsencode(real) for real in map(self._real, self._given) if rules.get(real) == WRITE]
        own = _encoded(map(self._real, (self._workspace, self._git, str(worktrees(root)))))
        remotes = [path for path in named.remotes if at(rules, os.fsdecode(path)) == WRITE]
        protected = [self._real(path) for path in self._protected]
        configs = [
            real
            for real in map(self._real, self._what_git_runs())
            if os.path.basename(real).startswith("config") and around(rules, real) == WRITE
            if not any(_within(real, path) for path in protected)
        ]
        return FilePolicy(
            {os.fsencode(path): rule for path, rule in rules.items()},
            pinned=_encoded(self.pinned),
            has_mounts=self._offered.namespaces,
            git_program=os.fsencode(program),
            guarded_for_git=_encoded(configs),
            worktrees=os.fsencode(self._real(str(worktrees(root)))),
            repositories=(*own, *given, *remotes),
            hooks=tuple(path for path in named.hooks if not _within(self._workspace, os.fsdecode(path))),
            checkout=os.fsencode(self._real(self._workspace)),
            included=named.included,
            allowed=tuple(given),
            allowed_in_git=tuple(name.lower() for name in self._grants.git),
        )

    @property
    def seatbelt_options(self) -> dict[str, object]:
        """The same policy as options of the hook, for macOS, which has no supervisor."""
        policy = self.policy
        named = [*policy.included, *(() if HOOKS in policy.allowed_in_git else policy.hooks)]
        guarded = [path for path in named if at(self.rules, os.fsdecode(path)) == WRITE]
        folders = [path for path in policy.repositories if path != policy.worktrees]
        git_folders = [path for path in folders if os.path.isdir(path + b"/objects")]
        git_folders = [path for path in git_folders if os.path.isfile(path + b"/HEAD")]
        return {
            "rules": dict.fromkeys(guarded, GUARD) | policy.rules,
            "loopback_only": self._grants.network is not True,
            "repositories": [path for path in folders if path not in git_folders],
            "git_folders": git_folders,
            "allowed_in_git": [HOOKS] if HOOKS in policy.allowed_in_git else [],
        }

    def _services(self) -> Rules:
        return {self._future(path): HIDE for path in places.services(self._root.env)}

    def _hide(self) -> None:
        """Secrets are hidden whether they exist or not, since the user may make one at any time."""
        root, home = self._root, self._root.home
        self.rules |= {self._future(path): HIDE for path in secrets(root)}
        self.rules |= dict.fromkeys(places.disks(), HIDE)
        if self._offered.namespaces or not self._offered.supervision:  # Landlock does not stop a connection
            self.rules |= self._services()
        own = (root.log.path, root.log.folder, home.path / "skills")
        self._open(GUARD, [*ssh.needed_paths(root.env), *map(str, own)])

    def _what_git_runs(self) -> Iterator[str]:
        for path in places.git_programs(self._git) if self._git else ():
            if not (path.endswith("/hooks") and HOOKS in self._grants.git):
                yield path
        yield from filter(os.path.isfile, [f"{self._workspace}/.git"])

    def _what_runs_unconfined(self) -> Iterator[str]:
        """Or decides what does."""
        root, packages = self._root, self._packages
        yield from (
            f"{self._project}/{each}" for each in (".whorl/settings.json", ".whorl/tasks", ".mcp.json")
        )
        yield from (str(root.home.settings), str(root.log.path.parent))
        yield from (sys.prefix, sys.base_prefix, *whorl.__path__)
        # A project that is installed beside Whorl stays writable.
        yield from (each for each in library_path() if not _within(each, self._workspace))
        yield root.env.get("UV_CACHE_DIR") or f"{user_cache(root.env)}/uv"
        # The host would rebuild an overlay that lacked these.
        yield from (f"{overlay.site_packages(Path(packages))}/whorl.pth", f"{packages}/bin/python")
        yield from _SYSTEM_CONTROLS if os.geteuid() == 0 else ()

    def _open(self, rule: str, paths: Iterable[str]) -> None:
        """A link in a place that cells can write may be a cell's, and must not lead a right elsewhere."""
        for real, links in [self._resolve(path) for path in paths]:
            if real and all(around(self._reach, link) != WRITE for link in links):
                self.rules[real] = rule

    def _guard(self, paths: Iterable[str]) -> None:
        for path in filter(None, map(self._real, paths)):
            is_shared = self.rules.get(path) == WRITE or _within(self._workspace, path)
            if at(self.rules, path) == WRITE and not is_shared:
                self.rules[path] = GUARD

    def _protect(self, paths: Iterable[str]) -> None:
        """Whatever else has been allowed there."""
        home = self._real(self._root.home.location)
        writable = [each for each, rule in self.rules.items() if rule == WRITE and not _within(each, home)]
        for path in filter(None, map(self._real, paths)):
            self.rules |= {each: GUARD for each in writable if _within(each, path)}
            if at(self.rules, path) == WRITE:
                self.rules[path] = GUARD

    def _real(self, path: str) -> str:
        return self._resolve(path)[0]

    def _future(self, path: str) -> str:
        """The real path, or what it will be once the file is there."""
        above, _, name = path.rpartition("/")
        folder = self._real(above or "/")
        if folder and (name in (".", "..") or os.path.islink(path)):
            return self._real(path) or os.path.realpath(path)
        return f"{(folder or self._future(above)).rstrip('/')}/{name}"

    def _resolve(self, path: str) -> tuple[str, tuple[str, ...]]:
        """The real path, or nothing if there is none, and the links on the way to it."""
        if path not in self._resolved:
            self._resolved[path] = "", ()  # which ends a loop of links
            if path.startswith("/") and os.access(path, os.F_OK):
                above, _, name = path.rpartition("/")
                folder, links = self._resolve(above or "/")
                real = folder and os.path.normpath(f"{folder.rstrip('/')}/{name}")
                if os.path.islink(link := real):
                    real, further = self._resolve(os.path.join(folder, os.readlink(link)))
                    links += (link, *further)
                self._resolved[path] = real, links
        return self._resolved[path]


def secrets(root: Agent) -> list[str]:
    """The paths that are hidden for what they hold. Whorl's own files may be links to somewhere else."""
    home = root.home
    own = (home.location, home.auth, home.models, home.mcp_servers, home.mcp)
    return [*stores.paths(root.env), *pip_files.to_hide(root.env, project_root(root.cwd)), *map(str, own)]


def _encoded(paths: Iterable[str]) -> tuple[bytes, ...]:
    return tuple(os.fsencode(path) for path in paths if path)


def worktrees(root: Agent) -> Path:
    return root.home.worktrees / root.log.header.id


def absolute(root: Agent, path: str) -> str:
    if path.partition("/")[0] == "~" and (homes := stores.homes(root.env)):
        path = homes[0] + path[1:]
    return os.path.join(root.cwd, path)


def _within(path: str, folder: str) -> bool:
    return bool(folder) and f"{path}/".startswith(f"{folder.rstrip('/')}/")
