"""What the log records of hooks, and which hooks are due according to it."""

from whorl.core.log.entries import Compacted, Entry, Forked, Halt, Input, Opened, Reply, Rewound, Withdrawn
from whorl.core.log.fold import Fold

SOURCE = "hook"


class StartHooksRan(Entry, frozen=True, tag="start_hooks_ran"):
    pass


class PromptHooksRan(Entry, frozen=True, tag="prompt_hooks_ran"):
    """The hooks have seen the waiting message with this key."""

    key: str
    objection: str = ""

    forks = False


class StopHooksDue(Entry, frozen=True, tag="stop_hooks_due"):
    """Work begins whose end the Stop hooks must see. An answer from before there were any is left alone."""


class StopHooksPassed(Entry, frozen=True, tag="stop_hooks_passed"):
    pass


class HookAskedToHalt(Entry, frozen=True, tag="hook_asked_to_halt"):
    """A hook answered `"continue": false` in the middle of a turn."""

    reason: str

    forks = False


class Due(Fold):
    """The hooks that are yet to run."""

    start: str | None = None
    """The `source` for the SessionStart hooks."""
    has_replied: bool = False
    checked_prompts: set[str] = set()
    stop: bool = False
    times_sent_back: int = 0
    """By Stop hooks, in a row."""
    halt: str | None = None

    def apply(self, entry: Entry) -> None:
        match entry:
            case Opened():
                self.start = "resume" if self.has_replied else "startup"
            case Compacted():
                self.start = "compact"
            case StartHooksRan():
                self.start = None
            case PromptHooksRan():
                self.checked_prompts.add(entry.key)
            case Withdrawn():
                self.checked_prompts.discard(entry.key)
            case Reply():
                self.has_replied = True
            case StopHooksDue():
                self.stop = True
            case Input():
                self.checked_prompts.discard(entry.key or "")
                if entry.source == SOURCE:
                    self.times_sent_back += 1
                elif entry.source == "user":
                    self.times_sent_back = 0
            case HookAskedToHalt():
                self.halt = entry.reason
            case StopHooksPassed() | Halt() | Rewound() | Forked():
                self.stop = False
                self.times_sent_back = 0
                self.halt = None


def halt_for(reason: str) -> Halt:
    return Halt("limit", f"Stopped by a hook: {reason}", "hook")
