"""The harness as one agent or user sees it: several scopes, of which the narrowest wins."""

import contextlib
import hashlib
import itertools
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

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

_PINNED = 1000
_HELPS = 2


class Found(NamedTuple):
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
        return self.ledger.made_by(self.place)


def session_ledger(folder: Path) -> Ledger:
    return Ledger.at(folder / SESSION_FILE, "session", f"session:{folder.name}")


def shared_ledgers(store: Path, project: Path) -> list[Ledger]:
    """A project's is in the home too, so that no repository brings its own and no cell can write it."""
    digest = hashlib.sha256(os.fsencode(project)).hexdigest()[:12]
    name = re.sub(r"[^A-Za-z0-9_-]", "_", project.name)[:40]
    return [
        Ledger.at(store / "projects" / f"{name}-{digest}.jsonl", "project"),
        Ledger.at(store / "global.jsonl", "global"),
    ]


class Harness:
    """It answers from what `refresh` has read. That blocks, as do `commit`, `note` and `ranked`."""

    def __init__(self, ledgers: Sequence[Ledger], clock: Clock, deny: Sequence[str] = ()) -> None:
        self.ledgers, self.clock, self._deny = list(ledgers), clock, deny

    @property
    def is_stale(self) -> bool:
        return any(each.is_stale for each in self.ledgers)

    def refresh(self) -> "Harness":
        for each in self.ledgers:
            each.refresh()
        return self

    def ledger(self, scope: Scope) -> Ledger:
        return next(each for each in self.ledgers if each.scope == scope)

    def usable(self, key: str) -> Found | None:
        now = self.clock.now()
        for ledger in self.ledgers:
            if (stored := ledger.entry(key)) and (lesson := stored.in_force(now)) and self.allows(lesson):
                return Found(ledger, lesson)
        return None

    def is_usable(self, lesson: HarnessEntry) -> bool:
        return lesson.in_force(self.clock.now()) is lesson and self.allows(lesson)

    def all_usable(self, kind: Kind | None = None) -> list[HarnessEntry]:
        return self.ranked("").entries(kind)

    def ranked(self, query: str, only_matches: bool = False) -> Ranking:
        """What an agent may be given: pinned entries, then the most relevant, narrow and new.

        One that has been shown to help counts for more, and one shown to hurt comes last.
        """
        now, wanted = self.clock.now(), sorted(ranking.terms(query))
        live, matches = dict[str, HarnessEntry | None](), dict[str, list[str]]()
        for ledger in (each for each in reversed(self.ledgers) if each.length):
            own, notable = ledger.keys()
            for key, stored in notable.items():
                own[key] = stored and stored.in_force(now)
                if own[key] is None:
                    del own[key]
            live |= own
            for term, keys in ledger.matches(wanted).items() if wanted else ():
                matches.setdefault(term, []).extend(keys)
        scores, known = ranking.scores(matches, len(live)), list(filter(None, live.values()))
        for each in (each for each in known if each.key in scores or not only_matches):
            if each.pinned and not only_matches:
                scores[each.key] = scores.get(each.key, 0) + _PINNED
            elif each.result == "helps":
                scores[each.key] = (scores.get(each.key, 0) + 1) * _HELPS
        keys = sorted(filter(scores.__contains__, reversed(live)), key=scores.__getitem__, reverse=True)
        keys += () if only_matches else itertools.filterfalse(scores.__contains__, reversed(live))
        if hurting := {each.key for each in known if each.result == "hurts" and not each.pinned}:
            keys.sort(key=hurting.__contains__)
        return Ranking(keys, self._usable_lesson, frozenset(each.key for each in known if each.about_user))

    def _usable_lesson(self, key: str) -> HarnessEntry | None:
        return found.entry if (found := self.usable(key)) else None

    def references(self, lessons: Iterable[HarnessEntry]) -> tuple[str, ...]:
        return tuple(found.reference for each in lessons if (found := self.usable(each.key)))

    def find(self, name: str, kind: Kind | None = None) -> list[Found]:
        """Whatever their status. `name` is an id, `kind/id`, or a reference."""
        home, _, name = name.partition("/") if name.count("/") == 2 else ("", "", name)
        keys = [name] if "/" in name else [f"{each}/{name}" for each in ([kind] if kind else KINDS)]
        ledgers = (each for each in self.ledgers if home in ("", each.name))
        return [Found(each, lesson) for each in ledgers for key in keys if (lesson := each.entry(key))]

    def missing(self, name: str, kind: Kind | None = None) -> UsageError:
        ids = [lesson.id for each in self.ledgers for lesson in each.entries() if kind in (None, lesson.kind)]
        return UsageError(f"The harness has no {kind or 'entry'} {name!r}.{suggest(name, ids)}")

    def history(self, name: str | None = None) -> list[PastEdit]:
        """Oldest first. `name` is that of an edit, a refinement or an entry."""
        found = [
            PastEdit(ledger, place)
            for ledger in self.ledgers
            for place, edit in enumerate(ledger.edits())
            if name in (None, edit.id, edit.key, edit.key.partition("/")[2], ledger.made_by(place).id)
            or name == f"{ledger.name}/{edit.key}"
            or name in ledger.index.groups.get(edit.id, ())
        ]
        return sorted(found, key=lambda each: each.refinement.time)

    def draft(self, wishes: Sequence[EditRequest], author: str = "") -> list[Change]:
        return draft(wishes, self.ledgers, author == USER)

    def commit(
        self,
        wishes: Sequence[EditRequest],
        author: str,
        trigger: str,
        summary: str = "",
        name: str | None = None,
    ) -> list[PastEdit]:
        """All of them, or none. After a crash between two scopes' files, a repeat with the `name` ends it."""
        name, names = name or new_id("r"), {each.ledger for each in wishes}
        with contextlib.ExitStack() as stack:
            self.refresh()
            pending: dict[str, list[Record]] = {
                ledger.name: stack.enter_context(ledger.writing())
                for ledger in sorted(self.ledgers, key=lambda each: each.path)
                if ledger.name in names
            }
            done = {each.name for each in self.ledgers if each.index.start_of(name) is not None}
            changes = self.draft([each for each in wishes if each.ledger not in done], author)
            made = Refinement(name, now := round(self.clock.now(), 3), author, trigger, summary)
            for ledger, records in pending.items():
                if edits := tuple(each.edit for each in changes if each.ledger.name == ledger):
                    records.append(replace(made, edits=edits))
                    records += (
                        Outcome(e.undoes, now, author, f"Rolled back by {e.id}.") for e in edits if e.undoes
                    )
        return [PastEdit(each, place) for each in self.ledgers for place in each.places_of(name)]

    def note(self, ledger: Ledger, records: Iterable[Record]) -> None:
        with ledger.writing() as pending:
            pending += records

    def record_outcome(self, subject: str, author: str, text: str) -> None:
        holders = [each for each in self.ledgers if each.index.start_of(subject) is not None]
        holders += (each.ledger for each in self.history(subject) if each.change.edit.id == subject)
        if not holders:
            raise UsageError(f"There is no edit or refinement {subject!r}. The history lists them.")
        for ledger in holders:
            self.note(ledger, [Outcome(subject, round(self.clock.now(), 3), author, text)])

    def allows(self, lesson: HarnessEntry) -> bool:
        """An entry may be older than a pattern that this session denies."""
        return not (self._deny and screening.denied(lesson.text, self._deny))
