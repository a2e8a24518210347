"""Starting every kernel in the sandbox, and `/allow`."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from whorl.agent.agent import Agent
from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.agent.interfaces import FileUndo, SavedVariables
from whorl.agent.roles import AccessRole, KernelRole, Proposal, StatusRole, TurnRole
from whorl.core.errors import UsageError, WhorlError
from whorl.core.hosts import patterns
from whorl.core.log.entries import Notice
from whorl.core.messages import ToolCall
from whorl.core.text import scrub
from whorl.kernel.frames import Confinement, Start
from whorl.kernel.process import Kernel
from whorl.kernel.supervision.policy import Policy
from whorl.kernel.zygote import StartOver
from whorl.safety.credentials.feature import Credentials
from whorl.safety.network.feature import Network
from whorl.safety.sandbox import denials, places, strength, stubs
from whorl.safety.sandbox.confinement.abilities import abilities
from whorl.safety.sandbox.confinement.rules import GUARD, HIDE, Rules, at
from whorl.safety.sandbox.git.sensitive_files import HOOKS
from whorl.safety.sandbox.grants import Allowances, Allowed, Grants, Right
from whorl.safety.sandbox.layout import Layout, absolute, secrets, worktrees
from whorl.safety.sandbox.refusals import Refusal, take_reports
from whorl.safety.sandbox.view import View

_HOOK = "whorl.safety.sandbox.confinement.entering:enter"
_USAGE = (
    "Say /allow write PATH, read PATH, env NAME, git hooks, git SETTING, host HOST, "
    "credential ADDRESS_OR_KEY or network."
)
_MOST_REFUSALS = 3
_SHORTEST_KEY = 16
"""Anything shorter is a placeholder, such as `ollama`, and may well be part of PATH."""


class Sandbox(Feature, TurnRole, KernelRole, AccessRole, StatusRole):
    folds = (Allowances,)
    kernel_code = {
        "whorl.safety.sandbox.confinement.entering": (),
        "whorl.safety.sandbox.enforcer": (),
        "whorl.safety.sandbox.git.enforcer": (),
    }

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._rules: Rules = {}
        """The latest that were made."""
        self._in_force: Grants | None = None
        self._guarded: dict[str, int | None] = {}
        self._protected: set[str] = set()
        """What was protected when the kernel started."""
        self._view: View | None = None
        self._told: set[str] = set()
        self._code = ""
        """Of the latest cell."""
        self._has_looked = agent.parent is not None
        if agent.parent is None:
            self._check(Grants.of(agent.settings, agent.log.fold(Allowances), "/"))

    @property
    def _grants(self) -> Grants:
        root = self.agent.root
        undoable = root.feature(FileUndo).undoable_folder()
        return Grants.of(root.settings, root.log.fold(Allowances), str(undoable) if undoable else None)

    @property
    def _reports(self) -> bytes:
        return bytes(self.agent.root.log.folder / "refusals")

    def facts(self) -> dict[str, Any]:
        return {"sandbox": strength.label(self._grants.mode)}

    async def preamble(self) -> list[str]:
        grants = self._grants
        lines = []
        if grants.mode == "read-only":
            lines.append("The sandbox is read-only: you can write only to temp folders. Read and plan.")
        if not grants.network:
            lines.append("There is no network.")
        return lines

    async def before_cell(self, call: ToolCall) -> Proposal:
        self._code = call.arguments
        if not self._has_looked and self._grants.mode != "off":
            notice = await strength.opening_notice()
            self._has_looked = True
            if notice:
                self.agent.say(notice)
        return ()

    def confine(self, start: Start) -> Start:
        root, grants = self.agent.root, self._grants
        if grants.mode == "off":
            return start
        withheld = {os.fsencode(name) for name in self._withheld()}
        env = {name: value for name, value in start.env.items() if name not in withheld}
        offered = abilities()
        if not offered.confines:
            return replace(start, env=env)
        layout = Layout(root, grants, start.overlay, offered)
        self._rules = layout.rules
        options: dict[str, object] = {
            "rules": {os.fsencode(path): rule for path, rule in layout.rules.items()},
            "pinned": [os.fsencode(path) for path in layout.pinned],
            "devices": places.devices(),
            "network": bool(grants.network),
            "namespaces": offered.namespaces,
        }
        policies: tuple[Policy, ...] = ()
        if offered.supervision:
            policies = replace(layout.policy, reports=self._reports).for_supervisor()
        if offered.seatbelt:
            options |= layout.seatbelt_options
        return replace(
            start,
            env=env | {os.fsencode(name): os.fsencode(value) for name, value in layout.variables.items()},
            # One for the tree, since a kernel that is forked for a child can write only where its parent can.
            job_folder=str(root.log.folder / "jobs"),
            confinement=Confinement(_HOOK, options),
            policies=policies,
        )

    def allowed_paths(self) -> list[Path]:
        return [Path(os.path.realpath(absolute(self.agent, path))) for path in self._grants.write]

    def conceals(self, path: Path) -> bool:
        if self._grants.mode == "off":
            return False
        hidden = secrets(self.agent.root)
        return at(dict.fromkeys(map(os.path.realpath, hidden), HIDE), os.path.realpath(path)) == HIDE

    async def prepare_kernel(self, kernel: Kernel, fresh: bool) -> str | None:
        """Confinement can only tighten, so new rights take a new kernel."""
        agent = self.agent
        if fresh and agent.parent and agent.cells.is_inherited:
            theirs = agent.parent.feature(Sandbox)
            self._in_force, self._guarded = theirs._in_force or self._grants, theirs._guarded
            self._protected, self._view = theirs._protected, theirs._view
        elif fresh:
            self._in_force, self._protected = self._grants, set(self._protected_paths())
            self._guarded = {path: _identity(path) for path, rule in self._rules.items() if rule == GUARD}
            self._view = (
                View(self._rules, secrets(agent.root)) if self._rules and abilities().namespaces else None
            )
        elif await self._is_out_of_date(kernel):
            await agent.feature(SavedVariables).persist()
            await agent.cells.close(keep_place=True)
            raise StartOver("The sandbox has changed.")
        return self._without_undo() if fresh else None

    def remark(self, output: str) -> str | None:
        agent, grants = self.agent, self._grants
        if grants.mode == "off":
            return None
        refusals = [_advice_on(refusal) for refusal in take_reports(self._reports)[:_MOST_REFUSALS]]
        advice = " ".join(refusals) or denials.explain(
            output,
            self._rules,
            str(agent.cwd),
            bool(grants.network),
            self._withheld(),
            list(self._protected_paths()),
            agent.root.env,
            self._code,
        )
        if advice and (advice := scrub(advice)) not in self._told:
            self._told.add(advice)
            agent.root.say(advice)
        return advice

    async def close(self) -> None:
        if self.agent.parent is None:
            with contextlib.suppress(OSError):
                worktrees(self.agent).rmdir()

    @command(stubs.allow, slash="allow")
    async def allow(self, right: Right | None = None, target: str = "") -> str:
        """Show the sandbox, or widen it: write, read, env, git, host or credential NAME, or network."""
        root = self.agent.root
        if self._grants.mode == "off":
            return "The sandbox is off: cells have all your rights."
        if right is None:
            return await self._describe()
        if bool(target) == (right == "network") or "\0" in target:
            raise UsageError(_USAGE)
        if right == "env" and target not in root.env:
            raise UsageError(f"{target} is not set in the session's environment.")
        if right == "host":
            target = patterns.parse(target)
        if right == "credential":
            target = await root.feature(Credentials).check(target)
        if right == "git" and target != HOOKS and "." not in target.strip("."):
            raise UsageError(
                "Say /allow git hooks, or name one of git's settings, as in /allow git alias.st."
            )
        if right in ("write", "read"):
            is_absolute = target.startswith(("/", "~"))
            target = scrub(os.path.realpath(absolute(root, target)))
            if right == "write" and is_absolute:
                with contextlib.suppress(OSError):
                    os.makedirs(target)  # a tool's folder, before the tool has ever run
            if not os.path.exists(target):
                raise UsageError(
                    f"{target} does not exist. Create it, or name the folder that it will be in."
                )
        allowed = f"{right} {target}".strip()
        root.append(Allowed(right, target), Notice("sandbox", f"The user has allowed: {allowed}."))
        await root.log.sync()
        if right == "host":
            return f"Allowed: {allowed}."
        return f"Allowed: {allowed}. Kernels restart before their next cell: variables stay, and jobs end."

    def _without_undo(self) -> str | None:
        """What the model is told if the project is read-only for want of a checkpoint."""
        root, grants = self.agent.root, self._grants
        if grants.undoable or grants.mode != "workspace":
            return None
        if any(root.cwd.is_relative_to(os.path.realpath(absolute(root, path))) for path in grants.write):
            return None
        why = f"Changes to {root.cwd} could not be undone"
        remedy = f"The user can lift that with `/allow write {root.cwd}`, or with --allow-write."
        if not abilities().confines:
            raise WhorlError(f"{why}, and this system cannot keep it read-only, so no cell runs. {remedy}")
        note = scrub(f"{why}, so the sandbox keeps it read-only. {remedy}")
        if note not in self._told:
            self._told.add(note)
            root.say(note)
        return note

    def _check(self, grants: Grants) -> None:
        is_required = grants.mode == "read-only" or self.agent.log.fold(Allowances).was_asked_for
        if grants.mode == "off":
            if not grants.network:
                raise UsageError("--no-network needs the sandbox, which is off. Add --sandbox workspace.")
        elif not grants.network and not abilities().can_cut_network:
            raise UsageError("--no-network needs user namespaces, which this system does not allow.")
        elif is_required and not abilities().confines:
            raise UsageError(
                "This system cannot confine cells: it has neither Landlock nor user namespaces. "
                "Pass --sandbox off to run without a sandbox."
            )

    def _withheld(self) -> list[str]:
        """Providers' variables, and any other that holds a key. A proxy's password is needed to get out."""
        models, passed = self.agent.models, self._grants.env
        keys = [secret for secret in models.secrets if len(secret) >= _SHORTEST_KEY]
        return [
            name
            for name, value in self.agent.env.items()
            if name in models.key_variables or any(key in value for key in keys)
            if name not in passed and not name.lower().endswith("_proxy")
        ]

    def _protected_paths(self) -> Iterator[str]:
        root = self.agent.root
        for feature in root.with_role(AccessRole):
            yield from (os.path.realpath(root.cwd / path) for path in feature.protected_paths())

    async def _is_out_of_date(self, kernel: Kernel) -> bool:
        """Whether only a new kernel can give the present rights. What has changed on disk needs none."""
        agent, view = self.agent, self._view
        if self._in_force != self._grants:
            return True
        if view and view.has_changed():
            await agent.cells.describe()  # which makes the rules again
            if not await view.refresh(kernel.pid, self._rules):
                return True
        is_wanting = self._lacks_a_guard() or bool(view and view.lacks_a_folder)
        return is_wanting and not agent.has_background_work

    def _lacks_a_guard(self) -> bool:
        """A run can protect more, and a mount goes when its file is replaced from outside, as editors do."""
        if self._rules and not self._protected.issuperset(self._protected_paths()):
            return True
        return any(_identity(path) not in (identity, None) for path, identity in self._guarded.items())

    async def _describe(self) -> str:
        grants, network = self._grants, self.agent.feature(Network)
        rows = {
            "sandbox": await strength.describe(grants.mode),
            "network": network.describe() if network.is_in_force else "on" if grants.network else "off",
            "also writable": ", ".join(grants.write),
            "also readable": ", ".join(grants.read),
            "also allowed in git": ", ".join(grants.git),
            "withheld": ", ".join(sorted(self._withheld())),
        }
        return "\n".join(f"{name}: {value}" for name, value in rows.items() if value)


def _advice_on(refusal: Refusal) -> str:
    lifted = f" The user can lift that with `/allow {refusal.right} {refusal.target}`."
    return f"The sandbox refused a change: {refusal.reason}.{'' if refusal.right == 'none' else lifted}"


def _identity(path: str) -> int | None:
    """Of a file. Mounts on folders hold."""
    with contextlib.suppress(OSError):
        return os.stat(path).st_ino if os.path.isfile(path) else None
    return None
