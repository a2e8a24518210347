"""The harness as one agent or user sees it: several scopes, of which the narrowest wins."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from whorl.core.clock import Clock
from whorl.core.errors import UsageError, suggest
from whorl.features.learning.harness import ranking, screening
from whorl.features.learning.harness.edit_requests import Change, EditRequest, draft, new_id
from whorl.features.learning.harness.ledger import Ledger, Record
from whorl.features.learning.harness.ranking import Ranking
from whorl.features.learning.harness.records import (
    KINDS,
    USER,
    HarnessEntry,
    Kind,
    Outcome,
    Refinement,
    Scope,
)

SESSION_FILE = "harness.jsonl"

_PINNED_BONUS = 1000
_HELPS_FACTOR = 2


class Found(NamedTuple):
    """An entry, with the ledger that holds it."""

    ledger: Ledger
    entry: HarnessEntry

    @property
    def reference(self) -> str:
        return f"{self.ledger.name}/{self.entry.key}"


class PastEdit(NamedTuple):
    """An edit that has been made."""

    ledger: Ledger
    place: int

    @property
    def change(self) -> Change:
        return Change(self.ledger, self.ledger.before(self.place), self.ledger.edit(self.place))

    @property
    def refinement(self) -> Refinement:
        return self.ledger.refinement_at(self.place)


def session_ledger(folder: Path) -> Ledger:
    return Ledger.at(folder / SESSION_FILE, "session", f"session:{folder.name}")


def shared_ledgers(store: Path, project: Path) -> list[Ledger]:
    """Return the project's ledger and the global one."""
    # The project's is in Whorl's home too, so that no repository brings its own and no cell can write it.
    digest = hashlib.sha256(os.fsencode(project)).hexdigest()[:12]
    name = re.sub(r"[^A-Za-z0-9_-]", "_", project.name)[:40]
    return [
        Ledger.at(store / "projects" / f"{name}-{digest}.jsonl", "project"),
        Ledger.at(store / "global.jsonl", "global"),
    ]


@dataclass(eq=False)
class Harness:
    """Ledgers, narrowest first, as `refresh` last read them. `refresh`, `ranked` and all writes block."""

    ledgers: list[Ledger]
    clock: Clock
    deny: Sequence[str] = ()

    @property
    def is_stale(self) -> bool:
        return any(ledger.is_stale for ledger in self.ledgers)

    @property
    def problems(self) -> list[str]:
        return [problem for ledger in self.ledgers for problem in ledger.index.problems]

    def refresh(self) -> "Harness":
        for ledger in self.ledgers:
            ledger.refresh()
        return self

    def ledger(self, scope: Scope) -> Ledger:
        return next(ledger for ledger in self.ledgers if ledger.scope == scope)

    def allows(self, entry: HarnessEntry) -> bool:
        """Return whether an entry passes `--deny`. It may be older than this session's patterns."""
        return not (self.deny and screening.denied(entry.text, self.deny))

    def usable(self, key: str) -> Found | None:
        """Return the entry that an agent would be given for a key."""
        now = self.clock.now()
        for ledger in self.ledgers:
            stored = ledger.entry(key)
            entry = stored and stored.in_force(now)
            if entry and self.allows(entry):
                return Found(ledger, entry)
        return None

    def all_usable(self, kind: Kind | None = None) -> list[HarnessEntry]:
        return self.ranked("").entries(kind)

    def ranked(self, query: str, only_matches: bool = False) -> Ranking:
        """Rank what an agent may be given: pinned entries, then the most relevant, narrow and new.

        One that has been shown to help counts for more, and one shown to hurt comes last.
        """
        now = self.clock.now()
        terms = sorted(ranking.terms(query))
        live: dict[str, HarnessEntry | None] = {}
        matches: dict[str, list[str]] = {}
        for ledger in reversed(self.ledgers):
            live |= ledger.keys_in_force(now)
            if terms and ledger.length:
                for term, keys in ledger.matches(terms).items():
                    matches.setdefault(term, []).extend(keys)
        scores = ranking.scores(matches, len(live))
        notable = list(filter(None, live.values()))
        for entry in notable:
            if entry.pinned and not only_matches:
                scores[entry.key] = scores.get(entry.key, 0) + _PINNED_BONUS
            elif entry.result == "helps" and (entry.key in scores or not only_matches):
                scores[entry.key] = (scores.get(entry.key, 0) + 1) * _HELPS_FACTOR
        keys = sorted((key for key in reversed(live) if key in scores), key=scores.__getitem__, reverse=True)
        if not only_matches:
            keys += [key for key in reversed(live) if key not in scores]
        if hurting := {entry.key for entry in notable if entry.result == "hurts" and not entry.pinned}:
            keys.sort(key=hurting.__contains__)
        about_user = frozenset(entry.key for entry in notable if entry.about_user)
        return Ranking(keys, self._usable_entry, about_user)

    def _usable_entry(self, key: str) -> HarnessEntry | None:
        found = self.usable(key)
        return found.entry if found else None

    def references(self, entries: Iterable[HarnessEntry]) -> tuple[str, ...]:
        usable = (self.usable(entry.key) for entry in entries)
        return tuple(found.reference for found in usable if found)

    def find(self, name: str, kind: Kind | None = None) -> list[Found]:
        """Return the entries of any status that `name` fits. It is `id`, `kind/id` or `ledger/kind/id`."""
        ledgers = self.ledgers
        if name.count("/") == 2:
            home, _, name = name.partition("/")
            ledgers = [ledger for ledger in ledgers if home in ("", ledger.name)]
        keys = [name] if "/" in name else [f"{other}/{name}" for other in KINDS if kind in (None, other)]
        return [Found(ledger, entry) for ledger in ledgers for entry in map(ledger.entry, keys) if entry]

    def missing(self, name: str, kind: Kind | None = None) -> UsageError:
        entries = (entry for ledger in self.ledgers for entry in ledger.entries())
        ids = [entry.id for entry in entries if kind in (None, entry.kind)]
        return UsageError(f"The harness has no {kind or 'entry'} {name!r}.{suggest(name, ids)}")

    def history(self, name: str | None = None) -> list[PastEdit]:
        """Return edits, oldest first: all, or those of the edit, refinement or entry `name`."""
        found = []
        for ledger in self.ledgers:
            for place, edit in enumerate(ledger.edits()):
                entry_names = (edit.entry_id, edit.key, f"{ledger.name}/{edit.key}")
                refinements = (ledger.refinement_at(place).id, *ledger.index.groups.get(edit.id, ()))
                if name in (None, edit.id, *entry_names, *refinements):
                    found.append(PastEdit(ledger, place))
        return sorted(found, key=lambda past: past.refinement.time)

    def made_by(self, refinement: str) -> list[PastEdit]:
        return [PastEdit(ledger, place) for ledger in self.ledgers for place in ledger.places_of(refinement)]

    def draft(self, requests: Sequence[EditRequest], author: str = "") -> list[Change]:
        return draft(requests, self.ledgers, author == USER)

    def commit(
        self, requests: Sequence[EditRequest], author: str, trigger: str, summary: str = "", name: str = ""
    ) -> list[PastEdit]:
        """Store all the requests as the refinement `name`, or none of them.

        After a crash between two scopes' files, a repeat with the same name finishes the job.
        """
        name = name or new_id("r")
        wanted = {request.ledger for request in requests}
        self.refresh()
        with contextlib.ExitStack() as stack:
            in_lock_order = sorted(self.ledgers, key=lambda ledger: ledger.path)
            locked = [ledger for ledger in in_lock_order if ledger.name in wanted]
            pending = {ledger: stack.enter_context(ledger.writing()) for ledger in locked}
            done = {ledger.name for ledger in self._holders_of(name)}
            changes = self.draft([request for request in requests if request.ledger not in done], author)
            now = round(self.clock.now(), 3)
            for ledger, records in pending.items():
                if edits := tuple(change.edit for change in changes if change.ledger is ledger):
                    records.append(Refinement(name, now, author, trigger, summary, edits))
                    for edit in edits:
                        if edit.undoes:
                            records.append(Outcome(edit.undoes, now, author, f"Rolled back by {edit.id}."))
        return self.made_by(name)

    def note(self, ledger: Ledger, records: Iterable[Record]) -> None:
        """Append records that edit nothing."""
        with ledger.writing() as pending:
            pending += records

    def record_outcome(self, subject: str, author: str, text: str) -> None:
        holders = self._holders_of(subject)
        holders += (past.ledger for past in self.history(subject) if past.change.edit.id == subject)
        if not holders:
            raise UsageError(f"There is no edit or refinement {subject!r}. The history lists them.")
        for ledger in holders:
            self.note(ledger, [Outcome(subject, round(self.clock.now(), 3), author, text)])

    def _holders_of(self, refinement: str) -> list[Ledger]:
        return [ledger for ledger in self.ledgers if ledger.index.start_of(refinement) is not None]
