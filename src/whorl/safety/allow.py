"""The `/allow` command, which widens the sandbox, the network's allow-list or the use of credentials."""

import contextlib
import os

from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.agent.interfaces import Questions
from whorl.core.errors import UsageError
from whorl.core.hosts import patterns
from whorl.core.log.entries import Notice
from whorl.core.text import encodable
from whorl.safety.approvals.feature import open_approvals
from whorl.safety.credentials.feature import Credentials
from whorl.safety.network.feature import Network
from whorl.safety.sandbox import strength, stubs
from whorl.safety.sandbox.feature import Sandbox
from whorl.safety.sandbox.git.sensitive_files import HOOKS
from whorl.safety.sandbox.grants import Allowed, Right
from whorl.safety.sandbox.layout import absolute

_USAGE = (
    "Say /allow write PATH, read PATH, env NAME, git hooks, git SETTING, host HOST, "
    "credential ADDRESS_OR_KEY or network."
)
_USAGE_FOR_GIT = "Say /allow git hooks, or name one of git's settings, as in /allow git alias.st."


class Allow(Feature):
    @command(stubs.allow, slash="allow")
    async def allow(self, right: Right | None = None, target: str = "") -> str:
        """Show the sandbox, or widen it: write, read, env, git, host or credential NAME, or network."""
        root = self.agent.root
        if root.settings.sandbox == "off":
            return "The sandbox is off: cells have all your rights."
        if right is None:
            return await self._describe()
        if bool(target) == (right == "network") or "\0" in target:
            raise UsageError(_USAGE)
        target = await self._checked(right, target)
        allowed = f"{right} {target}".strip()
        root.append(Allowed(right, target), Notice("sandbox", f"The user has allowed: {allowed}."))
        for question in open_approvals(root, right, target):
            await root.feature(Questions).answer(question, "session")
        await root.log.sync()
        if right == "host":
            return f"Allowed: {allowed}."
        return f"Allowed: {allowed}. Kernels restart before their next cell: variables stay, and jobs end."

    async def _checked(self, right: Right, target: str) -> str:
        """Return the standard spelling of a target. Raises `UsageError`."""
        root = self.agent.root
        match right:
            case "env" if target not in root.env:
                raise UsageError(f"{target} is not set in the session's environment.")
            case "git" if target != HOOKS and "." not in target.strip("."):
                raise UsageError(_USAGE_FOR_GIT)
            case "host":
                return patterns.parse(target)
            case "credential":
                return await root.feature(Credentials).check(target)
            case "write" | "read":
                return self._checked_path(target, may_create=right == "write")
        return target

    def _checked_path(self, target: str, may_create: bool) -> str:
        path = encodable(os.path.realpath(absolute(self.agent.root, target)))
        if may_create and target.startswith(("/", "~")):
            with contextlib.suppress(OSError):
                os.makedirs(path)  # a tool's folder, before the tool has ever run
        if not os.path.exists(path):
            raise UsageError(f"{path} does not exist. Create it, or name the folder that it will be in.")
        return path

    async def _describe(self) -> str:
        sandbox = self.agent.feature(Sandbox)
        grants = sandbox.grants
        rows = {
            "sandbox": await strength.describe(grants.mode),
            "network": self.agent.feature(Network).describe(),
            "also writable": ", ".join(grants.write),
            "also readable": ", ".join(grants.read),
            "also allowed in git": ", ".join(grants.git),
            "withheld": ", ".join(sorted(sandbox.withheld_variables())),
        }
        return "\n".join(f"{name}: {value}" for name, value in rows.items() if value)
