"""What one session's agents have changed in the harness, in one line that the user can act on."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from whorl.core.text import clip, escaped_controls, listed
from whorl.features.learning.harness.records import HarnessEntry, Refinement
from whorl.features.learning.harness.store import Harness, PastEdit

_NAMED = 3
_LONGEST_TITLE = 50


class News(NamedTuple):
    summary: str
    edits: list[PastEdit]


def since(harness: Harness, session: str, start: float) -> News:
    """Return the edits by a session's agents from the time `start` that still have an effect. This blocks."""
    by_key: dict[str, list[PastEdit]] = {}
    for past in _not_undone(harness.refresh(), session, start):
        by_key.setdefault(past.change.edit.key, []).append(past)
    learned, removed, edits = [], [], []
    for key, own in by_key.items():
        # The entry as it was before the first of these edits, in each ledger. A move touches two.
        before = {past.ledger: past.change.before for past in reversed(own)}
        now = {ledger: ledger.entry(key) for ledger in before}
        changed = [ledger for ledger in before if _text_in_use(before[ledger]) != _text_in_use(now[ledger])]
        if not changed or any(entry.status != "active" for entry in now.values() if entry):
            continue
        ledger = next((ledger for ledger in changed if now[ledger]), changed[0])
        if entry := now[ledger]:
            learned.append(_name(entry, ledger.scope))
        elif entry := before[ledger]:
            removed.append(_name(entry, ledger.scope))
        edits += own
    parts = {"Learned": learned, "Removed the lesson": removed}
    sentences = [f"{verb} {listed(names[:_NAMED], len(names))}." for verb, names in parts.items() if names]
    return News(" ".join(sentences), edits)


def one_id_for(harness: Harness, edits: Sequence[PastEdit]) -> str:
    """Return an id that rolls back just these edits, and store a group of them if need be. This blocks."""
    whole = edits[0].refinement.id
    if set(harness.made_by(whole)) == set(edits):
        return whole
    ids = sorted(past.change.edit.id for past in edits)
    name = f"r-{hashlib.sha256(' '.join(ids).encode()).hexdigest()[:10]}"  # the same again after a crash
    for ledger in {past.ledger for past in edits}:
        if ledger.index.start_of(name) is None:
            own = tuple(past.change.edit.id for past in edits if past.ledger is ledger)
            group = Refinement(name, round(harness.clock.now(), 3), "whorl", "the end of a task", groups=own)
            harness.note(ledger, [group])
    return name


def _not_undone(harness: Harness, session: str, start: float) -> list[PastEdit]:
    """Return the session's edits from `start`, oldest first, without pairs that cancel each other."""
    recent: list[PastEdit] = []
    for ledger in harness.ledgers:
        first = ledger.length
        while first and ledger.refinement_at(first - 1).time >= start:
            first -= 1
        recent += (PastEdit(ledger, place) for place in range(first, ledger.length))
    edits = {past: past.change.edit for past in sorted(recent, key=lambda past: past.refinement.time)}
    ids = {edit.id for edit in edits.values()}
    undone = {edit.undoes for edit in edits.values()}
    return [
        past
        for past, edit in edits.items()
        if edit.evidence.root == session and edit.id not in undone and edit.undoes not in ids
    ]


def _text_in_use(entry: HarnessEntry | None) -> str | None:
    return entry.fingerprint if entry and entry.status == "active" else None


def _name(entry: HarnessEntry, scope: str) -> str:
    """Return a title in quotation marks that it cannot close, since a model wrote it."""
    title = clip(escaped_controls(" ".join(entry.title.split())), _LONGEST_TITLE).replace('"', "'")
    return f'"{title}" ({scope})'
