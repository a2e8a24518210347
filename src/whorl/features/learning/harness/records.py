"""The harness's entries, and the records of their edits that a ledger stores."""

import hashlib
from typing import Literal

import msgspec
from msgspec import Struct

from whorl.agent.subagent_spec import ChildLimits
from whorl.core.messages import Thinking

Kind = Literal["prompt", "memory", "skill", "subagent"]
Scope = Literal["session", "project", "global"]
Status = Literal["active", "quarantined", "archived"]
Action = Literal[
    "create",
    "update",
    "delete",
    "rollback",
    "quarantine",
    "release",
    "archive",
    "merge",
    "pin",
    "unpin",
    "check",
]
Result = Literal["helps", "hurts", "as good, and cheaper", "inconclusive"]
GAINS: tuple[Result, ...] = ("helps", "as good, and cheaper")
"""The results that pass a check."""

KINDS: tuple[Kind, ...] = ("prompt", "memory", "skill", "subagent")
SCOPES: tuple[Scope, ...] = ("session", "project", "global")
"""Narrowest first."""
USER = "user"
"""The author of an edit that a person made."""
DAY = 86_400


class Verdict(Struct, frozen=True):
    """The result of `whorl harness check`, which runs tasks with and without an entry."""

    result: Result
    essence: str
    """The fingerprint of the entry that was tested. The verdict lapses when that changes."""
    subject: str
    """The entry, or the refinement that it was tested as a part of."""
    model: str
    tasks: int
    difference: float
    low: float | None
    high: float | None
    p: float
    tokens: float
    """How many more a rollout took."""
    loaded: int
    used: int
    """`loaded` and `used` count rollouts."""
    folder: str
    model_version: str = ""


class HarnessEntry(Struct, frozen=True, omit_defaults=True, gc=False):
    """A prompt note, memory, skill or sub-agent spec."""

    kind: Kind
    id: str
    title: str
    content: str
    version: int = 1
    code: str | None = None
    check: str | None = None
    model: str | None = None
    thinking: Thinking | None = None
    limits: ChildLimits | None = None
    about_user: bool = False
    expires: float | None = None
    pinned: bool = False
    status: Status = "active"
    reason: str = ""
    """Why it is not active."""
    standing: "HarnessEntry | None" = None
    """The earlier version that serves while this one is in quarantine."""
    verdict: Verdict | None = None
    awaits: Scope | None = None
    """Where it is to go once a check has shown that it helps."""

    @property
    def key(self) -> str:
        return f"{self.kind}/{self.id}"

    @property
    def text(self) -> str:
        return "\n".join(filter(None, (self.id, self.title, self.content, self.code, self.check)))

    @property
    def fingerprint(self) -> str:
        """A hash of every field that can change what an agent does."""
        texts = (self.key, self.title, self.content, self.code)
        parts = (*texts, self.model, self.thinking, self.limits, self.about_user)
        return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:16]

    @property
    def result(self) -> Result | None:
        return self.verdict.result if self.verdict else None

    def in_force(self, now: float) -> "HarnessEntry | None":
        """Return the version that agents may be given now, if there is one."""
        entry = self if self.status == "active" else self.standing
        return entry if entry and (self.pinned or not entry.expires or entry.expires > now) else None

    def state(self, now: float) -> str:
        return "expired" if self.status == "active" and not self.in_force(now) else self.status


class Evidence(Struct, frozen=True, omit_defaults=True, gc=False):
    """The work that an edit was learned from."""

    session: str = ""
    first: int = 0
    last: int = 0
    """With `first`, the span of that session's log that the edit came from."""
    cited: tuple[int, ...] = ()
    text: str = ""
    root: str = ""
    moment: int = 0
    """The head of the log of the tree's `root` as the edit was made."""
    tasks: tuple[str, ...] = ()
    """The marks of the evaluation tasks that it was learned from or chosen by."""


class Edit(Struct, frozen=True, omit_defaults=True, gc=False):
    id: str
    action: Action
    key: str
    after: HarnessEntry | None = None
    evidence: Evidence = Evidence()
    cause: str = ""
    effect: str = ""
    """What it was meant to achieve."""
    check: str = ""
    """How one could tell that it has worked."""
    undoes: str = ""
    merged_into: str = ""
    """The id of the entry that takes the place of the one that this archives."""

    def __post_init__(self) -> None:
        if self.after and self.after.key != self.key:  # a damaged line must not replace another entry
            raise ValueError(f"The edit of {self.key} holds {self.after.key}.")

    @property
    def entry_id(self) -> str:
        return self.key.partition("/")[2]


class Refinement(Struct, frozen=True, omit_defaults=True, gc=False, tag_field="type", tag="refinement"):
    """Edits that were made together. It is one line of a ledger, so all are stored or none."""

    id: str
    time: float
    author: str
    trigger: str
    summary: str = ""
    edits: tuple[Edit, ...] = ()
    groups: tuple[str, ...] = ()
    """Earlier edits that it counts as its own."""


class Outcome(Struct, frozen=True, tag_field="type", tag="outcome"):
    """A note on what the edit or refinement with the id `subject` turned out to do."""

    subject: str
    time: float
    author: str
    text: str
