"""Whether a session is planning, and the plan that it has proposed."""

from whorl.core.log.entries import Entry, Notice, Rewound
from whorl.core.log.fold import Fold
from whorl.core.log.questions import Asked

PLAN = "plan"
"""The kind of the question that offers a plan, and the source of notices about planning."""


class Planning(Entry, frozen=True, tag="planning"):
    """The user began or ended planning."""

    on: bool
    approved: str = ""
    """The plan that ended it, if one did."""


class PlanState(Fold):
    whole_file = True  # going back in the tree must not lift the read-only sandbox

    is_on: bool = False
    is_told: bool = True
    """Whether the model knows if it is planning."""
    began: int = 0
    """The id of the entry after which an answer counts as a plan."""
    offer: Asked | None = None
    """The question that offered the latest plan, open or not."""
    approved: str = ""

    def apply(self, entry: Entry) -> None:
        match entry:
            case Planning():
                self.is_on = entry.on
                self.is_told = False
                self.approved = entry.approved
                self.began = entry.id
                if not entry.on:
                    self.offer = None
            case Asked() if entry.kind == PLAN:
                self.offer = entry
            case Notice() if entry.source == PLAN:
                self.is_told = True
            case Rewound() if self.began:
                self.is_told = False
                self.approved = ""
                self.began = entry.id
                self.offer = None
