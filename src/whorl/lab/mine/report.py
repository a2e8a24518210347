"""What one run of mining has found."""

from collections import defaultdict

from msgspec import Struct

from whorl.core.text import count, listed
from whorl.lab.mine.verdicts import Verdict

_MOST_NAMED = 6


class Mined(Struct):
    folder: str
    test: str
    tasks: list[str] = []
    """The names of all the mined tasks in `folder`."""
    new: list[str] = []
    """Those of them that this run has made."""
    passed_over: list[Verdict] = []
    notes: list[str] = []
    seconds: float = 0.0
    tokens: int = 0
    cost: float | None = 0.0
    """This and `tokens` are those of a model that wrote the instructions."""

    def text(self) -> str:
        lines = [f"{self.folder} has {count(len(self.tasks), 'mined task')}, of which {len(self.new):,} new."]
        by_reason = defaultdict[str | None, list[str]](list)
        for verdict in self.passed_over:
            by_reason[verdict.reason].append(verdict.commit[:8])
        if by_reason:
            lines.append(f"Passed over {count(len(self.passed_over), 'commit')}, which --json lists in full:")
        for reason, commits in sorted(by_reason.items(), key=lambda pair: -len(pair[1])):
            lines.append(f"{len(commits):7,}  {reason}: {listed(commits[:_MOST_NAMED], len(commits))}")
        if self.tokens:
            price = "" if self.cost is None else f", which cost ${self.cost:.2f}"
            lines.append(f"The instructions took {count(self.tokens, 'token')}{price}.")
        return "\n".join([*lines, *self.notes])
