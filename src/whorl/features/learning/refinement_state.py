"""The log entries that follow a refinement from request to end, and the state that they add up to."""

import re
from typing import Literal

from msgspec.structs import replace

from whorl.core.log.entries import CellResult, Compacted, Entry, Forked, Input, LastingEffect, Reply
from whorl.core.log.fold import Fold
from whorl.core.messages import text_of
from whorl.features.learning.harness.edit_requests import EditRequest
from whorl.features.learning.harness.records import Scope

_FAILURES = 3
_CORRECTION = (
    r"(?i)^\W*(?:no[,.!]|nope\b|wrong\b|not like that|actually,|stop\b|(?:do not|don't|never)\s)"
    r"|\b(?:that(?:'s| is) (?:wrong|incorrect|not (?:right|correct|what))|I (?:said|told you|asked you)"
    r"|you (?:forgot|missed|broke|ignored|should(?:n't| not)? have))\b"
)

Trigger = Literal["user", "agent", "failures", "gate", "correction", "compaction"]
"""What set a refinement off."""


class RefineAsked(Entry, frozen=True, kw_only=True, tag="refine_asked"):
    trigger: str
    """The cause in words, for the model and the ledger."""
    cause: Trigger | None = None
    first: int
    """The span runs from this entry to the request itself."""
    instructions: str = ""
    scope: Scope | None = None
    is_preview: bool = False
    is_automatic: bool = False

    forks = False


class RefinePlanned(Entry, frozen=True, kw_only=True, tag="refine_planned"):
    ask: int
    refinement: str
    """The id that it will have. It makes applying safe to repeat."""
    summary: str
    wishes: tuple[EditRequest, ...]
    outcomes: dict[str, str] = {}

    forks = False


class RefineApproved(Entry, frozen=True, tag="refine_approved"):
    ask: int

    forks = False


class Refined(Entry, frozen=True, tag="refined"):
    ask: int
    status: Literal["applied", "unchanged", "failed", "dropped"]
    text: str
    refinement: str | None = None
    by_user: bool = False
    """Whether the user's own command waits for it, and prints `text`."""
    is_reported_later: bool = False
    """Whether the line at the end of the work will tell the user of its edits."""

    forks = False

    def lasting_effect(self) -> LastingEffect | None:
        is_applied = self.status == "applied"
        return LastingEffect("Lessons changed", f"refinement {self.refinement}") if is_applied else None


class Refinements(Fold):
    """The refinements that are under way, and the signs that call for another."""

    # Its edits outlast going back in the tree.
    whole_file = True

    asked: dict[int, RefineAsked] = {}
    planned: dict[int, RefinePlanned] = {}
    recent: list[Refined] = []
    reviewed: int = 0
    """The latest entry that a finished pass has read."""
    last_time: float | None = None
    due: Trigger | None = None
    """Why a pass should run unasked."""
    failures: int = 0
    gates_failed: int = 0
    has_replied: bool = False

    @property
    def unplanned(self) -> RefineAsked | None:
        """The next request to plan, unless an earlier one has still to be applied."""
        first = self.asked[self.pending[0]] if self.pending else None
        return first if first and first.id not in self.planned else None

    @property
    def pending(self) -> list[int]:
        """The requests that will go on without the user."""
        return [ask for ask in self.asked if not self.awaits_user(ask)]

    def awaits_user(self, ask: int) -> bool:
        """Return whether a request is a finished preview, for the user to apply or discard."""
        return ask in self.planned and self.asked[ask].is_preview

    def apply(self, entry: Entry) -> None:
        match entry:
            case RefineAsked():
                self.asked[entry.id] = entry
                self.last_time = entry.time
                self.due = None
                self.failures = self.gates_failed = 0
            case RefinePlanned() if entry.ask in self.asked:
                self.planned[entry.ask] = entry
            case RefineApproved() if entry.ask in self.asked:
                self.asked[entry.ask] = replace(self.asked[entry.ask], is_preview=False)
            case Refined():
                self.asked.pop(entry.ask, None)
                self.planned.pop(entry.ask, None)
                self.recent = [*self.recent[-9:], entry]
                if entry.status in ("applied", "unchanged"):
                    self.reviewed = max(self.reviewed, entry.ask)
            case CellResult():
                self.failures = self.failures + 1 if entry.status in ("error", "timeout", "died") else 0
                self.due = "failures" if self.failures >= _FAILURES else self.due
            case Input(source="gate"):
                self.gates_failed += 1
                self.due = "gate" if self.gates_failed > 1 else self.due
            case Input(source="user") if self.has_replied:
                text = text_of(entry.content[-1:])[:500].replace("\u2019", "'")
                self.due = "correction" if re.search(_CORRECTION, text) else self.due
            case Reply():
                self.has_replied = True
            case Compacted():
                self.due = self.due or "compaction"
            case Forked():
                self.due = None
