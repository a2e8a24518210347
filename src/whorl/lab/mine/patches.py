"""A commit's change, divided into the tests that will be hidden and the work that the agent must do."""

import re
from collections import Counter
from dataclasses import dataclass, field

from whorl.features.autonomy.grading.roles import Role, role_of
from whorl.lab.mine.history import Change, Commit, File
from whorl.lab.mine.shared_files import SharedFiles
from whorl.lab.mine.verdicts import PassedOver
from whorl.lab.tasks.task import digest_of

_MOST_FILES = 20
_MOST_LINES = 1000
_NOT_CODE = re.compile(
    r"(?i)\.(md|rst|adoc)$|^(docs?|\.github)/|(^|/)(changelog\.d|newsfragments|\.changeset)/"
    r"|(^|/)(change(s|log)|history|news|releases?|authors|contributors|licen[cs]e|readme)(\.txt)?$"
)
_MANUAL = re.compile(
    r"(?i)(?!.*(change|histor|news|what.?s.?new|release|version|migrat|upgrad)).*\.(md|rst|adoc)"
)
"""A document that is no changelog."""


@dataclass(frozen=True)
class Edit:
    """A file's text before and after a commit."""

    name: str
    old: str
    new: str

    def added_lines(self) -> list[str]:
        """Return the lines that the file has more often than before, without their indentation."""
        return _lines_only_in(self.new, self.old)

    def removed_lines(self) -> list[str]:
        return _lines_only_in(self.old, self.new)


@dataclass(frozen=True)
class Patch:
    tests: dict[str, File]
    """The tests and their data that the commit adds or changes."""
    work: dict[str, Change]
    """All its changes to other files."""
    test_edits: list[Edit]
    code_edits: list[Edit]
    """The work without documents, such as the changelog."""
    manual_edits: list[Edit] = field(default_factory=list)

    @property
    def digest(self) -> str:
        """A hash that is the same for a cherry-pick of the commit, and for a revert of it."""
        lines = [line for edit in self.code_edits for line in (*edit.added_lines(), *edit.removed_lines())]
        return digest_of(sorted(lines)) if lines else ""


def divide(commit: Commit, files: SharedFiles) -> Patch:
    """Return a commit's patch. Raises `PassedOver` if it cannot be a task. This blocks."""
    if len(commit.parents) != 1:
        raise PassedOver("it is a merge" if commit.parents else "it has no parent")
    changes = commit.changes
    work = {
        name: change for name, change in changes.items() if role_of(name) not in (Role.TEST, Role.TEST_DATA)
    }
    tests = {name: change.new for name, change in changes.items() if change.new and name not in work}
    code = [name for name in work if not _NOT_CODE.search(name)]
    if not tests:
        raise PassedOver("it changes no test")
    if not code:
        raise PassedOver("it changes no code")
    if len(code) > _MOST_FILES:
        raise PassedOver("it is too large", f"It changes {len(code):,} files of code.")

    def edit(name: str) -> Edit:
        return Edit(name, files.text(name, changes[name].old), files.text(name, changes[name].new))

    code_edits = list(map(edit, code))
    added = sum(len(each.added_lines()) for each in code_edits)
    if added > _MOST_LINES:
        raise PassedOver("it is too large", f"It adds {added:,} lines of code.")
    manual = [name for name in work if _MANUAL.fullmatch(name)][:_MOST_FILES]
    return Patch(tests, work, list(map(edit, tests)), code_edits, list(map(edit, manual)))


def _lines_only_in(text: str, other: str) -> list[str]:
    more = Counter(map(str.strip, text.splitlines())) - Counter(map(str.strip, other.splitlines()))
    return [line for line in more if line]
