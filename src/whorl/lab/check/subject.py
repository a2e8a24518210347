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
    """The edits that would take it back."""
    entries: list[Found]
    """The entries that it wrote."""
    evidence: list[Evidence]

    @property
    def is_entry(self) -> bool:
        return "/" in self.name

    def state(self) -> list[object]:
        """Return its entries as they are on disk now, to tell later whether anything has edited them."""
        ledgers = self.harness.refresh().ledgers  # the wider too, since it was measured against theirs
        lessons = (ledger.entry(f"{undo.kind}/{undo.id}") for undo in self.undoing for ledger in ledgers)
        return [lesson and (lesson.fingerprint, lesson.status) for lesson in lessons]

    def without_and_with(self, others: FlatHarness | None) -> tuple[FlatHarness, FlatHarness]:
        """Return the harness without it, and with it. `others` take the place of the user's other entries."""
        ledgers = self.harness.ledgers
        now = self.harness.clock.now()
        others = flattened.of(ledgers, now) if others is None else others
        changes = self.harness.draft(self.undoing, USER)
        undone = {(change.ledger.name, change.edit.key): change.edit.after for change in changes}

        def flatten(overrides: dict[tuple[str, str], HarnessEntry | None]) -> FlatHarness:
            made = dict(others)
            for key in dict.fromkeys(key for _, key in undone):
                made.pop(key, None)
                # From its own scope outwards, so that no narrower entry of the same id hides it.
                start = next(at for at, ledger in enumerate(ledgers) if (ledger.name, key) in undone)
                stored = (overrides.get((ledger.name, key), ledger.entry(key)) for ledger in ledgers[start:])
                in_force = (lesson.in_force(now) for lesson in stored if lesson)
                if lesson := next(filter(None, in_force), None):
                    made[key] = replace(lesson, verdict=None)  # an earlier one must not decide its rank here
            return made

        without, within = flatten(undone), flatten({})
        if not flattened.differing(without, within):
            raise UsageError(f"With and without {self.name}, an agent would be given the same.")
        return without, within


def find(searched: Harness, whole: Harness, name: str) -> Subject:
    """Look `name` up in the scopes that the user asked to have `searched`. `whole` has every scope."""
    if searched.find(name):
        ledger, lesson = found = user_actions.find_one(searched, name)
        state = lesson.state(whole.clock.now())
        if state != "active":
            raise UsageError(f"{name} is {state}, so no agent is given it. Release it first.")
        latest = ledger.edit(ledger.index.latest[lesson.key]).id
        requests = [EditRequest("rollback", lesson.kind, ledger.name, lesson.id, None, undoes=latest)]
        name = found.reference
        entries = [found]
    elif history := searched.history(name):
        if all(name.split("/")[-1] == past.change.edit.key.split("/")[1] for past in history):
            deletion = history[-1].change.edit.id
            raise UsageError(f"{name} has been deleted. To check that, give the edit's id: {deletion}.")
        history = undoing.edits_named(whole, name)
        requests = undoing.rolling_back(history)
        entries = _written_by(name, history)
    else:
        raise searched.missing(name)
    edited = {request.ledger for request in requests}
    ledgers = [ledger for ledger in whole.ledgers if ledger.name in edited or ledger.scope != "session"]
    keys = {f"{request.kind}/{request.id}" for request in requests}
    return Subject(name, Harness(ledgers, whole.clock), requests, entries, evidence_for(keys, whole))


def evidence_for(keys: set[str], harness: Harness) -> list[Evidence]:
    """Return what these entries were learned from, with the sources of those that were merged into them."""
    keys = set(keys)
    edits = [edit for ledger in harness.ledgers for edit in ledger.edits()]
    for edit in reversed(edits):
        if curation.merged_into(edit) in keys:
            keys.add(edit.key)
    return [edit.evidence for edit in edits if edit.key in keys]


def _written_by(name: str, history: list[PastEdit]) -> list[Found]:
    """Return the entries that these edits wrote. Raises `UsageError` if one says something else now."""
    last_written = {(past.ledger, past.change.edit.key): past.change.edit.after for past in history}
    entries = []
    for (ledger, key), written in last_written.items():
        if current := ledger.entry(key):
            found = Found(ledger, current)
            if not written or written.fingerprint != current.fingerprint:
                advice = "Check that entry, or its latest edit."
                raise UsageError(f"{found.reference} has been edited since {name}. {advice}")
            entries.append(found)
    return entries
