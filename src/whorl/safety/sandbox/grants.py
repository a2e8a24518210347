"""What the user has allowed, by settings, flags and `/allow`."""

import functools
from typing import Literal

from msgspec import Struct

from whorl.core.log.entries import Entry, Forked, Opened
from whorl.core.log.fold import Fold
from whorl.core.settings import Settings

Right = Literal["write", "read", "env", "git", "host", "credential", "network"]

_FLAGS = {
    "write": "allowWrite",
    "read": "allowRead",
    "env": "passEnv",
    "host": "allowHosts",
    "network": "network",
}


class Allowed(Entry, frozen=True, tag="allowed"):
    right: Right
    target: str = ""
    agent: str = ""
    """The id of the agent that it was approved for, if Whorl asked."""
    once_after: int = 0
    """If it is for one use: that agent's last reply before it. It holds for the cells of the next one."""
    is_for_project: bool = False
    """Whether it is one of the project's approvals, which are read again each time the session opens."""

    def holds_for(self, agent: str) -> bool:
        return not self.once_after or self.agent == agent


class AllowanceEnded(Entry, frozen=True, tag="allowance_ended"):
    """What the entry `allowed` gave for one use has been used."""

    allowed: int


class Declined(Entry, frozen=True, tag="declined"):
    """The user said no to an approval, and is not asked for it again."""

    right: Right
    target: str


class Allowances(Fold):
    """The `/allow` commands and the approvals that are in force."""

    whole_file = True

    entries: list[Allowed] = []
    declined: list[Declined] = []
    was_asked_for: bool = False
    """A flag has named the sandbox, so going without it is no option."""

    def targets(self, right: Right, agent: str | None = None) -> tuple[str, ...]:
        """Return what is allowed. With an `agent`, leave out what others were allowed for one use."""
        entries = [allowed for allowed in self.entries if agent is None or allowed.holds_for(agent)]
        return tuple(allowed.target for allowed in entries if allowed.right == right)

    def apply(self, entry: Entry) -> None:
        match entry:
            case Allowed():
                self.entries.append(entry)
            case AllowanceEnded():
                self.entries = [allowed for allowed in self.entries if allowed.id != entry.allowed]
            case Forked():
                self.entries = [allowed for allowed in self.entries if not allowed.once_after]
            case Declined():
                self.declined.append(entry)
            case Opened(flags=flags):
                self.was_asked_for |= bool(flags.keys() & {"sandbox", *_FLAGS.values()})
                # A flag replaces what was allowed for its right, and --sandbox replaces all.
                replaced = {right for right, flag in _FLAGS.items() if flag in flags}
                kept = [allowed for allowed in self.entries if allowed.right not in replaced]
                kept = [allowed for allowed in kept if not allowed.is_for_project]
                self.entries = [] if "sandbox" in flags else kept


class Grants(Struct, frozen=True):
    """The rights that a kernel is started with. Hosts and credentials can be allowed while it runs."""

    mode: str
    write: tuple[str, ...]
    read: tuple[str, ...]
    env: tuple[str, ...]
    network: bool | Literal["allow-list"]
    """True for any host, and False for none."""
    git: tuple[str, ...] = ()
    undoable: str | None = "/"
    """The project is writable only within this folder, and not at all if there is none."""

    @classmethod
    def of(
        cls, settings: Settings, allowances: Allowances, undoable: str | None, agent: str | None = None
    ) -> "Grants":
        added = functools.partial(allowances.targets, agent=agent)
        return cls(
            settings.sandbox,
            settings.allow_write + added("write"),
            settings.allow_read + added("read"),
            settings.pass_env + added("env"),
            bool(added("network")) or settings.network,
            added("git"),
            undoable,
        )
