"""Starting every kernel in the sandbox, and again when its rights have changed."""

import contextlib
import functools
import os
import sys
from pathlib import Path
from typing import Any, NoReturn

from msgspec.structs import replace

import whorl
from whorl.agent.agent import Agent
from whorl.agent.feature import Feature
from whorl.agent.interfaces import FileUndo, SavedVariables
from whorl.agent.roles import AccessRole, KernelRole, Proposal, StatusRole, TurnRole
from whorl.core.errors import UsageError, WhorlError
from whorl.core.messages import ToolCall
from whorl.core.text import encodable
from whorl.kernel.frames import Start
from whorl.kernel.process import Kernel
from whorl.kernel.zygote import StartOver
from whorl.safety.sandbox import denials, options, strength, system_paths
from whorl.safety.sandbox.confinement.abilities import abilities
from whorl.safety.sandbox.confinement.paths import is_within
from whorl.safety.sandbox.confinement.rules import GUARD, HIDE, WRITE, PathRules, rule_at
from whorl.safety.sandbox.grants import Allowances, Grants
from whorl.safety.sandbox.layout import (
    Layout,
    absolute,
    job_folder,
    protected_paths,
    reports_path,
    secret_paths,
    worktrees,
)
from whorl.safety.sandbox.mount_view import MountView
from whorl.safety.sandbox.refusals import Refusal, how_to_lift, take_reports

_MOST_REFUSALS = 3
_KEPT_FROM_WRITING = "The sandbox is read-only for this task. Only temporary folders can be written."
_SHORTEST_KEY = 16
"""Anything shorter is a placeholder, such as `ollama`, and may well be part of PATH."""


class Sandbox(Feature, TurnRole, KernelRole, AccessRole, StatusRole):
    folds = (Allowances,)
    kernel_code = {
        "whorl.safety.sandbox.confinement.entering": (),
        "whorl.safety.sandbox.enforcer": (),
        "whorl.safety.sandbox.git.enforcer": (),
        "whorl.safety.sandbox.in_kernel": (),
    }

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._rules: PathRules = {}
        """The latest that were made."""
        self._in_force: Grants | None = None
        self._guarded_inodes: dict[str, int | None] = {}
        self._protected: set[str] = set()
        """What was protected when the kernel started."""
        self._view: MountView | None = None
        self._say_once = functools.cache(agent.root.say)
        self._code = ""
        """Of the latest cell."""
        self.refused: list[Refusal] = []
        """The paths that the latest cell was refused."""
        self._started_after = 0
        """The head of the root's log when the kernel started."""
        self._has_warned = agent.parent is not None
        if agent.parent is None:
            self._check_support(Grants.of(agent.settings, agent.log.fold(Allowances), "/"))

    @property
    def grants(self) -> Grants:
        root = self.agent.root
        undoable = root.feature(FileUndo).undoable_folder()
        folder = str(undoable) if undoable else None
        grants = Grants.of(root.settings, root.log.fold(Allowances), folder, self.agent.log.header.id)
        if grants.mode != "off" and self.agent.is_kept_from_writing:
            return replace(grants, mode="read-only", write=(), git=())
        return grants

    def facts(self) -> dict[str, Any]:
        return {"sandbox": strength.label(self.grants.mode)}

    async def preamble(self) -> list[str]:
        grants = self.grants
        lines = []
        # The root hears of planning by notice, since that ends and its prompt may not change.
        mode = grants.mode if self.agent.parent else self.agent.settings.sandbox
        if mode == "read-only":
            lines.append("The sandbox is read-only: you can write only to temp folders. Read and plan.")
        if not grants.network:
            lines.append("There is no network.")
        return lines

    async def before_cell(self, call: ToolCall) -> Proposal:
        self._code = call.arguments
        if not self._has_warned and self.grants.mode != "off":
            notice = await strength.opening_notice()
            self._has_warned = True
            if notice:
                self.agent.say(notice)
        return ()

    def confine(self, start: Start) -> Start:
        root, grants = self.agent.root, self.grants
        if grants.mode == "off":
            return start
        withheld = {os.fsencode(name) for name in self.withheld_variables()}
        start = replace(start, env={name: value for name, value in start.env.items() if name not in withheld})
        offered = abilities()
        if not offered.confines:
            return start
        if start.purpose != "cells":
            grants = replace(grants, mode="workspace", undoable="/")
        layout = Layout(root, grants, start.overlay, offered, start.purpose == "merge", self.agent.copy)
        if start.purpose == "cells":
            self._rules = layout.rules
        confinement = options.confinement(
            layout.rules,
            layout.pinned,
            devices=system_paths.devices(),
            network=bool(grants.network),
            namespaces=offered.namespaces,
        )
        start = replace(start, job_folder=str(job_folder(root, self.agent.copy)), confinement=confinement)
        if offered.seatbelt:
            start = options.with_options(start, **layout.seatbelt_options)
        if offered.supervision:
            start = replace(start, policies=layout.policy.for_supervisor())
        return options.with_variables(start, layout.variables)

    def allowed_paths(self) -> list[Path]:
        return [Path(os.path.realpath(absolute(self.agent, path))) for path in self.grants.write]

    def guards(self, path: str) -> bool:
        """Return whether a path is or holds what stays read-only on purpose, such as git's settings."""
        guarded = [ruled for ruled, rule in self._rules.items() if rule == GUARD]
        guarded += [sys.prefix, sys.base_prefix, *whorl.__path__]  # Whorl's own code
        return any(
            is_within(path, ruled) or is_within(ruled, path) for ruled in map(os.path.realpath, guarded)
        )

    def conceals(self, path: Path) -> bool:
        if self.grants.mode == "off":
            return False
        root = self.agent.root
        rules = dict.fromkeys(map(os.path.realpath, secret_paths(root)), HIDE)
        rules[os.path.realpath(worktrees(root))] = WRITE  # though they are in Whorl's home
        if root.worktree:  # a fork's is in another session's folder
            rules[root.worktree.root] = WRITE
        if self.agent.copy:
            rules[str(self.agent.copy.root)] = WRITE
        return rule_at(rules, os.path.realpath(path)) == HIDE

    async def prepare_kernel(self, kernel: Kernel, fresh: bool) -> str | None:
        """Note a new kernel's rights, or replace an old one that lacks some: confinement can only tighten."""
        agent = self.agent
        if not fresh:
            if await self._is_out_of_date(kernel):
                await restart_kernel(agent)
            return None
        if agent.parent and agent.cells.is_inherited:
            parent = agent.parent.feature(Sandbox)
            self._in_force = parent._in_force or self.grants
            self._guarded_inodes = parent._guarded_inodes
            self._protected = parent._protected
            self._view = parent._view
            self._started_after = parent._started_after
        else:
            self._in_force = self.grants
            self._started_after = agent.root.log.head
            self._guarded_inodes = {path: _inode(path) for path, rule in self._rules.items() if rule == GUARD}
            self._protected = self._protected_paths()
            has_mounts = self._rules and abilities().namespaces
            self._view = MountView(self._rules, secret_paths(agent.root)) if has_mounts else None
        return self._note_if_not_undoable()

    def remark(self, output: str) -> str | None:
        agent, grants = self.agent, self.grants
        if grants.mode == "off":
            return None
        reports = take_reports(reports_path(agent.root))
        advice = " ".join(map(_advice_on, reports[:_MOST_REFUSALS]))
        advice = (
            advice or denials.explain_settings(output, bool(grants.network), self.withheld_variables()) or ""
        )
        on_files = None if advice else denials.explain_files(output, self._code, agent, self._rules)
        self.refused = [on_files.refusal] if on_files and on_files.refusal else []
        advice = on_files.text if on_files else advice
        if agent.is_kept_from_writing and any(each.right == "write" for each in (*reports, *self.refused)):
            advice = _KEPT_FROM_WRITING
        if advice:
            advice = encodable(advice)
            self._say_once(advice)
        return advice or None

    async def close(self) -> None:
        if self.agent.parent is None:
            with contextlib.suppress(OSError):
                worktrees(self.agent).rmdir()

    def _note_if_not_undoable(self) -> str | None:
        """Return what the model is told if the project is read-only because it has no checkpoint."""
        root, grants = self.agent.root, self.grants
        if grants.undoable or grants.mode != "workspace":
            return None
        if any(root.cwd.is_relative_to(os.path.realpath(absolute(root, path))) for path in grants.write):
            return None
        why = f"Changes to {root.cwd} could not be undone"
        remedy = how_to_lift("write", str(root.cwd), "--allow-write")
        if not abilities().confines:
            raise WhorlError(f"{why}, and this system cannot keep it read-only, so no cell runs. {remedy}")
        note = encodable(f"{why}, so the sandbox keeps it read-only. {remedy}")
        self._say_once(note)
        return note

    def _check_support(self, grants: Grants) -> None:
        """Raise `UsageError` if the user asks for confinement that cannot be had."""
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

    def withheld_variables(self) -> list[str]:
        """Return providers' variables, and others that hold a key. Those of proxies are needed, and stay."""
        models = self.agent.models
        passed = self.grants.env
        keys = [secret for secret in models.secrets if len(secret) >= _SHORTEST_KEY]
        return [
            name
            for name, value in self.agent.env.items()
            if name in models.key_variables or any(key in value for key in keys)
            if name not in passed and not name.lower().endswith("_proxy")
        ]

    def _protected_paths(self) -> set[str]:
        return set(map(os.path.realpath, protected_paths(self.agent.root)))

    async def _is_out_of_date(self, kernel: Kernel) -> bool:
        """Tell whether only a new kernel can give the present rights. Changes on disk need none."""
        agent, view = self.agent, self._view
        if self._in_force != self.grants and not self._can_wait_for_rights():
            return True
        if view and view.has_changed():
            await agent.cells.describe()  # which makes the rules again
            if not await view.refresh(kernel.pid, self._rules):
                return True
        lacks_something = self._lacks_a_guard() or bool(view and view.lacks_a_folder)
        return lacks_something and not agent.has_background_work

    def _can_wait_for_rights(self) -> bool:
        """Tell whether the kernel has work to lose, and lacks only what was approved for other agents."""
        agent = self.agent
        allowances = agent.root.log.fold(Allowances)
        newer = [allowed for allowed in allowances.entries if allowed.id > self._started_after]
        for_others = [allowed for allowed in newer if allowed.agent not in ("", agent.log.header.id)]
        if self.refused or not (self._in_force and agent.has_background_work):
            return False
        grants = self.grants
        lacking = {allowed.target for allowed in for_others}
        write = tuple(path for path in grants.write if path not in lacking)
        read = tuple(path for path in grants.read if path not in lacking)
        return self._in_force == replace(grants, write=write, read=read)

    def _lacks_a_guard(self) -> bool:
        """Tell whether more is protected now, or an editor has replaced a file and so undone its mount."""
        if self._rules and not self._protected.issuperset(self._protected_paths()):
            return True
        return any(_inode(path) not in (inode, None) for path, inode in self._guarded_inodes.items())


async def restart_kernel(agent: Agent) -> NoReturn:
    """Save the variables and close the kernel, so that the next one starts in the present sandbox."""
    await agent.feature(SavedVariables).persist()
    await agent.cells.close(keep_slot=True)
    raise StartOver("The sandbox has changed.")


def _advice_on(refusal: Refusal) -> str:
    refused = f"The sandbox refused a change: {refusal.reason}."
    return refused if refusal.right == "none" else f"{refused} {how_to_lift(refusal.right, refusal.target)}"


def _inode(path: str) -> int | None:
    """Return the inode of a file, or None for anything else. Mounts on folders are never undone."""
    with contextlib.suppress(OSError):
        return os.stat(path).st_ino if os.path.isfile(path) else None
    return None
