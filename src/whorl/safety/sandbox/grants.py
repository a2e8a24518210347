"""What the user has allowed, by settings, flags and `/allow`."""

from typing import Literal

from msgspec import Struct

from whorl.core.log.entries import Entry, Opened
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


class Allowances(Fold):
    """The `/allow` commands that are in force."""

    whole_file = True

    entries: list[Allowed] = []
    was_asked_for: bool = False
    """A flag has named the sandbox, so going without it is no option."""

    def targets(self, right: Right) -> tuple[str, ...]:
        return tuple(allowed.target for allowed in self.entries if allowed.right == right)

    def apply(self, entry: Entry) -> None:
        match entry:
            case Allowed():
                self.entries.append(entry)
            case Opened(flags=flags):
                self.was_asked_for |= bool(flags.keys() & {"sandbox", *_FLAGS.values()})
                # A flag replaces what was allowed for its right, and --sandbox replaces all.
                replaced = {right for right, flag in _FLAGS.items() if flag in flags}
                kept = [allowed for allowed in self.entries if allowed.right not in replaced]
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
    def of(cls, settings: Settings, allowances: Allowances, undoable: str | None) -> "Grants":
        added = allowances.targets
        return cls(
            settings.sandbox,
            settings.allow_write + added("write"),
            settings.allow_read + added("read"),
            settings.pass_env + added("env"),
            bool(added("network")) or settings.network,
            added("git"),
            undoable,
        )
