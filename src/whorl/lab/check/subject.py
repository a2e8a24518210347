"""What is to be checked, and the two harnesses that differ by it alone."""

from dataclasses import dataclass

from msgspec.structs import replace

from whorl.core.errors import UsageError
from whorl.features.learning.harness import curation, flattened, undoing, user_actions
from whorl.features.learning.harness.edit_requests import EditRequest
from whorl.features.learning.harness.flattened import FlatHarness
from whorl.features.learning.harness.records import USER, Evidence, HarnessEntry
from whorl.features.learning.harness.store import Found, Harness, PastEdit


@dataclass(frozen=True)
class Subject:
    name: str
    """An entry's reference, or the id of an edit or a refinement."""
    harness: Harness
    """The scopes that it is in, and those that are wider."""
    undoing: list[EditRequest]
    entries: list[Found]
    """Those that it wrote."""
    evidence: list[Evidence]

    @property
    def is_entry(self) -> bool:
        return "/" in self.name

    @property
    def homes(self) -> set[str]:
        return {each.ledger for each in self.undoing}

    def state(self) -> list[object]:
        """As it is on disk now, to tell whether anything has edited it."""
        ledgers = self.harness.refresh().ledgers  # the wider too, since it was measured against theirs
        lessons = (ledger.entry(f"{each.kind}/{each.id}") for each in self.undoing for ledger in ledgers)
        return [each and (each.fingerprint, each.status) for each in lessons]

    def editions(self, others: FlatHarness | None) -> tuple[FlatHarness, FlatHarness]:
        """Without it, and with it. `others` take the place of the user's other entries."""
        harness, now = self.harness, self.harness.clock.now()
        others = flattened.of(harness.ledgers, now) if others is None else others
        undone = {
            (each.ledger.name, each.edit.key): each.edit.after for each in harness.draft(self.undoing, USER)
        }

        def edition(changes: dict[tuple[str, str], HarnessEntry | None]) -> FlatHarness:
            made = dict(others)
            for key in dict.fromkeys(key for _, key in undone):
                # From its own scope outwards, so that no narrower entry of the same id hides it.
                start = next(at for at, each in enumerate(harness.ledgers) if (each.name, key) in undone)
                stored = (changes.get((each.name, key), each.entry(key)) for each in harness.ledgers[start:])
                made.pop(key, None)
                if lesson := next(filter(None, (each and each.in_force(now) for each in stored)), None):
                    made[key] = replace(lesson, verdict=None)  # an earlier one must not decide its rank here
            return made

        without, within = edition(undone), edition({})
        if not flattened.differing(without, within):
            raise UsageError(f"With and without {self.name}, an agent would be given the same.")
        return without, within


def find(searched: Harness, whole: Harness, name: str) -> Subject:
    """`whole` has every scope, though the user may have had only some `searched`."""
    if searched.find(name):
        ledger, lesson = found = user_actions.find_one(searched, name)
        if (state := lesson.state(whole.clock.now())) != "active":
            raise UsageError(f"{name} is {state}, so no agent is given it. Release it first.")
        latest = ledger.edit(ledger.index.latest[lesson.key]).id
        wishes = [EditRequest("rollback", lesson.kind, ledger.name, lesson.id, None, undoes=latest)]
        name, entries = found.reference, [found]
    elif past := searched.history(name):
        if all(name.split("/")[-1] == each.change.edit.key.split("/")[1] for each in past):
            raise UsageError(
                f"{name} has been deleted. To check that, give the edit's id: {past[-1].change.edit.id}."
            )
        wishes = undoing.rolling_back(past := undoing.edits_named(whole, name))
        entries = _written_by(name, past)
    else:
        raise searched.missing(name)
    homes, keys = {each.ledger for each in wishes}, {f"{each.kind}/{each.id}" for each in wishes}
    ledgers = [each for each in whole.ledgers if each.name in homes or each.scope != "session"]
    edits = [edit for each in whole.ledgers for edit in each.edits()]
    for edit in reversed(edits):  # what was merged into it brought its own sources
        keys |= {edit.key} if curation.merged_into(edit) in keys else set()
    evidence = [each.evidence for each in edits if each.key in keys]
    return Subject(name, Harness(ledgers, whole.clock), wishes, entries, evidence)


def _written_by(name: str, past: list[PastEdit]) -> list[Found]:
    """Raises `UsageError` if one says something else now, since that is what would be measured."""
    entries = []
    for (ledger, key), left in {(e.ledger, e.change.edit.key): e.change.edit.after for e in past}.items():
        if current := ledger.entry(key):
            found = Found(ledger, current)
            if not left or left.fingerprint != current.fingerprint:
                raise UsageError(
                    f"{found.reference} has been edited since {name}. Check that entry, or its latest edit."
                )
            entries.append(found)
    return entries
