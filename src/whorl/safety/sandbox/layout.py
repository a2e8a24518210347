"""Working out the sandbox's rules. They come from the root agent's grants, so no child has more rights."""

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
from whorl.core.log.location import Copy
from whorl.core.repository import checkout_state, git_folder
from whorl.core.secrets import stores
from whorl.core.tool_paths import tool_path
from whorl.kernel import overlay
from whorl.safety.sandbox import options, ssh, system_paths, views
from whorl.safety.sandbox.caches import caches
from whorl.safety.sandbox.confinement.abilities import Abilities
from whorl.safety.sandbox.confinement.paths import is_within, parents
from whorl.safety.sandbox.confinement.rules import GUARD, HIDE, READ, WRITE, PathRules, rule_around, rule_at
from whorl.safety.sandbox.git import named_paths
from whorl.safety.sandbox.git.sensitive_files import HOOKS
from whorl.safety.sandbox.grants import Grants
from whorl.safety.sandbox.policy import FilePolicy
from whorl.safety.sandbox.real_paths import RealPaths

# Root could change the system through these. The rest of /proc is each process's own, and CUDA writes there.
_SYSTEM_CONTROLS = ("/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus", "/proc/fs")


class Layout:
    """The rules for one tree of agents. At one path, a later rule replaces an earlier one."""

    def __init__(
        self,
        root: Agent,
        grants: Grants,
        packages: str,
        offered: Abilities,
        is_merging: bool = False,
        copy: Copy | None = None,
    ) -> None:
        """If it `is_merging`, the user's checkout is writable beside the session's worktree.

        With a `copy`, that gets the project's rules, and the project itself cannot be written.
        """
        self._copy = copy
        self._keeps_users_checkout = root.worktree is not None and not is_merging
        self._root, self._packages, self._grants, self._offered = root, packages, grants, offered
        self._paths = RealPaths(self._on_disk if copy else str)
        self._real = self._paths.real
        self._project = str(project_root(root.cwd))
        homes = stores.homes(root.env)
        # A checkout that takes in the user's home, as for dotfiles, is too much to grant unasked.
        is_too_wide = any(is_within(self._real(home), self._project) for home in homes)
        self._workspace = str(root.cwd) if is_too_wide else self._project
        if grants.undoable and is_within(grants.undoable, self._workspace):
            self._workspace = grants.undoable
        self._project, self._workspace = self._moved(self._project), self._moved(self._workspace)
        self._git = self._git_folder()
        self._given = [self._moved(absolute(root, path)) for path in grants.write]
        self._protected = list(map(self._moved, protected_paths(root)))
        readable = [absolute(root, path) for path in grants.read]

        may_write = grants.mode == "workspace"
        work = [self._workspace, self._git, packages]
        own = [job_folder(root, copy), *([Path(copy.folder, "tmp")] if copy else [])]
        self.variables = ssh.variables(root.env)
        if may_write:
            variables, folders = caches(root.env, str(root.home.packages), bool(grants.network), readable)
            self.variables |= variables
            work += folders
            own += [root.home.packages, worktrees(root)]
        for folder in own:
            folder.parent.mkdir(mode=0o700, exist_ok=True)
            folder.mkdir(mode=0o700, exist_ok=True)
        scratch = [*system_paths.temporary(root.env), *map(str, own)]
        self._could_write = dict.fromkeys(map(self._real, homes), READ)
        self._could_write |= dict.fromkeys(map(self._real, (*scratch, *work, *self._given)), WRITE)

        self.rules: PathRules = {}
        self._grant(READ, homes)
        self._grant(WRITE, scratch)
        if offered.namespaces or os.geteuid() != 0:
            self._grant(WRITE, ["/proc"])
        if not is_too_wide:
            self._grant(READ, [self._project])
        if root.worktree:  # the user's checkout may lie in a temp folder
            self._grant(WRITE if is_merging else READ, [str(root.project)])
        self._grant(WRITE if may_write else READ, work)
        if not grants.undoable:
            self._grant(READ, [self._workspace, self._git])
        self._hide()
        self._guard(self._what_runs_unconfined())
        self._guard(self._what_git_runs())
        self._grant(
            GUARD, [path for path in readable if rule_at(self.rules, self._real(path) or "/") == HIDE]
        )
        self._grant(WRITE, self._given)
        if copy:
            self._grant(GUARD, [str(copy.base.with_name("objects")), str(worktrees(root))])
            self._grant(READ, [] if copy.is_layered else [copy.project, git_folder(copy.project) or ""])
        self._protect(self._protected)

    @property
    def pinned(self) -> list[str]:
        """The paths that may not be moved, since something else could then take a ruled path's place."""
        links = self._paths.links
        ruled = [path for path in self.rules if not self._is_freely_writable(path)]
        on_the_way = {folder for path in (*ruled, *links) for folder in parents(path)} | links
        return [path for path in on_the_way if path != "/" and self._is_freely_writable(path)]

    @property
    def policy(self) -> FilePolicy:
        """What a supervisor needs in order to decide on changes to files."""
        root = self._root
        rules = self.rules | self._services()
        env = root.unconfined_env
        program = shutil.which("git", path=env["PATH"]) or os.devnull
        named = named_paths.named_by(program, self._workspace, self._git, env)
        given = [os.fsencode(real) for real in map(self._real, self._given) if rules.get(real) == WRITE]
        own = _encoded(map(self._real, (self._workspace, self._git, str(worktrees(root)))))
        remotes = [path for path in named.remotes if rule_at(rules, os.fsdecode(path)) == WRITE]
        protected = [self._real(path) for path in self._protected]
        configs = [
            real
            for real in map(self._real, self._what_git_runs())
            if os.path.basename(real).startswith("config") and rule_around(rules, real) == WRITE
            if not any(is_within(real, path) for path in protected)
        ]
        return FilePolicy(
            options.encoded(rules),
            pinned=_encoded(self.pinned),
            has_mounts=self._offered.namespaces,
            git_program=os.fsencode(program),
            guarded_for_git=_encoded(configs),
            worktrees=os.fsencode(self._real(str(worktrees(root)))),
            repositories=(*own, *given, *remotes),
            hooks=tuple(path for path in named.hooks if not is_within(self._workspace, os.fsdecode(path))),
            checkout=os.fsencode(self._real(self._workspace)),
            included=named.included,
            allowed=tuple(given),
            allowed_in_git=tuple(name.lower() for name in self._grants.git),
            users_files=_encoded(checkout_state(str(root.project)) if self._keeps_users_checkout else ()),
            reports=reports_path(root),
            on_disk=os.fsencode(self._on_disk(self._project).removesuffix(self._project)),
            project=os.fsencode(self._project),
        )

    @property
    def seatbelt_options(self) -> dict[str, object]:
        """The same policy as options of the hook, for macOS, which has no supervisor."""
        policy = self.policy
        named = [*policy.included, *(() if HOOKS in policy.allowed_in_git else policy.hooks)]
        guarded = [path for path in named if rule_at(self.rules, os.fsdecode(path)) == WRITE]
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

    def _moved(self, path: str) -> str:
        return str(self._copy.moved(Path(path))) if self._copy else path

    def _on_disk(self, path: str) -> str:
        return str(views.on_disk(self._copy, Path(path))) if self._copy and path else path

    def _git_folder(self) -> str:
        if self._copy:  # it has its own, even if the project is a linked worktree
            return self._real(f"{self._workspace}/.git") and f"{self._workspace}/.git"
        return git_folder(self._workspace) or ""

    def _is_freely_writable(self, path: str) -> bool:
        return rule_at(self.rules, path) == WRITE and rule_around(self.rules, path) == WRITE

    def _services(self) -> PathRules:
        return {self._paths.future(path): HIDE for path in system_paths.services(self._root.env)}

    def _hide(self) -> None:
        """Hide secrets whether they exist or not, since the user may make one at any time."""
        root = self._root
        self.rules |= {self._paths.future(path): HIDE for path in secret_paths(root)}
        self.rules |= dict.fromkeys(system_paths.disks(), HIDE)
        if self._offered.namespaces or not self._offered.supervision:  # Landlock does not stop a connection
            self.rules |= self._services()
        own = (root.log.path, root.log.folder, root.home.path / "skills")
        self._grant(GUARD, [*ssh.needed_paths(root.env), *map(str, own)])

    def _what_git_runs(self) -> Iterator[str]:
        on_disk = self._on_disk(self._git)
        for path in system_paths.git_programs(on_disk) if self._git else ():
            if not (path.endswith("/hooks") and HOOKS in self._grants.git):
                yield self._git + path.removeprefix(on_disk)
        if os.path.isfile(self._on_disk(f"{self._workspace}/.git")):
            yield f"{self._workspace}/.git"

    def _what_runs_unconfined(self) -> Iterator[str]:
        """Yield the files that run outside the sandbox, or that decide what does."""
        root, packages = self._root, self._packages
        for name in (".whorl/settings.json", ".whorl/tasks", ".mcp.json"):
            yield f"{self._project}/{name}"
        yield from (self._moved(str(path)) for path in guarded_files(root))
        yield from (str(root.home.settings), str(root.home.approvals), str(root.log.path.parent))
        yield from (sys.prefix, sys.base_prefix, *whorl.__path__)
        # A project that is installed beside Whorl stays writable.
        yield from (path for path in library_path() if not is_within(path, self._workspace))
        yield tool_path(root.env, "UV_CACHE_DIR")
        # The host would rebuild an overlay that lacked these.
        yield from (f"{overlay.site_packages(Path(packages))}/whorl.pth", f"{packages}/bin/python")
        yield from _SYSTEM_CONTROLS if os.geteuid() == 0 else ()

    def _grant(self, rule: str, paths: Iterable[str]) -> None:
        """Set a rule at each path, unless a link that a cell could have made leads there."""
        for real, links in map(self._paths.resolve, paths):
            if real and all(rule_around(self._could_write, link) != WRITE for link in links):
                self.rules[real] = rule

    def _guard(self, paths: Iterable[str]) -> None:
        """Make these paths read-only, except any that holds the workspace or was made writable itself."""
        for path in filter(None, map(self._real, paths)):
            is_shared = self.rules.get(path) == WRITE or is_within(self._workspace, path)
            if rule_at(self.rules, path) == WRITE and not is_shared:
                self.rules[path] = GUARD

    def _protect(self, paths: Iterable[str]) -> None:
        """Make these paths read-only, whatever else has been allowed there."""
        home = self._real(self._root.home.location)
        writable = [
            folder for folder, rule in self.rules.items() if rule == WRITE and not is_within(folder, home)
        ]
        for path in filter(None, map(self._real, paths)):
            self.rules |= {folder: GUARD for folder in writable if is_within(folder, path)}
            if rule_at(self.rules, path) == WRITE:
                self.rules[path] = GUARD


def secret_paths(root: Agent) -> list[str]:
    """Return the paths that are hidden for what they hold. Whorl's own files may be links to elsewhere."""
    of_pip = stores.pip_files_to_hide(root.env, project_root(root.cwd))
    return [*stores.paths(root.env), *of_pip, *own_secret_paths(root)]


def own_secret_paths(root: Agent) -> list[str]:
    home = root.home
    own = (home.location, home.auth, home.models, home.mcp_servers, home.mcp)
    with_urls = [home.settings] if root.settings.notify else []
    return [str(path) for path in (*own, *with_urls)]


def _encoded(paths: Iterable[str]) -> tuple[bytes, ...]:
    return tuple(os.fsencode(path) for path in paths if path)


def worktrees(root: Agent) -> Path:
    return root.home.worktrees / root.log.header.id


def job_folder(root: Agent, copy: Copy | None) -> Path:
    """Return the folder for jobs' output. A forked kernel shares it, as it has only its parent's rights."""
    return Path(copy.folder if copy else root.log.folder, "jobs")


def reports_path(root: Agent) -> bytes:
    """Return the file in which supervisors report what they have refused."""
    return bytes(root.log.folder / "refusals")


def guarded_files(root: Agent) -> list[Path]:
    return [path for feature in root.with_role(AccessRole) for path in feature.guarded_files()]


def protected_paths(root: Agent) -> list[str]:
    features = root.with_role(AccessRole)
    return [str(root.cwd / path) for feature in features for path in feature.protected_paths()]


def absolute(root: Agent, path: str) -> str:
    """Return the absolute form of a path that the user has given."""
    homes = stores.homes(root.env)
    if homes and path.partition("/")[0] == "~":
        path = homes[0] + path[1:]
    return os.path.join(root.cwd, path)
